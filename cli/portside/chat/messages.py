"""Formats everything that Portside sends to a chat: notices, and the answers to `/runs`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from portside.chat.sanitize import sanitize_remedy, sanitize_summary
from portside.chat.truncate import escaped_length, get_max_length, trim
from portside.domain.runs import Run, RunSummary
from portside.plan.manifest import ChannelManifest

VERSION = 1
MAX_ROWS = 10
# A damaged run's id may be any text.
_ID = re.compile(r"[0-9a-f]{8}")
_MAX_ROW_OUTCOME = 70
# The space that the outcome and the cause each keep when a long next step fills the message.
_MIN_PART_LENGTH = 60
_FOOTER = "Send /runs ID for one run, or /runs status."
_HELP = (
    "Send /runs for the latest runs, /runs ID for one of them, "
    "or /runs status for what is under way and where notices go."
)
# Shell commands, keyed by the words that a user might send after /runs.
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
    """The data from which one sandbox's answers to `/runs` are built."""

    sandbox: str
    # Newest first. None when the store cannot be read.
    runs: Sequence[Run] | None
    # The channels that get notices. None when nobody has chosen.
    subscription: Sequence[str] | Literal["damaged"] | None
    active: Sequence[str]
    manifests: Mapping[str, ChannelManifest]
    format_time: Callable[[float], str]

    def get_channel_name(self, channel_id: str) -> str:
        return self.manifests[channel_id].name if channel_id in self.manifests else "another channel"


def format_notice(run: Run, manifest: ChannelManifest) -> str:
    subject = f"Portside, {sanitize_summary(run.sandbox)}" if run.sandbox else "Portside"
    heading = f"{subject}: {_format_title(run)}."
    # The agent may be down, and then only the shell answers.
    closing = [f"In a shell: portside runs show {run.id}", f"From here: /runs {run.id}"] if run.id else []
    return _format_report(run, [heading], closing, get_max_length(manifest))


def build_view(view: RunsViewInput) -> dict[str, Any]:
    """Build the table in which the agents' plugins look up answers. The first replies fit every active channel."""
    limits = {each: get_max_length(view.manifests[each]) for each in view.active if each in view.manifests}
    replies: list[dict[str, Any]] = []
    index = {}
    for limit in sorted(set(limits.values())) or [min(map(get_max_length, view.manifests.values()))]:
        if (found := _build_replies(view, limit)) not in replies:
            replies.append(found)
        index[limit] = replies.index(found)
    return {"version": VERSION, "channels": {each: index[limit] for each, limit in limits.items()}, "replies": replies}


def _build_replies(view: RunsViewInput, limit: int) -> dict[str, Any]:
    fixed = {
        "ambiguous": "Several runs have an id that starts like that. Send more of the id, or /runs for the latest.",
        "actions": _build_actions(view.sandbox),
        "help": f"{_HELP} {_READ_ONLY}",
    }
    if view.runs is None:
        error = f"The runs of {view.sandbox} cannot be read just now. To see why, run in a shell:\nportside doctor"
        return fixed | {"list": error, "status": error, "runs": {}, "unknown": error}
    return fixed | {
        "list": _format_list(view, view.runs, limit),
        "status": _format_status(view, view.runs),
        "runs": {run.id: _format_detail(view, run, limit) for run in view.runs if _ID.fullmatch(run.id)},
        "unknown": f"No run of {view.sandbox} has that id. Send /runs for the latest.",
    }


def _build_actions(sandbox: str) -> dict[str, str]:
    actions = {
        word: f"{_READ_ONLY} Run this in a shell:\nportside {command.format(sandbox)}"
        for words, command in _COMMANDS.items()
        for word in words.split()
    }
    hint = f"To see them in a shell:\nportside runs list {sandbox}"
    actions |= dict.fromkeys(("cancel", "abort", "kill"), f"{_READ_ONLY} A run cannot be cancelled. {hint}")
    actions |= dict.fromkeys(("delete", "remove", "clear", "prune"), f"{_READ_ONLY} Old runs expire. {hint}")
    return actions


def _format_title(run: Run) -> str:
    if run.status == "damaged":
        return f"run {run.id} is damaged"
    if run.kind == "alert":
        return f"alert {run.id}".strip()
    ending = {"running": "is running", "interrupted": "was interrupted"}.get(run.status, run.status)
    return f"{run.kind} {run.id} {ending}"


def _format_row(view: RunsViewInput, run: Run) -> str:
    if run.status == "damaged":
        return f"{run.id if _ID.fullmatch(run.id) else 'One is'} damaged"
    what = run.kind if run.kind == "alert" else f"{run.kind} {run.status}"
    return f"{run.id} {what}, {view.format_time(run.started)}"


def _format_list(view: RunsViewInput, runs: Sequence[Run], limit: int) -> str:
    if not runs:
        return f"There are no runs of {view.sandbox} yet.\nSend /runs status to see where notices go."
    shown = runs[:MAX_ROWS]
    count = f", the latest {MAX_ROWS} of {len(runs)}" if len(runs) > MAX_ROWS else ""
    heading = f"Runs of {view.sandbox}{count}:"
    rows = [_format_row(view, run) for run in shown]
    spare = limit - escaped_length("\n".join([heading, *rows, _FOOTER]))
    share = min(_MAX_ROW_OUTCOME, spare // len(rows) - escaped_length(": "))
    for number, run in enumerate(shown):
        if run.status != "damaged" and (outcome := trim(sanitize_summary(run.summary.outcome), share)):
            rows[number] += f": {outcome}"
    return "\n".join([heading, *rows, _FOOTER])


def _format_status(view: RunsViewInput, runs: Sequence[Run]) -> str:
    running = [_format_row(view, run) for run in runs if run.status == "running"]
    lines = [f"Under way for {view.sandbox}:" if running else f"Nothing is under way for {view.sandbox}."]
    lines += running[:MAX_ROWS] + ([f"and {len(running) - MAX_ROWS} more"] if len(running) > MAX_ROWS else [])
    return "\n".join([*lines, _format_subscription(view), "Send /runs for the latest runs, or /runs ID for one."])


def _format_subscription(view: RunsViewInput) -> str:
    choose = f"To choose a channel, run in a shell:\nportside notify set {view.sandbox} CHANNEL"
    if view.subscription is None:
        return f"No channel has been chosen for notices, so only alerts are sent, on any working channel. {choose}"
    if view.subscription == "damaged":
        return f"The choice of channels for notices cannot be read, so none are sent. {choose}"
    if not view.subscription:
        return "Notices are off."
    names = [
        view.get_channel_name(each) + ("" if each in view.active else " (not active, so silent)")
        for each in view.subscription
    ]
    return f"Notices go to {', '.join(dict.fromkeys(names))}."


def _format_detail(view: RunsViewInput, run: Run, limit: int) -> str:
    closing = f"Every step, in a shell:\nportside runs show {run.id}"
    if run.status == "damaged":
        return f"The record of run {run.id} is damaged and cannot be read.\nSend /runs for the others."
    ended = f", ended {view.format_time(run.ended)}" if run.ended is not None and run.kind != "alert" else ""
    title = _format_title(run)
    heading = [f"{title[0].upper()}{title[1:]}.", f"Started {view.format_time(run.started)}{ended}."]
    results = {view.get_channel_name(delivery.channel): delivery.result for delivery in run.deliveries}
    sent = ", ".join(f"{name} {result}" for name, result in results.items())
    return _format_report(run, heading, [f"Notice: {sent}.", closing] if sent else [closing], limit)


def _format_report(run: Run, heading: list[str], footer: list[str], limit: int) -> str:
    """Format a run within `limit`. The heading and footer are never cut, and the next step gets space first."""

    def line(label: str, text: str) -> str:
        return f"{label}: {text}" if text else ""

    summary = RunSummary(run.summary.outcome) if run.summary.unsplit else run.summary
    outcome, cause = line("Outcome", sanitize_summary(summary.outcome)), line("Cause", sanitize_summary(summary.reason))
    left = limit - escaped_length("\n".join([*heading, "", "", "", *footer]))
    least = min(escaped_length(outcome), _MIN_PART_LENGTH) + min(escaped_length(cause), _MIN_PART_LENGTH)
    next_step = trim(line("Next", sanitize_remedy(summary.next_step)), left - least)
    left -= escaped_length(next_step)
    outcome = trim(outcome, max(left // 2, left - escaped_length(cause)))
    cause = trim(cause, left - escaped_length(outcome))
    return "\n".join(filter(None, [*heading, outcome, cause, next_step, *footer]))
