"""A run: one onboarding, rebuild, rollback, migration, background diagnosis or alert, and how it went."""

from dataclasses import dataclass
from typing import Literal

from portside.errors import join_detail

# How many runs are kept for each sandbox. As many again are kept that belong to no sandbox.
MAX_RUNS = 100

# Only a damaged run can be of an unknown kind.
RunKind = Literal["onboard", "rebuild", "rollback", "migrate", "doctor", "alert", "unknown"]
RunStatus = Literal["running", "succeeded", "failed", "interrupted", "damaged"]
StepLevel = Literal["step", "note", "done", "warning", "error"]
DeliveryResult = Literal["sending", "sent", "failed", "skipped"]


@dataclass(frozen=True)
class RunSummary:
    """How a run went. It holds no secret. A chat gets `outcome`, `reason` and `next_step`, and never `detail`."""

    outcome: str
    reason: str = ""
    next_step: str = ""
    # Host paths and other programs' output that belong to the reason.
    detail: str = ""
    # Release 0.3.0 mixed the detail into the reason and the next step, so a chat gets only the outcome of its runs.
    unsplit: bool = False

    @property
    def cause(self) -> str:
        """The reason and its detail, for the shell."""
        return join_detail(self.reason, self.detail)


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
    """A run of several sandboxes, when read for one of them, has only that sandbox's status, summary and deliveries."""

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
