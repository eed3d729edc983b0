"""Checks this machine's memory and disk, and looks for older installs to import."""

from collections.abc import Collection, Iterator

from portside import agents
from portside.doctor.findings import Finding, report_failure
from portside.domain.wording import join_names
from portside.errors import Failure
from portside.flows.core import host
from portside.flows.core.context import Context


def check_host(context: Context, agent_ids: Collection[str]) -> Iterator[Finding]:
    found = []
    try:
        for agent in filter(None, map(agents.find, sorted(agent_ids))):
            host.require_memory(agent)
    except Failure as failure:
        found.append(report_failure("host.memory", failure))
    try:
        host.require_space(context.services.store.home, host.STATE_MB, "PORTSIDE_HOME")
    except Failure as failure:
        found.append(report_failure("host.disk", failure))
    yield from found or [Finding("host.ok", "ok", "There is enough memory and disk.")]


def check_legacy(context: Context, *, store_ok: bool) -> Iterator[Finding]:
    from portside.legacy.discovery import find_unimported

    if not store_ok:
        yield Finding("legacy.unchecked", "unchecked", "Without the store, it is not known what has been imported.")
    elif paths := find_unimported(context.services, context.env):
        remedy = "`portside doctor migrate` shows what it would import, then asks."
        detail = f"It is in {join_names([str(path) for path in paths])}"
        summary = "An older install has not been imported."
        yield Finding("legacy.not-imported", "warning", summary, remedy, detail=detail)
