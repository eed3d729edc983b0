"""Takes back the last import, and nothing that was made beside it."""

from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import lifecycle, prepare
from portside.legacy.commit import record_engine, remove_uncommitted
from portside.legacy.discovery import describe_error
from portside.legacy.report import ImportItem, ImportReport
from portside.plan.types import hash_text
from portside.services import Services
from portside.store import IMPORT_REVISION, ImportRecord


@dataclass(frozen=True)
class PlannedUndo:
    record: ImportRecord
    # None if it is gone already.
    sandbox: Sandbox | None
    changed: bool

    @property
    def item(self) -> ImportItem:
        if self.sandbox is None:
            return ImportItem(self.record.name, None, "unchanged", "already gone")
        note = "changed or run since its import" if self.changed else "as it was imported"
        return ImportItem(self.sandbox.name, None, "removed", note)


def plan_undo(services: Services) -> list[PlannedUndo]:
    receipts = services.store.imports.read_records().values()
    if not receipts:
        raise Failure("There is no import to take back.", "`portside destroy NAME` deletes any one sandbox.")
    run = max(receipt.run for receipt in receipts)
    present = {sandbox.id: sandbox for sandbox in services.store.list_all()}
    pairs = [(receipt, present.get(receipt.sandbox_id)) for receipt in receipts if receipt.run == run]
    return [PlannedUndo(receipt, each, bool(each and _has_changed(services, each, receipt))) for receipt, each in pairs]


def _has_changed(services: Services, sandbox: Sandbox, record: ImportRecord) -> bool:
    path = prepare.get_overrides_path(services, sandbox) if agents.find(sandbox.agent) else None
    overrides = path.read_bytes().decode(errors="replace") if path and path.is_file() else ""
    return sandbox.revision != IMPORT_REVISION or hash_text(overrides) != record.overrides


def undo_import(context: Context, planned: list[PlannedUndo]) -> tuple[ImportReport, Path | None]:
    """Return the report and the store's backup. The caller holds the lock."""
    services = context.services
    kept = {
        each.record.sandbox_id: ImportItem(each.record.name, None, "skipped", "kept, since it has changed")
        for each in planned
        if each.changed and not _confirm(context, each.record.name)
    }
    backup = services.store.imports.back_up("undo")
    with context.prompter.working("Taking the import back"):
        for departure in planned:
            sandbox_id, name = departure.record.sandbox_id, departure.record.name
            if departure.changed and sandbox_id not in kept:
                try:
                    with change_lock(context, name):
                        if sandbox := services.store.find_by_id(sandbox_id):
                            lifecycle.erase(SandboxTransaction(context, sandbox))
                except (Failure, OSError) as error:
                    kept[sandbox_id] = ImportItem(name, None, "failed", describe_error(error))
            elif departure.sandbox and sandbox_id not in kept:
                record_engine(services, departure.sandbox)
        services.store.imports.undo([key for each in planned if (key := each.record.sandbox_id) not in kept])
        remove_uncommitted(services)
    for sandbox_id, name in services.store.get_names().items():
        kept.setdefault(sandbox_id, ImportItem(name, None, "failed", "It was changed meanwhile. Run this again."))
    return ImportReport([kept.get(each.record.sandbox_id, each.item) for each in planned]), backup


def _confirm(context: Context, name: str) -> bool:
    question = f"{name} was changed or run since. Delete it, with its conversations and tokens?"
    return context.assume_yes or context.prompter.confirm(question, False)
