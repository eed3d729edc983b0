"""Runs every check. Slow calls start first, and the findings are made as their answers arrive."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from portside import channels
from portside.doctor.checks import (
    browser,
    budget,
    channel,
    conflicts,
    host,
    limits,
    model,
    notices,
    packages,
    sandbox,
    shares,
    store,
    tool_keys,
)
from portside.doctor.checks.context import CheckContext
from portside.doctor.checks.engine import EngineChecks
from portside.doctor.checks.mcp import check_mcp_servers, start_mcp_probes
from portside.doctor.findings import Finding, group_by_sandbox, run_check
from portside.doctor.pool import DeadlinePool, PoolTask
from portside.domain.network_rules import list_private_hosts
from portside.domain.sandbox import Sandbox, normalise_name
from portside.flows.core.context import Context
from portside.services import Services
from portside.spec import CommandResult
from portside.store import StoreInspector

# Each of these explains why the agent is down, so that is not reported as a second error.
_FATAL_IDS = (
    "sandbox.unknown-agent",
    "agent.not-installed",
    "agent.image-missing",
    "proxy.key-missing",
    "model.missing",
)


def run_checks(context: Context, name: str | None, *, offline: bool) -> list[Finding]:
    """Return the findings of the host, then those between sandboxes, then each sandbox's own."""
    name = None if name is None else normalise_name(name)
    inspector = StoreInspector(context.services.store.home)
    context = replace(context, services=Services(inspector))
    sandboxes, fault = inspector.scan()
    chosen = [each for each in sandboxes if name in (None, each.name)]
    if name and not chosen and not fault:
        chosen = [inspector.get(name)]
    with DeadlinePool() as pool:
        engines = EngineChecks(inspector, chosen, name, pool)
        targets = [CheckContext(context, inspector, each, pool, offline=offline) for each in chosen]
        skills = [packages.query_skills(target, pool) for target in targets]
        # The calls to engines and agents run during these imports.
        if chosen and not offline:
            channels.preload_adapters(each.id for entry in chosen for each in entry.plan.active)
        # Provider calls get their own pool, so that the imports do not count against their deadline.
        with DeadlinePool() as call_pool:
            suites = [_SandboxChecks(target, call_pool, query) for target, query in zip(targets, skills, strict=True)]
        store_findings = run_check("the store", partial(store.check_store, inspector, fault, len(sandboxes)))
        legacy = run_check("older installs", partial(host.check_legacy, context, store_ok=fault is None))
        between = run_check("conflicts", partial(_check_conflicts, sandboxes, name))
        # An engine that runs images has memory of its own.
        local_agents = {each.sandbox.agent for each in targets if not each.uses_images}
        found = run_check("the host", partial(host.check_host, context, local_agents))
        found += run_check("the engines", engines.check)
        strays = run_check("the engines' instances", engines.check_instances)
        found += [*(each for each in strays if not each.sandboxes), *store_findings, *legacy, *between]
        if fault and not chosen:
            found.append(Finding("sandbox.unchecked", "unchecked", "Without the store, no sandbox can be checked."))
        clashes = group_by_sandbox(each for each in between if each.severity == "error")
        duplicates = group_by_sandbox(strays)
        with inspector.keep_open():
            for suite in suites:
                entry = suite.target.sandbox
                own = suite.run(clashes[entry.name], no_engine=engines.is_broken_for(entry)) + duplicates[entry.name]
                # A sandbox's repairs go through the store.
                found += [replace(finding, fix=None) for finding in own] if fault else own
    return found


def _check_conflicts(sandboxes: list[Sandbox], name: str | None) -> Iterator[Finding]:
    found = [each for each in conflicts.check_conflicts(sandboxes) if name is None or name in each.sandboxes]
    if len(sandboxes) > 1:
        yield from found or [Finding("conflict.ok", "ok", "No bot or port is shared between sandboxes.")]


def _check_network(target: CheckContext) -> Iterator[Finding]:
    if target.record.allowed_hosts or list_private_hosts(target.record):
        from portside.doctor.checks.network import check_network

        yield from check_network(target)


class _SandboxChecks:
    def __init__(self, target: CheckContext, pool: DeadlinePool, skills: PoolTask[CommandResult | None] | None) -> None:
        self.target = target
        active = [] if target.offline else target.sandbox.plan.active
        self._calls = {each.id: pool.submit(partial(channel.verify_credentials, target, each)) for each in active}
        choices = () if target.offline else target.record.models
        self._listings = {each: pool.submit(partial(model.query_provider, target, each)) for each in choices}
        self._browser = pool.submit(partial(browser.start_chromium, target)) if target.record.browser else None
        self._skills = skills
        self._mcp_probes = start_mcp_probes(target)

    def run(self, clashes: list[Finding], *, no_engine: bool) -> list[Finding]:
        target, name = self.target, self.target.name
        basics = run_check("its agent", partial(sandbox.check_agent, target), name)
        basics += run_check("its proxy", partial(sandbox.check_proxy, target), name)
        basics += run_check("its model", partial(model.check_models, target, self._listings), name)
        cannot_run = no_engine or any(finding.id in _FATAL_IDS for finding in basics)
        found = run_check("its state", partial(sandbox.check_state, target, cannot_run=cannot_run), name)
        found += run_check("its engine", partial(sandbox.check_managed, target), name)
        found += run_check("its budget", partial(budget.check_budget, target), name)
        found += run_check("its limits", partial(limits.check_limits, target), name)
        found += run_check("its notices", partial(notices.check_notices, target), name)
        found += run_check("its overrides", partial(sandbox.check_overrides, target), name)
        found += run_check("its overrides", partial(tool_keys.check_override_tokens, target), name)
        found += run_check("its shares", partial(shares.check_shares, target), name) + basics
        found += run_check("its browser", partial(browser.check_browser, target, self._browser), name)
        found += run_check("its network", partial(_check_network, target), name)
        found += run_check("its tool keys", partial(tool_keys.check_tool_keys, target), name)
        found += run_check("its packages", partial(packages.check_packages, target), name)
        found += run_check("its skills", partial(packages.check_skills, target, self._skills), name)
        found += run_check("its MCP servers", partial(check_mcp_servers, target, self._mcp_probes), name)
        for each in target.sandbox.plan.channels:
            manifest = channels.load_manifests().get(each.id)
            listens = bool(manifest and manifest.webhook_path)
            ids = {clash.id for clash in clashes if clash.channel == each.id or (clash.channel is None and listens)}
            check = partial(channel.check_channel, target, each, self._calls.get(each.id), ids)
            found += run_check(each.id, check, name, each.id)
        if not target.sandbox.plan.channels and not target.sandbox.is_onboarding:
            message = f"It has no channel, so you talk to it with `portside chat {name}`."
            found.append(Finding("channel.none", "ok", message, "", (name,)))
        return found
