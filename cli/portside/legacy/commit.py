"""Carries out an import: import records first, then each sandbox's files, then its row. It survives a kill."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from portside import channels, engines
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import EngineTarget, Sandbox, get_instance_name
from portside.errors import Failure
from portside.files import make_private_dir, remove_tree, write_private
from portside.flows.core.context import Context
from portside.flows.core.recorder import record_run
from portside.flows.deploy import agent_settings, engine_choice, engine_move
from portside.legacy import later_home
from portside.legacy.convert import PlannedImport, hash_candidate
from portside.legacy.discovery import describe_error
from portside.legacy.planner import ImportPlan
from portside.legacy.run_summary import end_run
from portside.plan.types import hash_text
from portside.services import Services
from portside.store import ImportRecord

_BATCH_SIZE = 500
_LOCK_TIMEOUT = 900


@contextmanager
def import_lock(services: Services) -> Iterator[None]:
    with services.store.imports.lock(_LOCK_TIMEOUT) as held:
        if not held:
            raise Failure("Another import is still under way.", "Let it finish, or end it, then try again.")
        yield


def run_import(
    context: Context, plan: ImportPlan, make_plan: Callable[[], ImportPlan], engine_id: str | None
) -> tuple[ImportPlan, Path | None]:
    """Import under the lock, as one recorded run. Return the plan as carried out, and the store's backup."""
    imports = context.services.store.imports
    with import_lock(context.services), record_run(context, "migrate") as run:
        # Another import may have run while this one waited.
        if imports.read_records() != plan.records:
            plan = make_plan()
        if not (plan.imports or plan.additions):
            return plan, None
        backup = imports.back_up("import")
        run.begin([])
        _commit_plan(run.context, plan, engine_id)
        for addition in plan.additions:
            later_home.add_home(run.context, addition)
        end_run(run, plan.build_report(), {planned.sandbox.id: planned.sandbox.name for planned in plan.imports})
        return plan, backup


def _commit_plan(context: Context, plan: ImportPlan, engine_id: str | None) -> None:
    """Commit each planned import. One that fails moves from `plan.imports` to `plan.others`."""
    services, imports = context.services, context.services.store.imports
    interrupted = [record for record in plan.records.values() if not record.committed]
    engine_move.sweep_pending(services)
    for record in interrupted:
        _remove_files(services, record.sandbox_id)
    # An interrupted import keeps its run number, so that an undo removes all of it.
    run = max((record.run for record in plan.records.values()), default=0) + (not interrupted)
    imports.mark_pending([_build_record(planned, run) for planned in plan.imports])
    waiting, plan.imports = _assign_engines(context, plan, engine_id), []
    with context.prompter.working("Importing") as detail:
        for start in range(0, len(waiting), _BATCH_SIZE):
            detail(f"{start} of {len(waiting)}" if start else "")
            _commit_batch(services, plan, waiting[start : start + _BATCH_SIZE])
    remove_uncommitted(services)


def _assign_engines(context: Context, plan: ImportPlan, engine_id: str | None) -> list[PlannedImport]:
    """Choose an engine for each sandbox that brings files. The others get theirs at their first build."""
    target: EngineTarget | None = None
    placed = []
    for planned in plan.imports:
        sandbox = planned.sandbox.choose_engine(EngineTarget(engine_id)) if engine_id else planned.sandbox
        try:
            if planned.candidate.pack_home:
                sandbox = sandbox.with_engine(target or engine_choice.select_engine(context, engine_id))
                sandbox = engine_move.with_storage_image(context, sandbox)
                target = sandbox.engine_target
            placed.append(replace(planned, sandbox=sandbox))
        except (Failure, OSError) as error:
            plan.others.add_failure(sandbox.name, describe_error(error))
    return placed


def _build_record(planned: PlannedImport, run: int) -> ImportRecord:
    sandbox, candidate = planned.sandbox, planned.candidate
    return ImportRecord(sandbox.id, run, sandbox.name, hash_candidate(candidate), hash_text(candidate.overrides))


def _commit_batch(services: Services, plan: ImportPlan, batch: list[PlannedImport]) -> None:
    ready = []
    for planned in batch:
        try:
            _write_files(services, planned)
            ready.append(planned)
        except (Failure, OSError) as error:
            plan.others.add_failure(planned.sandbox.name, describe_error(error))
    claims = [(planned.sandbox, list_claims(planned.sandbox, channels.load_manifests())) for planned in ready]
    refused = services.store.imports.commit(claims)
    for planned in ready:
        if planned.sandbox.id in refused:
            plan.others.add_failure(planned.sandbox.name, "Its name was taken meanwhile. Import again.")
        else:
            plan.imports.append(planned)


def _write_files(services: Services, planned: PlannedImport) -> None:
    sandbox, candidate = planned.sandbox, planned.candidate
    for secret in planned.secrets.values():
        services.store.secrets.put(sandbox.id, secret)
    if candidate.overrides:
        make_private_dir(services.folder(sandbox))
        write_private(agent_settings.get_overrides_path(services, sandbox), candidate.overrides.encode())
    if candidate.pack_home:
        record_engine(services, sandbox)
        with tempfile.TemporaryFile(dir=services.store.home) as stream:
            notes = candidate.pack_home(stream)
            stream.seek(0)
            services.engine(sandbox).import_state(sandbox.instance, (), stream)
        planned.add_notes(notes)
        later_home.record_home(services, sandbox, candidate, notes, time.time())


def record_engine(services: Services, sandbox: Sandbox) -> None:
    """Record which engine holds a sandbox's files, so that they can be deleted while it has no row."""
    if sandbox.has_image:
        services.store.restores.mark_pending(sandbox.id, sandbox.engine_target)


def remove_uncommitted(services: Services) -> None:
    """Delete the files, and then the import records, of sandboxes that were never committed or were undone."""
    gone = [key for key, record in services.store.imports.read_records().items() if not record.committed]
    for sandbox_id in gone:
        _remove_files(services, sandbox_id)
    engine_move.sweep_pending(services)
    services.store.imports.delete_records(gone)


def _remove_files(services: Services, sandbox_id: str) -> None:
    engines.get(engines.DEFAULT, services.store.home).destroy(get_instance_name(sandbox_id))
    services.store.secrets.sweep(sandbox_id, set())
    remove_tree(services.store.folder(sandbox_id))
