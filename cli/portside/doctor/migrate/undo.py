"""Takes back the last import, and nothing that was made beside it."""

from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.doctor.migrate.commit import note_engine, sweep
from portside.doctor.migrate.report import Item, Report
from portside.doctor.migrate.sources import reason
from portside.errors import Failure
from portside.flows import lifecycle, runtime
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.plan.types import hash_of
from portside.store import UNTOUCHED, Receipt
from portside.supervisor.site import Site


@dataclass(frozen=True)
class Departure:
    receipt: Receipt
    # None if it is gone already.
    sandbox: Sandbox | None
    changed: bool

    @property
    def item(self) -> Item:
        if self.sandbox is None:
            return Item(self.receipt.name, None, "unchanged", "already gone")
        note = "changed or run since its import" if self.changed else "as it was imported"
        return Item(self.sandbox.name, None, "removed", note)


def last_import(site: Site) -> list[Departure]:
    receipts = site.store.imports.receipts().values()
    if not receipts:
        raise Failure("There is no import to take back.", "`portside destroy NAME` deletes any one sandbox.")
    run = max(receipt.run for receipt in receipts)
    present = {sandbox.id: sandbox for sandbox in site.store.listing()}
    pairs = [(receipt, present.get(receipt.sandbox_id)) for receipt in receipts if receipt.run == run]
    return [Departure(receipt, each, bool(each and _changed(site, each, receipt))) for receipt, each in pairs]


def _changed(site: Site, sandbox: Sandbox, receipt: Receipt) -> bool:
    path = runtime.overrides_path(site, sandbox) if agents.find(sandbox.agent) else None
    overrides = path.read_bytes().decode(errors="replace") if path and path.is_file() else ""
    return sandbox.revision != UNTOUCHED or hash_of(overrides) != receipt.overrides


def undo(context: Context, departures: list[Departure]) -> tuple[Report, Path | None]:
    """Return the report and the store's backup. The caller holds the lock."""
    site = context.site
    kept = {
        each.receipt.sandbox_id: Item(each.receipt.name, None, "skipped", "kept, since it has changed")
        for each in departures
        if each.changed and not _agreed(context, each.receipt.name)
    }
    backup = site.store.imports.back_up("undo")
    with context.prompter.working("Taking the import back"):
        for departure in departures:
            sandbox_id, name = departure.receipt.sandbox_id, departure.receipt.name
            if departure.changed and sandbox_id not in kept:
                try:
                    with change_lock(context, name):
                        if sandbox := site.store.by_id(sandbox_id):
                            lifecycle.erase(Change(context, sandbox))
                except (Failure, OSError) as error:
                    kept[sandbox_id] = Item(name, None, "failed", reason(error))
            elif departure.sandbox and sandbox_id not in kept:
                note_engine(site, departure.sandbox)
        site.store.imports.take_back([key for each in departures if (key := each.receipt.sandbox_id) not in kept])
        sweep(site)
    for sandbox_id, name in site.store.names().items():
        kept.setdefault(sandbox_id, Item(name, None, "failed", "It was changed meanwhile. Run this again."))
    return Report([kept.get(each.receipt.sandbox_id, each.item) for each in departures]), backup


def _agreed(context: Context, name: str) -> bool:
    question = f"{name} was changed or run since. Delete it, with its conversations and tokens?"
    return context.assume_yes or context.prompter.confirm(question, False)
