"""Carries out a survey: receipts first, then each sandbox's files, then its entry. It is safe to kill and rerun."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from portside import channels, engines
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import EngineTarget, Sandbox, get_instance_name
from portside.errors import Failure
from portside.files import make_private_dir, remove_tree, write_private
from portside.flows.core.context import Context
from portside.flows.deploy import engine_choice, engine_move, prepare
from portside.legacy.convert import PlannedImport, hash_candidate
from portside.legacy.discovery import describe_error
from portside.legacy.importers.base import ImportNote
from portside.legacy.planner import ImportPlan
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


def commit_import(context: Context, plan: ImportPlan, engine_id: str | None = None) -> None:
    """An arrival that fails moves to the rest of the survey. The caller holds the lock."""
    services, imports = context.services, context.services.store.imports
    cut_off = [receipt for receipt in plan.records.values() if not receipt.committed]
    engine_move.sweep_pending(services)
    for receipt in cut_off:
        _remove_files(services, receipt.sandbox_id)
    # One that was cut off is continued, so that an undo takes back all of it.
    run = max((receipt.run for receipt in plan.records.values()), default=0) + (not cut_off)
    imports.mark_pending([_build_record(arrival, run) for arrival in plan.imports])
    waiting, plan.imports = _assign_engines(context, plan, engine_id), []
    with context.prompter.working("Importing") as detail:
        for start in range(0, len(waiting), _BATCH_SIZE):
            detail(f"{start} of {len(waiting)}" if start else "")
            _commit_batch(services, plan, waiting[start : start + _BATCH_SIZE])
    remove_uncommitted(services)


def _assign_engines(context: Context, plan: ImportPlan, engine_id: str | None) -> list[PlannedImport]:
    """Only one that brings files needs a working engine today. The others are placed at their first build."""
    berth: EngineTarget | None = None
    placed = []
    for arrival in plan.imports:
        sandbox = arrival.sandbox.choose_engine(EngineTarget(engine_id)) if engine_id else arrival.sandbox
        try:
            if arrival.candidate.pack_home:
                sandbox = engine_move.with_storage_image(
                    context, sandbox.with_engine(berth or engine_choice.select_engine(context, engine_id))
                )
                berth = sandbox.engine_target
            placed.append(replace(arrival, sandbox=sandbox))
        except (Failure, OSError) as error:
            plan.others.add(sandbox.name, ImportNote("failed", describe_error(error)))
    return placed


def _build_record(planned: PlannedImport, run: int) -> ImportRecord:
    candidate = planned.candidate
    return ImportRecord(
        planned.sandbox.id, run, planned.sandbox.name, hash_candidate(candidate), hash_text(candidate.overrides)
    )


def _commit_batch(services: Services, plan: ImportPlan, batch: list[PlannedImport]) -> None:
    ready = []
    for arrival in batch:
        try:
            _write_files(services, arrival)
            ready.append(arrival)
        except (Failure, OSError) as error:
            plan.others.add(arrival.sandbox.name, ImportNote("failed", describe_error(error)))
    refused = services.store.imports.commit(
        [(each.sandbox, list_claims(each.sandbox, channels.load_manifests())) for each in ready]
    )
    for arrival in ready:
        if arrival.sandbox.id in refused:
            plan.others.add(arrival.sandbox.name, ImportNote("failed", "Its name was taken meanwhile. Import again."))
        else:
            plan.imports.append(arrival)


def _write_files(services: Services, planned: PlannedImport) -> None:
    sandbox, candidate = planned.sandbox, planned.candidate
    for secret in planned.secrets.values():
        services.store.secrets.put(sandbox.id, secret)
    if candidate.overrides:
        make_private_dir(services.folder(sandbox))
        write_private(prepare.get_overrides_path(services, sandbox), candidate.overrides.encode())
    if candidate.pack_home:
        record_engine(services, sandbox)
        with tempfile.TemporaryFile(dir=services.store.home) as stream:
            remarks = candidate.pack_home(stream)
            stream.seek(0)
            services.engine(sandbox).import_state(sandbox.instance, (), stream)
        for remark in remarks:
            planned.report.add(sandbox.name, remark)


def record_engine(services: Services, sandbox: Sandbox) -> None:
    """A receipt does not say which engine has the files of a sandbox that has no entry."""
    if sandbox.has_image:
        services.store.restores.mark_pending(sandbox.id, sandbox.engine_target)


def remove_uncommitted(services: Services) -> None:
    """Delete the files, and then the receipts, of sandboxes that never landed or were taken back."""
    gone = [key for key, receipt in services.store.imports.read_records().items() if not receipt.committed]
    for sandbox_id in gone:
        _remove_files(services, sandbox_id)
    engine_move.sweep_pending(services)
    services.store.imports.delete_records(gone)


def _remove_files(services: Services, sandbox_id: str) -> None:
    engines.get(engines.DEFAULT, services.store.home).destroy(get_instance_name(sandbox_id))
    services.store.secrets.sweep(sandbox_id, set())
    remove_tree(services.store.folder(sandbox_id))
