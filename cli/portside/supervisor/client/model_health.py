"""Turns the proxy's events of chat calls into a problem with its remedy, for `status` and `doctor`."""

from dataclasses import dataclass

from portside import models
from portside.domain.events import ProxyEvent
from portside.domain.model import ModelChoice
from portside.domain.model_faults import CAUSES

# Agents try a failed call again, so a failure with no lasting cause counts only when it repeats.
_MIN_REPEATS = 3
_TRANSIENT = ("failing", "rate-limited")


@dataclass(frozen=True)
class ModelProblem:
    # The id of doctor's finding.
    id: str
    summary: str
    remedy: str
    # The summary without its count of calls.
    cause: str


def find_problem(events: list[ProxyEvent], owner: str, choice: ModelChoice, name: str) -> ModelProblem | None:
    """Return why the latest chat calls failed. The proxy drops failures at the next success, so these are in a row."""
    failed = [
        each
        for each in events
        if (each.kind, each.owner) == ("chat", owner) and each.last_seen > choice.set_at
        if each.detail in CAUSES
    ]
    count = sum(each.count for each in failed)
    lasting = [each for each in failed if each.detail not in _TRANSIENT]
    if not lasting and count < _MIN_REPEATS:
        return None
    last = max(lasting or failed, key=lambda each: each.last_seen)
    provider, change = models.PROVIDERS.get(choice.provider), f"`portside model set {name}`"
    otherwise = "model.failing", f"`portside logs {name}` has the agent's errors. {change} tests the model."
    finding, remedy = {
        "no-credit": ("model.no-credit", f"{provider.credit_remedy if provider else ''} Or switch with {change}."),
        "key-rejected": ("model.key-rejected", f"Give a new one to {change}."),
        "unknown-model": ("model.not-listed", f"Choose another with {change}."),
        "overflow": (
            "model.context-too-small",
            f"Send /new in the chat. If it recurs, run `portside model set {name} --context-window TOKENS`.",
        ),
        "prompt-cut": (
            "model.context-too-small",
            f"`portside start {name}` asks the server, and says how to enlarge it.",
        ),
        "rate-limited": ("model.failing", f"Wait, raise the account's limits, or switch with {change}."),
    }.get(last.detail, otherwise)
    calls = "The last chat call" if count == 1 else f"The last {count} chat calls"
    message = f"{calls} to {last.host} failed (HTTP {last.status}): {CAUSES[last.detail]}."
    cause = f"Its calls fail (HTTP {last.status}): {CAUSES[last.detail]}."
    return ModelProblem(finding, message, remedy.strip(), cause)
