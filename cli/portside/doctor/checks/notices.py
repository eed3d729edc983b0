"""Whether the owner would hear of trouble. No message is sent."""

from collections.abc import Iterator
from contextlib import suppress

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding
from portside.flows.notifications.subscriptions import get_status
from portside.store import DamagedSubscription, StoreFault


def check_notices(target: CheckContext) -> Iterator[Finding]:
    # Either is a finding of the store's.
    with suppress(StoreFault, PermissionError):
        try:
            chosen = target.store.notices.get_subscription(target.sandbox.id) or ()
        except DamagedSubscription as damage:
            yield Finding("sandbox.notices-damaged", "warning", damage.message, damage.remedy)
            return
        standings = [get_status(target.services, target.sandbox, each) for each in chosen]
        if standings and not any(each.ready for each in standings):
            yield Finding(
                "sandbox.notices-silent",
                "warning",
                f"No notice can be sent. {' '.join(each.reason for each in standings)}",
                f"{standings[0].remedy} Or turn notices off with `portside notify clear {target.name}`.",
            )
