"""Whether the owner would hear of trouble. No message is sent."""

from collections.abc import Iterator
from contextlib import suppress

from portside.doctor.checks.patient import Patient
from portside.doctor.findings import Finding
from portside.flows.notices_choice import standing_of
from portside.store import DamagedChoice, StoreFault


def check_notices(patient: Patient) -> Iterator[Finding]:
    # Either is a finding of the store's.
    with suppress(StoreFault, PermissionError):
        try:
            chosen = patient.store.notices.choice(patient.sandbox.id) or ()
        except DamagedChoice as damage:
            yield Finding("sandbox.notices-damaged", "warning", damage.message, damage.remedy)
            return
        standings = [standing_of(patient.site, patient.sandbox, each) for each in chosen]
        if standings and not any(each.ready for each in standings):
            yield Finding(
                "sandbox.notices-silent",
                "warning",
                f"No notice can be sent. {' '.join(each.reason for each in standings)}",
                f"{standings[0].remedy} Or turn notices off with `portside notify clear {patient.name}`.",
            )
