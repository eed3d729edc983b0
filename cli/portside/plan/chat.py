"""Every word that Portside says in a chat: a notice, and the answers to `/runs`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from portside.plan import chat_clean
from portside.plan.chat_fit import room_in, trim, weight
from portside.plan.manifest import Manifest
from portside.plan.runs import Run

VERSION = 1
ROWS = 10
# A damaged record may hold anything in its place.
_ID = re.compile(r"[0-9a-f]{8}")
_ROW_OUTCOME = 70
# What an outcome and a cause each keep beside a remedy that fills the message.
_LEAST = 60
_CLOSING = "Send /runs ID for one run, or /runs status."
_HELP = (
    "Send /runs for the latest runs, /runs ID for one of them, "
    "or /runs status for what is under way and where notices go."
)
# By the words that ask for them.
_COMMANDS = {
    "doctor diagnose check": "doctor {} --background",
    "fix repair": "doctor {} --fix",
    "rebuild upgrade update": "rebuild {} --background",
    "rollback": "rollback {}",
    "start restart": "start {}",
    "stop": "stop {}",
    "notify": "notify set {} CHANNEL",
    "mute": "notify clear {}",
    "logs": "logs {}",
    "onboard": "onboard",
    "migrate": "doctor migrate",
}
_LOOKS_ONLY = "Chat can look runs up, but cannot start or change anything."


@dataclass(frozen=True)
class Facts:
    """What a sandbox's chats may be told."""

    sandbox: str
    # Newest first. None when the store cannot be read.
    runs: Sequence[Run] | None
    # The channels that get notices. None when nobody has chosen.
    choice: Sequence[str] | Literal["damaged"] | None
    active: Sequence[str]
    manifests: Mapping[str, Manifest]
    time_of: Callable[[float], str]
    # Folders of the host, for names that no pattern would find the end of.
    private: Sequence[str] = ()

    def name_of(self, channel_id: str) -> str:
        return self.manifests[channel_id].name if channel_id in self.manifests else "another channel"


def notice_text(run: Run, manifest: Manifest, private: Sequence[str] = ()) -> str:
    subject = f"Portside, {chat_clean.account(run.sandbox)}" if run.sandbox else "Portside"
    heading = f"{subject}: {_title(run)}."
    # The agent may be down, and then only the shell answers.
    closing = [f"In a shell: portside runs show {run.id}", f"From here: /runs {run.id}"] if run.id else []
    return _report(run, [heading], closing, room_in(manifest), private)


def view(facts: Facts) -> dict[str, Any]:
    """What the agents' plugins look their answers up in. The first replies fit every active channel."""
    rooms = {each: room_in(facts.manifests[each]) for each in facts.active if each in facts.manifests}
    replies: list[dict[str, Any]] = []
    index = {}
    for room in sorted(set(rooms.values())) or [min(map(room_in, facts.manifests.values()))]:
        if (found := _replies(facts, room)) not in replies:
            replies.append(found)
        index[room] = replies.index(found)
    return {"version": VERSION, "channels": {each: index[room] for each, room in rooms.items()}, "replies": replies}


def _replies(facts: Facts, room: int) -> dict[str, Any]:
    fixed = {
        "ambiguous": "More than one run's id starts like that. Send more of it, or /runs for the latest.",
        "actions": _actions(facts.sandbox),
        "help": f"{_HELP} {_LOOKS_ONLY}",
    }
    if facts.runs is None:
        sorry = f"The runs of {facts.sandbox} cannot be read just now. To see why, run in a shell:\nportside doctor"
        return fixed | {"list": sorry, "status": sorry, "runs": {}, "unknown": sorry}
    return fixed | {
        "list": _list(facts, facts.runs, room),
        "status": _status(facts, facts.runs),
        "runs": {run.id: _detail(facts, run, room) for run in facts.runs if _ID.fullmatch(run.id)},
        "unknown": f"No run of {facts.sandbox} has that id. Send /runs for the latest.",
    }


def _actions(sandbox: str) -> dict[str, str]:
    actions = {
        word: f"{_LOOKS_ONLY} Run this in a shell:\nportside {command.format(sandbox)}"
        for words, command in _COMMANDS.items()
        for word in words.split()
    }
    seen = f"To see them in a shell:\nportside runs list {sandbox}"
    actions |= dict.fromkeys(("cancel", "abort", "kill"), f"{_LOOKS_ONLY} Runs go on until they end. {seen}")
    actions |= dict.fromkeys(("delete", "remove", "clear", "prune"), f"{_LOOKS_ONLY} Old runs go by themselves. {seen}")
    return actions


def _title(run: Run) -> str:
    if run.status == "damaged":
        return f"run {run.id} is damaged"
    if run.kind == "alert":
        return f"alert {run.id}".strip()
    ending = {"running": "is running", "interrupted": "was interrupted"}.get(run.status, run.status)
    return f"{run.kind} {run.id} {ending}"


def _row(facts: Facts, run: Run) -> str:
    if run.status == "damaged":
        return f"{run.id if _ID.fullmatch(run.id) else 'One is'} damaged"
    what = run.kind if run.kind == "alert" else f"{run.kind} {run.status}"
    return f"{run.id} {what}, {facts.time_of(run.started)}"


def _list(facts: Facts, runs: Sequence[Run], room: int) -> str:
    if not runs:
        return f"There are no runs of {facts.sandbox} yet.\nSend /runs status to see where notices go."
    shown = runs[:ROWS]
    count = f", the latest {ROWS} of {len(runs)}" if len(runs) > ROWS else ""
    heading = f"Runs of {facts.sandbox}{count}:"
    rows = [_row(facts, run) for run in shown]
    share = min(_ROW_OUTCOME, (room - weight("\n".join([heading, *rows, _CLOSING]))) // len(rows) - weight(": "))
    for number, run in enumerate(shown):
        if run.status != "damaged" and (outcome := trim(chat_clean.account(run.summary.outcome, facts.private), share)):
            rows[number] += f": {outcome}"
    return "\n".join([heading, *rows, _CLOSING])


def _status(facts: Facts, runs: Sequence[Run]) -> str:
    running = [_row(facts, run) for run in runs if run.status == "running"]
    lines = [f"Under way for {facts.sandbox}:" if running else f"Nothing is under way for {facts.sandbox}."]
    lines += running[:ROWS] + ([f"and {len(running) - ROWS} more"] if len(running) > ROWS else [])
    return "\n".join([*lines, _notices(facts), "Send /runs for the latest runs, or /runs ID for one."])


def _notices(facts: Facts) -> str:
    choose = f"To choose a channel, run in a shell:\nportside notify set {facts.sandbox} CHANNEL"
    if facts.choice is None:
        return f"No channel has been chosen for notices, so only alerts are sent, wherever they can be. {choose}"
    if facts.choice == "damaged":
        return f"The choice of channels for notices cannot be read, so none are sent. {choose}"
    if not facts.choice:
        return "Notices are off."
    names = [
        facts.name_of(each) + ("" if each in facts.active else " (not active, so silent)") for each in facts.choice
    ]
    return f"Notices go to {', '.join(dict.fromkeys(names))}."


def _detail(facts: Facts, run: Run, room: int) -> str:
    closing = f"Every step, in a shell:\nportside runs show {run.id}"
    if run.status == "damaged":
        return f"The record of run {run.id} is damaged and cannot be read.\nSend /runs for the others."
    ended = f", ended {facts.time_of(run.ended)}" if run.ended is not None and run.kind != "alert" else ""
    title = _title(run)
    heading = [f"{title[0].upper()}{title[1:]}.", f"Started {facts.time_of(run.started)}{ended}."]
    results = {facts.name_of(delivery.channel): delivery.result for delivery in run.deliveries}
    told = ", ".join(f"{name} {result}" for name, result in results.items())
    return _report(run, heading, [f"Notice: {told}.", closing] if told else [closing], room, facts.private)


def _report(run: Run, heading: list[str], closing: list[str], room: int, private: Sequence[str]) -> str:
    """The heading and the closing always stay. The remedy has the first claim on the rest."""

    def line(label: str, text: str) -> str:
        return f"{label}: {text}" if text else ""

    def told(text: str) -> str:
        return chat_clean.account(text, private) or ("Shown only in a shell." if text.strip() else "")

    outcome, cause = line("Outcome", told(run.summary.outcome)), line("Cause", told(run.summary.cause))
    left = room - weight("\n".join([*heading, "", "", "", *closing]))
    least = min(weight(outcome), _LEAST) + min(weight(cause), _LEAST)
    next_step = trim(line("Next", chat_clean.remedy(run.summary.next_step, private)), left - least)
    left -= weight(next_step)
    outcome = trim(outcome, max(left // 2, left - weight(cause)))
    cause = trim(cause, left - weight(outcome))
    return "\n".join(filter(None, [*heading, outcome, cause, next_step, *closing]))
