"""Runs every check. Whatever waits is begun first, and the verdicts are drawn while the answers come in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

from portside import channels
from portside.doctor.checks import belongings, channel, conflicts, host, model, notices, sandbox, store
from portside.doctor.checks.engine import Engines
from portside.doctor.checks.patient import Patient
from portside.doctor.crew import Crew
from portside.doctor.findings import Finding, by_sandbox, guarded
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox, normalise_name
from portside.store import Checkup
from portside.supervisor.site import Site

# With one of these, that the agent is down is no further finding.
_FATAL = ("sandbox.unknown-agent", "agent.not-installed", "agent.image-missing", "proxy.key-missing", "model.missing")


def examine(context: Context, name: str | None, *, offline: bool) -> list[Finding]:
    """The findings of the host, then those between sandboxes, then each sandbox's own."""
    name = None if name is None else normalise_name(name)
    checkup = Checkup(context.site.store.home)
    context = replace(context, site=Site(checkup))
    everyone, fault = checkup.survey()
    chosen = [each for each in everyone if name in (None, each.name)]
    if name and not chosen and not fault:
        chosen = [checkup.get(name)]
    with Crew() as crew:
        asked = Engines(checkup, chosen, name, crew)
        patients = [Patient(context, checkup, each, crew, offline=offline) for each in chosen]
        # Engines and agents are at work meanwhile.
        if chosen and not offline:
            _load_clients(chosen)
        # A crew of their own, so that the loading takes nothing from their time.
        with Crew() as callers:
            visits = [_Visit(patient, callers) for patient in patients]
        stored = guarded("the store", partial(store.check_store, checkup, fault, len(everyone)))
        legacy = guarded("older installs", partial(host.check_legacy, context, store_is_sound=fault is None))
        between = guarded("conflicts", partial(_conflicts, everyone, name))
        # An engine that runs images has memory of its own.
        here = {each.sandbox.agent for each in patients if each.resident is None}
        found = guarded("the host", partial(host.check_host, context, here))
        found += guarded("the engines", asked.check)
        strays = guarded("the engines' instances", asked.check_instances)
        found += [*(each for each in strays if not each.sandboxes), *stored, *legacy, *between]
        if fault and not chosen:
            found.append(Finding("sandbox.unchecked", "unchecked", "Without the store, no sandbox can be checked."))
        clashes, duplicates = by_sandbox(each for each in between if each.severity == "error"), by_sandbox(strays)
        with checkup.kept_open():
            for visit in visits:
                entry = visit.patient.sandbox
                own = visit.findings(clashes[entry.name], no_engine=asked.fails(entry)) + duplicates[entry.name]
                # A sandbox's repairs go through the store.
                found += [replace(finding, fix=None) for finding in own] if fault else own
    return found


def _load_clients(sandboxes: list[Sandbox]) -> None:
    """Before any call, since threads that import one package at once can see it half made."""
    import_module("aiohttp")
    for channel_id in {each.id for entry in sandboxes for each in entry.plan.active} & channels.manifests().keys():
        channels.behaviour(channel_id)


def _conflicts(everyone: list[Sandbox], name: str | None) -> Iterator[Finding]:
    found = [each for each in conflicts.check_conflicts(everyone) if name is None or name in each.sandboxes]
    if len(everyone) > 1:
        yield from found or [Finding("conflict.ok", "ok", "No bot or port is shared between sandboxes.")]


class _Visit:
    def __init__(self, patient: Patient, crew: Crew) -> None:
        self.patient = patient
        active = [] if patient.offline else patient.sandbox.plan.active
        self._proofs = {each.id: crew.begin(partial(channel.ask_provider, patient, each)) for each in active}
        self._listing = None if patient.offline else crew.begin(partial(model.ask_provider, patient))

    def findings(self, clashes: list[Finding], *, no_engine: bool) -> list[Finding]:
        patient, name = self.patient, self.patient.name
        needs = guarded("its agent", partial(sandbox.check_agent, patient), name)
        needs += guarded("its proxy", partial(sandbox.check_proxy, patient), name)
        needs += guarded("its model", partial(model.check_model, patient, self._listing), name)
        cannot_run = no_engine or any(finding.id in _FATAL for finding in needs)
        found = guarded("its state", partial(sandbox.check_state, patient, cannot_run=cannot_run), name)
        found += guarded("its engine", partial(sandbox.check_resident, patient), name)
        found += guarded("its notices", partial(notices.check_notices, patient), name)
        found += guarded("its overrides", partial(sandbox.check_overrides, patient), name)
        found += guarded("its overrides", partial(belongings.check_exposed, patient), name)
        found += guarded("its shares", partial(belongings.check_shares, patient), name) + needs
        found += guarded("its tool keys", partial(belongings.check_tool_keys, patient), name)
        for each in patient.sandbox.plan.channels:
            manifest = channels.manifests().get(each.id)
            listens = bool(manifest and manifest.webhook_path)
            ids = {clash.id for clash in clashes if clash.channel == each.id or (clash.channel is None and listens)}
            check = partial(channel.check_channel, patient, each, self._proofs.get(each.id), ids)
            found += guarded(each.id, check, name, each.id)
        if not patient.sandbox.plan.channels and patient.record.phase != "unfinished":
            remedy = f"Add one with `portside channels add {name} CHANNEL`."
            found.append(Finding("channel.none", "unchecked", "It has no channel.", remedy, (name,)))
        return found
