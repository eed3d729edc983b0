"""Undoes the last import, and leaves every other sandbox alone."""

from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.core.recorder import record_run
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import agent_settings, lifecycle
from portside.legacy.commit import import_lock, record_engine, remove_uncommitted
from portside.legacy.discovery import describe_error
from portside.legacy.report import ImportItem, ImportReport
from portside.legacy.run_summary import end_run
from portside.plan.types import hash_text
from portside.services import Services
from portside.store import IMPORT_REVISION, ImportRecord

_CHANGED = "was changed or run since. Delete it, with its conversations and tokens?"


@dataclass(frozen=True)
class PlannedUndo:
    record: ImportRecord
    # None if the sandbox is already deleted.
    sandbox: Sandbox | None
    changed: bool

    @property
    def item(self) -> ImportItem:
        if self.sandbox is None:
            return ImportItem(self.record.name, None, "unchanged", "already gone")
        note = "changed or run since its import" if self.changed else "as it was imported"
        return ImportItem(self.sandbox.name, None, "removed", note)


def plan_undo(services: Services) -> list[PlannedUndo]:
    records = services.store.imports.read_records().values()
    if not records:
        raise Failure("There is no import to take back.", "`portside destroy NAME` deletes any one sandbox.")
    run = max(record.run for record in records)
    present = {sandbox.id: sandbox for sandbox in services.store.list_all()}
    pairs = [(record, present.get(record.sandbox_id)) for record in records if record.run == run]
    return [PlannedUndo(record, each, bool(each and _has_changed(services, each, record))) for record, each in pairs]


def _has_changed(services: Services, sandbox: Sandbox, record: ImportRecord) -> bool:
    path = agent_settings.get_overrides_path(services, sandbox) if agents.find(sandbox.agent) else None
    overrides = path.read_bytes().decode(errors="replace") if path and path.is_file() else ""
    return sandbox.revision != IMPORT_REVISION or hash_text(overrides) != record.overrides


def run_undo(context: Context, planned: list[PlannedUndo]) -> tuple[ImportReport, Path | None]:
    """Undo under the lock, as one recorded run. Return the report and the store's backup."""
    with import_lock(context.services), record_run(context, "migrate") as run:
        if plan_undo(context.services) != planned:
            raise Failure("Another command has changed that import meanwhile.", "Run this one again.")
        run.begin([], retry_command="doctor migrate --undo")
        report, backup = _remove_sandboxes(run.context, planned)
        end_run(run, report, {})
        return report, backup


def _remove_sandboxes(context: Context, planned: list[PlannedUndo]) -> tuple[ImportReport, Path | None]:
    services = context.services
    kept = {
        each.record.sandbox_id: ImportItem(each.record.name, None, "skipped", "kept, since it has changed")
        for each in planned
        if each.changed
        and not (context.assume_yes or context.prompter.confirm(f"{each.record.name} {_CHANGED}", False))
    }
    backup = services.store.imports.back_up("undo")
    with context.prompter.working("Undoing the import"):
        for undo in planned:
            sandbox_id, name = undo.record.sandbox_id, undo.record.name
            if undo.changed and sandbox_id not in kept:
                try:
                    with change_lock(context, name):
                        if sandbox := services.store.find_by_id(sandbox_id):
                            lifecycle.erase(SandboxTransaction(context, sandbox))
                except (Failure, OSError) as error:
                    kept[sandbox_id] = ImportItem(name, None, "failed", describe_error(error))
            elif undo.sandbox and sandbox_id not in kept:
                record_engine(services, undo.sandbox)
        services.store.imports.undo([key for each in planned if (key := each.record.sandbox_id) not in kept])
        remove_uncommitted(services)
    for sandbox_id, name in services.store.get_names().items():
        kept.setdefault(sandbox_id, ImportItem(name, None, "failed", "It was changed meanwhile. Run this again."))
    return ImportReport([kept.get(each.record.sandbox_id, each.item) for each in planned]), backup
