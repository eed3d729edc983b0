"""Checks that notices can reach the owner, without sending one."""

from collections.abc import Iterator
from contextlib import suppress

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, report_failure
from portside.store import DamagedSubscription, StoreFault


def check_notices(target: CheckContext) -> Iterator[Finding]:
    # The store's check reports both of these.
    with suppress(StoreFault, PermissionError):
        try:
            chosen = target.store.notices.get_subscription(target.sandbox.id) or ()
        except DamagedSubscription as damage:
            yield report_failure("sandbox.notices-damaged", damage, severity="warning")
            return
        if not chosen:
            return
        from portside.flows.notifications.subscriptions import get_status

        statuses = [get_status(target.services, target.sandbox, channel_id) for channel_id in chosen]
        if not any(status.ready for status in statuses):
            message = f"No notice can be sent. {' '.join(each.reason for each in statuses)}"
            remedy = f"{statuses[0].remedy} Or turn notices off with `portside notify clear {target.name}`."
            yield Finding("sandbox.notices-silent", "warning", message, remedy)
