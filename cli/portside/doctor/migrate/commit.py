"""Carries out a survey: receipts first, then each sandbox's files, then its entry. It is safe to kill and rerun."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from portside import channels, engines
from portside.doctor.importers.base import Remark
from portside.doctor.migrate.arrival import Arrival, digest_of
from portside.doctor.migrate.sources import reason
from portside.doctor.migrate.survey import Survey
from portside.errors import Failure
from portside.files import private_folder, remove_tree, write_private
from portside.flows import moving, placing, runtime
from portside.flows.context import Context
from portside.plan.conflicts import claims_of
from portside.plan.sandbox import Berth, Sandbox, instance_of
from portside.plan.types import hash_of
from portside.store import Receipt
from portside.supervisor.site import Site

_BATCH = 500
_PATIENCE = 900


@contextmanager
def import_lock(site: Site) -> Iterator[None]:
    with site.store.imports.lock(_PATIENCE) as held:
        if not held:
            raise Failure("Another import is still under way.", "Let it finish, or end it, then try again.")
        yield


def commit(context: Context, survey: Survey, engine_id: str | None = None) -> None:
    """An arrival that fails moves to the rest of the survey. The caller holds the lock."""
    site, imports = context.site, context.site.store.imports
    cut_off = [receipt for receipt in survey.receipts.values() if not receipt.landed]
    moving.sweep_announced(site)
    for receipt in cut_off:
        _remove_files(site, receipt.sandbox_id)
    # One that was cut off is continued, so that an undo takes back all of it.
    run = max((receipt.run for receipt in survey.receipts.values()), default=0) + (not cut_off)
    imports.announce([_receipt(arrival, run) for arrival in survey.arrivals])
    waiting, survey.arrivals = _placed(context, survey, engine_id), []
    with context.prompter.working("Importing") as detail:
        for start in range(0, len(waiting), _BATCH):
            detail(f"{start} of {len(waiting)}" if start else "")
            _commit_batch(site, survey, waiting[start : start + _BATCH])
    sweep(site)


def _placed(context: Context, survey: Survey, engine_id: str | None) -> list[Arrival]:
    """Only one that brings files needs a working engine today. The others are placed at their first build."""
    berth: Berth | None = None
    placed = []
    for arrival in survey.arrivals:
        sandbox = arrival.sandbox.at(Berth(engine_id)).with_record(footing="chosen") if engine_id else arrival.sandbox
        try:
            if arrival.candidate.pack_home:
                sandbox = moving.with_holder(context, sandbox.at(berth or placing.chosen(context, engine_id)))
                berth = sandbox.berth
            placed.append(replace(arrival, sandbox=sandbox))
        except (Failure, OSError) as error:
            survey.rest.add(sandbox.name, Remark("failed", reason(error)))
    return placed


def _receipt(arrival: Arrival, run: int) -> Receipt:
    candidate = arrival.candidate
    return Receipt(arrival.sandbox.id, run, arrival.sandbox.name, digest_of(candidate), hash_of(candidate.overrides))


def _commit_batch(site: Site, survey: Survey, batch: list[Arrival]) -> None:
    ready = []
    for arrival in batch:
        try:
            _write_files(site, arrival)
            ready.append(arrival)
        except (Failure, OSError) as error:
            survey.rest.add(arrival.sandbox.name, Remark("failed", reason(error)))
    refused = site.store.imports.land([(each.sandbox, claims_of(each.sandbox, channels.manifests())) for each in ready])
    for arrival in ready:
        if arrival.sandbox.id in refused:
            survey.rest.add(arrival.sandbox.name, Remark("failed", "Its name was taken meanwhile. Import again."))
        else:
            survey.arrivals.append(arrival)


def _write_files(site: Site, arrival: Arrival) -> None:
    sandbox, candidate = arrival.sandbox, arrival.candidate
    for secret in arrival.secrets.values():
        site.store.secrets.put(sandbox.id, secret)
    if candidate.overrides:
        private_folder(site.folder(sandbox))
        write_private(runtime.overrides_path(site, sandbox), candidate.overrides.encode())
    if candidate.pack_home:
        note_engine(site, sandbox)
        with tempfile.TemporaryFile(dir=site.store.home) as stream:
            remarks = candidate.pack_home(stream)
            stream.seek(0)
            site.engine(sandbox).import_state(sandbox.instance, (), stream)
        for remark in remarks:
            arrival.report.add(sandbox.name, remark)


def note_engine(site: Site, sandbox: Sandbox) -> None:
    """A receipt does not say which engine has the files of a sandbox that has no entry."""
    if sandbox.record.placement.image:
        site.store.restores.announce(sandbox.id, sandbox.berth)


def sweep(site: Site) -> None:
    """Delete the files, and then the receipts, of sandboxes that never landed or were taken back."""
    gone = [key for key, receipt in site.store.imports.receipts().items() if not receipt.landed]
    for sandbox_id in gone:
        _remove_files(site, sandbox_id)
    moving.sweep_announced(site)
    site.store.imports.forget(gone)


def _remove_files(site: Site, sandbox_id: str) -> None:
    engines.get(engines.DEFAULT, site.store.home).destroy(instance_of(sandbox_id))
    site.store.secrets.sweep(sandbox_id, set())
    remove_tree(site.store.folder(sandbox_id))
