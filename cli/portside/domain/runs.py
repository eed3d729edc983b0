"""A run: one onboarding, rebuild, rollback, migration, background diagnosis or alert, and how it went."""

from dataclasses import dataclass
from typing import Literal

# For each sandbox, and as many again that belong to none.
MAX_RUNS = 100

# Only a damaged run can be of an unknown kind.
RunKind = Literal["onboard", "rebuild", "rollback", "migrate", "doctor", "alert", "unknown"]
RunStatus = Literal["running", "succeeded", "failed", "interrupted", "damaged"]
StepLevel = Literal["step", "note", "done", "warning", "error"]
DeliveryResult = Literal["sending", "sent", "failed", "skipped"]


@dataclass(frozen=True)
class RunSummary:
    """Free of secrets. It may hold host paths and other programs' words, so a chat gets it only cleaned."""

    outcome: str
    cause: str = ""
    next_step: str = ""


@dataclass(frozen=True)
class NoticeDelivery:
    sandbox: str
    channel: str
    result: DeliveryResult
    at: float
    # For the shell only.
    detail: str = ""


@dataclass(frozen=True)
class RunStep:
    at: float
    level: StepLevel
    text: str


@dataclass(frozen=True)
class Run:
    """Seen from one sandbox, a run that concerned several has only that one's status, summary and deliveries."""

    id: str
    # None when it concerns several sandboxes, or none.
    sandbox: str | None
    kind: RunKind
    status: RunStatus
    background: bool
    started: float
    ended: float | None
    summary: RunSummary
    deliveries: tuple[NoticeDelivery, ...] = ()
