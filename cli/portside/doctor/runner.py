"""Runs every check. Whatever waits is begun first, and the verdicts are drawn while the answers come in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

from portside import channels
from portside.doctor.checks import channel, conflicts, host, model, notices, sandbox, shares, store, tool_keys
from portside.doctor.checks.context import CheckContext
from portside.doctor.checks.engine import EngineChecks
from portside.doctor.findings import Finding, group_by_sandbox, run_check
from portside.doctor.pool import DeadlinePool
from portside.domain.sandbox import Sandbox, normalise_name
from portside.flows.core.context import Context
from portside.services import Services
from portside.store import StoreInspector

# With one of these, that the agent is down is no further finding.
_FATAL_IDS = (
    "sandbox.unknown-agent",
    "agent.not-installed",
    "agent.image-missing",
    "proxy.key-missing",
    "model.missing",
)


def run_checks(context: Context, name: str | None, *, offline: bool) -> list[Finding]:
    """The findings of the host, then those between sandboxes, then each sandbox's own."""
    name = None if name is None else normalise_name(name)
    checkup = StoreInspector(context.services.store.home)
    context = replace(context, services=Services(checkup))
    everyone, fault = checkup.scan()
    chosen = [each for each in everyone if name in (None, each.name)]
    if name and not chosen and not fault:
        chosen = [checkup.get(name)]
    with DeadlinePool() as crew:
        asked = EngineChecks(checkup, chosen, name, crew)
        patients = [CheckContext(context, checkup, each, crew, offline=offline) for each in chosen]
        # Engines and agents are at work meanwhile.
        if chosen and not offline:
            _preload_clients(chosen)
        # A crew of their own, so that the loading takes nothing from their time.
        with DeadlinePool() as callers:
            visits = [_SandboxChecks(patient, callers) for patient in patients]
        stored = run_check("the store", partial(store.check_store, checkup, fault, len(everyone)))
        legacy = run_check("older installs", partial(host.check_legacy, context, store_ok=fault is None))
        between = run_check("conflicts", partial(_check_conflicts, everyone, name))
        # An engine that runs images has memory of its own.
        here = {each.sandbox.agent for each in patients if not each.uses_images}
        found = run_check("the host", partial(host.check_host, context, here))
        found += run_check("the engines", asked.check)
        strays = run_check("the engines' instances", asked.check_instances)
        found += [*(each for each in strays if not each.sandboxes), *stored, *legacy, *between]
        if fault and not chosen:
            found.append(Finding("sandbox.unchecked", "unchecked", "Without the store, no sandbox can be checked."))
        clashes, duplicates = (
            group_by_sandbox(each for each in between if each.severity == "error"),
            group_by_sandbox(strays),
        )
        with checkup.keep_open():
            for visit in visits:
                entry = visit.target.sandbox
                own = visit.run(clashes[entry.name], no_engine=asked.is_broken_for(entry)) + duplicates[entry.name]
                # A sandbox's repairs go through the store.
                found += [replace(finding, fix=None) for finding in own] if fault else own
    return found


def _preload_clients(sandboxes: list[Sandbox]) -> None:
    """Before any call, since threads that import one package at once can see it half made."""
    import_module("aiohttp")
    for channel_id in {each.id for entry in sandboxes for each in entry.plan.active} & channels.load_manifests().keys():
        channels.get_adapter(channel_id)


def _check_conflicts(sandboxes: list[Sandbox], name: str | None) -> Iterator[Finding]:
    found = [each for each in conflicts.check_conflicts(sandboxes) if name is None or name in each.sandboxes]
    if len(sandboxes) > 1:
        yield from found or [Finding("conflict.ok", "ok", "No bot or port is shared between sandboxes.")]


class _SandboxChecks:
    def __init__(self, target: CheckContext, pool: DeadlinePool) -> None:
        self.target = target
        active = [] if target.offline else target.sandbox.plan.active
        self._verifications = {
            each.id: pool.submit(partial(channel.verify_credentials, target, each)) for each in active
        }
        self._listing = None if target.offline else pool.submit(partial(model.query_provider, target))

    def run(self, conflicts_found: list[Finding], *, no_engine: bool) -> list[Finding]:
        patient, name = self.target, self.target.name
        needs = run_check("its agent", partial(sandbox.check_agent, patient), name)
        needs += run_check("its proxy", partial(sandbox.check_proxy, patient), name)
        needs += run_check("its model", partial(model.check_model, patient, self._listing), name)
        cannot_run = no_engine or any(finding.id in _FATAL_IDS for finding in needs)
        found = run_check("its state", partial(sandbox.check_state, patient, cannot_run=cannot_run), name)
        found += run_check("its engine", partial(sandbox.check_managed, patient), name)
        found += run_check("its notices", partial(notices.check_notices, patient), name)
        found += run_check("its overrides", partial(sandbox.check_overrides, patient), name)
        found += run_check("its overrides", partial(tool_keys.check_override_tokens, patient), name)
        found += run_check("its shares", partial(shares.check_shares, patient), name) + needs
        found += run_check("its tool keys", partial(tool_keys.check_tool_keys, patient), name)
        for each in patient.sandbox.plan.channels:
            manifest = channels.load_manifests().get(each.id)
            listens = bool(manifest and manifest.webhook_path)
            ids = {
                clash.id for clash in conflicts_found if clash.channel == each.id or (clash.channel is None and listens)
            }
            check = partial(channel.check_channel, patient, each, self._verifications.get(each.id), ids)
            found += run_check(each.id, check, name, each.id)
        if not patient.sandbox.plan.channels and not patient.sandbox.is_onboarding:
            remedy = f"Add one with `portside channels add {name} CHANNEL`."
            found.append(Finding("channel.none", "unchecked", "It has no channel.", remedy, (name,)))
        return found
