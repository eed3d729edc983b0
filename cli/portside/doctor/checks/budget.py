"""Checks whether a sandbox has used up its budget."""

from collections.abc import Iterator

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, report_failure


def check_budget(target: CheckContext) -> Iterator[Finding]:
    if not target.record.budget.has_cap:
        return
    from portside.journal.file import JournalError
    from portside.supervisor.client import spending

    try:
        reached = spending.find_stop(target.services, target.sandbox)
    except JournalError as error:
        yield report_failure("sandbox.budget-uncounted", error)
        return
    if reached:
        yield Finding("sandbox.over-budget", "error", *spending.describe_stop(target.sandbox, reached))
