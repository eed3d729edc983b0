"""What a check reports. docs/reference/findings.md has an entry for each id."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from portside.domain.wording import pluralize
from portside.errors import Failure, join_detail
from portside.flows.core.context import Context
from portside.redact import redact

Severity = Literal["ok", "unchecked", "warning", "error"]


@dataclass(frozen=True)
class Fix:
    # Applies the repair, and returns a message that says what was done.
    run: Callable[[Context], str]
    # Asked first, if the repair needs consent.
    question: str = ""
    starts_agent: bool = False


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    severity: Severity
    # May be sent to a chat, as `remedy` may. Host paths and other programs' output go in `detail`.
    summary: str
    remedy: str = ""
    sandboxes: tuple[str, ...] = ()
    channel: str | None = None
    fix: Fix | None = None
    # Starting the agent would do harm until this is fixed.
    blocking: bool = False
    # Other programs' commands that complete the remedy. Each is printed on one unwrapped line, for pasting.
    commands: tuple[str, ...] = ()
    detail: str = ""

    @property
    def message(self) -> str:
        """The summary and the detail, for the shell."""
        return join_detail(self.summary, self.detail)

    @property
    def is_fault(self) -> bool:
        return self.severity in ("warning", "error")

    @property
    def full_remedy(self) -> str:
        return f"{self.remedy} {'; '.join(self.commands)}".strip()

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "severity": self.severity,
            "sandboxes": list(self.sandboxes),
            "channel": self.channel,
            "message": redact(self.message),
            "remedy": redact(self.full_remedy),
        }


def report_failure(finding_id: str, failure: Failure, remedy: str = "", severity: Severity = "error") -> Finding:
    return Finding(finding_id, severity, failure.summary, remedy or failure.remedy, detail=failure.detail)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def group_by_sandbox(findings: Iterable[Finding]) -> defaultdict[str, list[Finding]]:
    """Group findings by sandbox name. A conflict is under each of its sandboxes, and the host's name is empty."""
    found = defaultdict(list)
    for finding in findings:
        for name in finding.sandboxes or ("",):
            found[name].append(finding)
    return found


def run_check(
    subject: str, check: Callable[[], Iterable[Finding]], sandbox: str = "", channel: str | None = None
) -> list[Finding]:
    """Run a check, and keep what it found before any crash. The exception's text is dropped: it may hold a secret."""
    found: list[Finding] = []
    try:
        for finding in check():
            found.append(finding)
    except Exception as error:
        summary, remedy = f"The check of {subject} crashed.", "Try again. If it happens again, report it as a bug."
        found.append(Finding("check.crashed", "error", summary, remedy, detail=f"It raised {type(error).__name__}."))
    return [replace(finding, sandboxes=(sandbox,), channel=channel) for finding in found] if sandbox else found


def format_counts(findings: list[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    faults = [pluralize(counts[each], each) for each in ("error", "warning") if counts[each]]
    others = [f"{counts[each]:,} {each}" for each in ("ok", "unchecked") if counts[each]]
    return ", ".join([*(faults or ["No fault found"]), *others])
