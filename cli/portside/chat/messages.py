"""Every word that Portside says in a chat: a notice, and the answers to `/runs`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from portside.chat import sanitize
from portside.chat.truncate import escaped_length, get_max_length, trim
from portside.domain.runs import Run
from portside.plan.manifest import ChannelManifest

VERSION = 1
MAX_ROWS = 10
# A damaged record may hold anything in its place.
_ID = re.compile(r"[0-9a-f]{8}")
_MAX_ROW_OUTCOME = 70
# What an outcome and a cause each keep beside a remedy that fills the message.
_MIN_PART_LENGTH = 60
_FOOTER = "Send /runs ID for one run, or /runs status."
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
_READ_ONLY = "Chat can look runs up, but cannot start or change anything."


@dataclass(frozen=True)
class RunsViewInput:
    """What a sandbox's chats may be told."""

    sandbox: str
    # Newest first. None when the store cannot be read.
    runs: Sequence[Run] | None
    # The channels that get notices. None when nobody has chosen.
    subscription: Sequence[str] | Literal["damaged"] | None
    active: Sequence[str]
    manifests: Mapping[str, ChannelManifest]
    format_time: Callable[[float], str]
    # Folders of the host, for names that no pattern would find the end of.
    private_dirs: Sequence[str] = ()

    def get_channel_name(self, channel_id: str) -> str:
        return self.manifests[channel_id].name if channel_id in self.manifests else "another channel"


def format_notice(run: Run, manifest: ChannelManifest, private: Sequence[str] = ()) -> str:
    subject = f"Portside, {sanitize.sanitize_summary(run.sandbox)}" if run.sandbox else "Portside"
    heading = f"{subject}: {_format_title(run)}."
    # The agent may be down, and then only the shell answers.
    closing = [f"In a shell: portside runs show {run.id}", f"From here: /runs {run.id}"] if run.id else []
    return _format_report(run, [heading], closing, get_max_length(manifest), private)


def build_view(facts: RunsViewInput) -> dict[str, Any]:
    """What the agents' plugins look their answers up in. The first replies fit every active channel."""
    rooms = {each: get_max_length(facts.manifests[each]) for each in facts.active if each in facts.manifests}
    replies: list[dict[str, Any]] = []
    index = {}
    for room in sorted(set(rooms.values())) or [min(map(get_max_length, facts.manifests.values()))]:
        if (found := _build_replies(facts, room)) not in replies:
            replies.append(found)
        index[room] = replies.index(found)
    return {"version": VERSION, "channels": {each: index[room] for each, room in rooms.items()}, "replies": replies}


def _build_replies(facts: RunsViewInput, limit: int) -> dict[str, Any]:
    fixed = {
        "ambiguous": "More than one run's id starts like that. Send more of it, or /runs for the latest.",
        "actions": _build_actions(facts.sandbox),
        "help": f"{_HELP} {_READ_ONLY}",
    }
    if facts.runs is None:
        sorry = f"The runs of {facts.sandbox} cannot be read just now. To see why, run in a shell:\nportside doctor"
        return fixed | {"list": sorry, "status": sorry, "runs": {}, "unknown": sorry}
    return fixed | {
        "list": _format_list(facts, facts.runs, limit),
        "status": _format_status(facts, facts.runs),
        "runs": {run.id: _format_detail(facts, run, limit) for run in facts.runs if _ID.fullmatch(run.id)},
        "unknown": f"No run of {facts.sandbox} has that id. Send /runs for the latest.",
    }


def _build_actions(sandbox: str) -> dict[str, str]:
    actions = {
        word: f"{_READ_ONLY} Run this in a shell:\nportside {command.format(sandbox)}"
        for words, command in _COMMANDS.items()
        for word in words.split()
    }
    seen = f"To see them in a shell:\nportside runs list {sandbox}"
    actions |= dict.fromkeys(("cancel", "abort", "kill"), f"{_READ_ONLY} Runs go on until they end. {seen}")
    actions |= dict.fromkeys(("delete", "remove", "clear", "prune"), f"{_READ_ONLY} Old runs go by themselves. {seen}")
    return actions


def _format_title(run: Run) -> str:
    if run.status == "damaged":
        return f"run {run.id} is damaged"
    if run.kind == "alert":
        return f"alert {run.id}".strip()
    ending = {"running": "is running", "interrupted": "was interrupted"}.get(run.status, run.status)
    return f"{run.kind} {run.id} {ending}"


def _format_row(facts: RunsViewInput, run: Run) -> str:
    if run.status == "damaged":
        return f"{run.id if _ID.fullmatch(run.id) else 'One is'} damaged"
    what = run.kind if run.kind == "alert" else f"{run.kind} {run.status}"
    return f"{run.id} {what}, {facts.format_time(run.started)}"


def _format_list(facts: RunsViewInput, runs: Sequence[Run], limit: int) -> str:
    if not runs:
        return f"There are no runs of {facts.sandbox} yet.\nSend /runs status to see where notices go."
    shown = runs[:MAX_ROWS]
    count = f", the latest {MAX_ROWS} of {len(runs)}" if len(runs) > MAX_ROWS else ""
    heading = f"Runs of {facts.sandbox}{count}:"
    rows = [_format_row(facts, run) for run in shown]
    share = min(
        _MAX_ROW_OUTCOME,
        (limit - escaped_length("\n".join([heading, *rows, _FOOTER]))) // len(rows) - escaped_length(": "),
    )
    for number, run in enumerate(shown):
        if run.status != "damaged" and (
            outcome := trim(sanitize.sanitize_summary(run.summary.outcome, facts.private_dirs), share)
        ):
            rows[number] += f": {outcome}"
    return "\n".join([heading, *rows, _FOOTER])


def _format_status(facts: RunsViewInput, runs: Sequence[Run]) -> str:
    running = [_format_row(facts, run) for run in runs if run.status == "running"]
    lines = [f"Under way for {facts.sandbox}:" if running else f"Nothing is under way for {facts.sandbox}."]
    lines += running[:MAX_ROWS] + ([f"and {len(running) - MAX_ROWS} more"] if len(running) > MAX_ROWS else [])
    return "\n".join([*lines, _format_subscription(facts), "Send /runs for the latest runs, or /runs ID for one."])


def _format_subscription(facts: RunsViewInput) -> str:
    choose = f"To choose a channel, run in a shell:\nportside notify set {facts.sandbox} CHANNEL"
    if facts.subscription is None:
        return f"No channel has been chosen for notices, so only alerts are sent, wherever they can be. {choose}"
    if facts.subscription == "damaged":
        return f"The choice of channels for notices cannot be read, so none are sent. {choose}"
    if not facts.subscription:
        return "Notices are off."
    names = [
        facts.get_channel_name(each) + ("" if each in facts.active else " (not active, so silent)")
        for each in facts.subscription
    ]
    return f"Notices go to {', '.join(dict.fromkeys(names))}."


def _format_detail(facts: RunsViewInput, run: Run, limit: int) -> str:
    closing = f"Every step, in a shell:\nportside runs show {run.id}"
    if run.status == "damaged":
        return f"The record of run {run.id} is damaged and cannot be read.\nSend /runs for the others."
    ended = f", ended {facts.format_time(run.ended)}" if run.ended is not None and run.kind != "alert" else ""
    title = _format_title(run)
    heading = [f"{title[0].upper()}{title[1:]}.", f"Started {facts.format_time(run.started)}{ended}."]
    results = {facts.get_channel_name(delivery.channel): delivery.result for delivery in run.deliveries}
    told = ", ".join(f"{name} {result}" for name, result in results.items())
    return _format_report(run, heading, [f"Notice: {told}.", closing] if told else [closing], limit, facts.private_dirs)


def _format_report(run: Run, heading: list[str], footer: list[str], limit: int, private: Sequence[str]) -> str:
    """The heading and the closing always stay. The remedy has the first claim on the rest."""

    def line(label: str, text: str) -> str:
        return f"{label}: {text}" if text else ""

    def told(text: str) -> str:
        return sanitize.sanitize_summary(text, private) or ("Shown only in a shell." if text.strip() else "")

    outcome, cause = line("Outcome", told(run.summary.outcome)), line("Cause", told(run.summary.cause))
    left = limit - escaped_length("\n".join([*heading, "", "", "", *footer]))
    least = min(escaped_length(outcome), _MIN_PART_LENGTH) + min(escaped_length(cause), _MIN_PART_LENGTH)
    next_step = trim(line("Next", sanitize.sanitize_remedy(run.summary.next_step, private)), left - least)
    left -= escaped_length(next_step)
    outcome = trim(outcome, max(left // 2, left - escaped_length(cause)))
    cause = trim(cause, left - escaped_length(outcome))
    return "\n".join(filter(None, [*heading, outcome, cause, next_step, *footer]))
