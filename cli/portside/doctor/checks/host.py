"""This machine, and older installs on it."""

from collections.abc import Collection, Iterator

from portside import agents
from portside.doctor.findings import Finding, error_of, some_of
from portside.errors import Failure
from portside.flows import host
from portside.flows.context import Context


def check_host(context: Context, agent_ids: Collection[str]) -> Iterator[Finding]:
    found = []
    try:
        for agent in filter(None, map(agents.find, sorted(agent_ids))):
            host.require_memory(agent)
    except Failure as failure:
        found.append(error_of("host.memory", failure))
    try:
        host.require_room(context.site.store.home, host.STATE_MB, "PORTSIDE_HOME")
    except Failure as failure:
        found.append(error_of("host.disk", failure))
    yield from found or [Finding("host.ok", "ok", "There is enough memory and disk.")]


def check_legacy(context: Context, *, store_is_sound: bool) -> Iterator[Finding]:
    from portside.doctor.migrate import not_imported

    if not store_is_sound:
        yield Finding("legacy.unchecked", "unchecked", "Without the store, it is not known what has been imported.")
    elif paths := not_imported(context.site, context.given):
        yield Finding(
            "legacy.not-imported",
            "warning",
            f"An older install has not been imported: {some_of([str(path) for path in paths])}",
            "`portside doctor migrate` shows what it would bring across, then asks.",
        )
