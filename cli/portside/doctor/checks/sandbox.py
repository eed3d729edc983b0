"""Checks that a sandbox has what it needs to run, and that it is running."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside import agents
from portside.agents.cache import AgentCache
from portside.doctor.checks import managed_engine
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix, report_failure
from portside.doctor.pool import TaskSkipped, TaskTimeout
from portside.egress.authority import is_ca_current
from portside.errors import UsageError, to_sentence
from portside.flows.core.context import Context
from portside.flows.core.wait import wait_for_channels
from portside.flows.deploy import agent_settings
from portside.launch import channel_values
from portside.plan.types import hash_text
from portside.supervisor import protocol
from portside.supervisor.client.observe import describe_outdated


def check_agent(target: CheckContext) -> Iterator[Finding]:
    sandbox, agent = target.sandbox, agents.find(target.sandbox.agent)
    if agent is None:
        remedy = f"Install the package that adds it, or run `portside destroy {sandbox.name}`."
        yield Finding("sandbox.unknown-agent", "error", f"Portside cannot run the agent {sandbox.agent}.", remedy)
        return

    def install(context: Context) -> str:
        from portside.flows.deploy import prepare

        prepare.install(context, sandbox)
        return f"{label} is installed for {sandbox.name}."

    version = agent_settings.get_version(sandbox)
    label = f"{agent.name} {version}"
    if target.uses_images or sandbox.has_image:
        yield managed_engine.check_image(target, label)
        return
    cache = Path(target.status.cache) if target.status and target.status.cache else target.services.cache
    needed = [channel.id for channel in channel_values.list_supported(sandbox)]
    if agent.is_installed(AgentCache(cache), version, needed):
        yield Finding("agent.ok", "ok", f"{label} is installed.")
    elif target.is_built:
        remedy = f"`portside doctor {sandbox.name} --fix` installs what is missing."
        fix = None if target.offline else Fix(install)
        message = f"{label}, or one of its plugins, is missing from the cache."
        yield Finding("agent.not-installed", "error", message, remedy, fix=fix, detail=f"The cache is {cache}")
    else:
        yield Finding("agent.unchecked", "unchecked", f"{label} will be installed at the first start.")


def check_overrides(target: CheckContext) -> Iterator[Finding]:
    if agents.find(target.sandbox.agent) is None:
        return
    try:
        text = agent_settings.read_overrides(target.services, target.sandbox)
    except UsageError as failure:
        remedy = f"Correct it with `portside config edit {target.name}`. Until then, `start` and `rebuild` refuse it."
        yield report_failure("sandbox.overrides-unreadable", failure, remedy, "warning")
        return
    applied = target.record.overrides_hash if target.has_secret(target.record.overrides_hash) else ""
    if target.is_built and (hash_text(text) if text else "") != applied:
        message = "The overrides have changed since they were last applied."
        remedy = f"Run `portside rebuild {target.name}`."
        detail = f"They are in {agent_settings.get_overrides_path(target.services, target.sandbox)}"
        yield Finding("sandbox.overrides-not-applied", "warning", message, remedy, detail=detail)


def check_proxy(target: CheckContext) -> Iterator[Finding]:
    name, saved, found = target.name, target.record.host_env, []
    if target.is_built and not target.has_secret(target.record.ca_hash):
        message = "The key of the sandbox's own CA is gone, so its proxy cannot start."
        found.append(Finding("proxy.key-missing", "error", message, f"`portside rebuild {name}` makes a new one."))
    elif target.record.running and not _has_valid_ca(target):
        message = "The sandbox's own CA is not valid at today's date, so the agent trusts no connection."
        remedy = f"Check this machine's clock, then run `portside start {name}`, which renews the CA."
        found.append(Finding("proxy.ca-out-of-date", "error", message, remedy))
    if target.proxy_missing:
        remedy = f"Set HTTPS_PROXY, then run `portside start {name}`."
        found.append(Finding("proxy.address-missing", "error", "The company proxy's address is gone.", remedy))
    if target.ca_missing:
        remedy = f"Put it back, or set SSL_CERT_FILE and run `portside start {name}`."
        message = "No certificate can be read from the company CA's file."
        found.append(Finding("proxy.ca-missing", "error", message, remedy, detail=f"The file is {saved.ca_file}"))
    if not found and (down := managed_engine.check_proxy_up(target, _build_start_fix(target))):
        found.append(down)
    route = f"The sandbox connects {'through its saved company proxy' if saved.proxy_hash else 'directly'}."
    if target.uses_shell_proxy:
        route = "The sandbox has no saved company proxy, so it uses this shell's settings."
    yield from found or [Finding("proxy.ok", "ok", route)]


def _has_valid_ca(target: CheckContext) -> bool:
    """Return False only for a CA that is out of date. An unreadable CA has its own finding."""
    with suppress(OSError, ValueError):
        if authority := target.services.get_private_text(target.sandbox, target.record.ca_hash):
            return is_ca_current(authority)
    return True


def check_managed(target: CheckContext) -> Iterator[Finding]:
    return managed_engine.check_running(target, _build_start_fix(target))


def check_state(target: CheckContext, *, cannot_run: bool) -> Iterator[Finding]:
    """Check the sandbox's state. `cannot_run` means that another finding explains why the agent is down."""
    sandbox, name = target.sandbox, target.name
    if target.sandbox.is_onboarding:
        remedy = f"Continue with `portside onboard {name} --resume`."
        yield Finding("sandbox.unfinished", "error", "Onboarding is unfinished.", remedy)
    elif sandbox.is_changing and target.store.is_changing(name):
        yield Finding("sandbox.unchecked", "unchecked", "Another command is changing the sandbox.", "Let that finish.")
    elif sandbox.is_changing:
        message = f"A {sandbox.job.kind if sandbox.job else 'change'} was cut off."
        remedy = f"`portside doctor {name} --fix` finishes or undoes it."
        yield Finding("sandbox.cut-off", "error", message, remedy, fix=_build_start_fix(target))
    elif not target.is_built:
        remedy = f"`portside start {name}` builds and starts it."
        yield Finding("sandbox.unbuilt", "unchecked", "The sandbox is not built yet.", remedy)
    else:
        try:
            finding = _check_running(target, target.get_status())
        except (TaskSkipped, TaskTimeout):
            finding = Finding("sandbox.unchecked", "unchecked", "No time was left to get the status.", "Try again.")
        if cannot_run and finding.severity == "error":
            finding = Finding("sandbox.unchecked", "unchecked", "The agent is down: see the other findings.")
        yield finding
        if target.status and target.status.is_outdated:
            remedy = f"Run `portside restart {name}`."
            summary = describe_outdated(target.name, target.status)
            yield Finding("sandbox.supervisor-outdated", "warning", summary, remedy, fix=_build_start_fix(target))


def _check_running(target: CheckContext, status: protocol.SupervisorStatus | None) -> Finding:
    name, logs = target.name, f"`portside logs {target.name}` may say why."
    fix = _build_start_fix(target)
    if status and status.agent == "unknown":
        message = f"Cannot get the status of {name}: {target.sandbox.engine} is unreachable."
        return Finding("sandbox.unknown", "unchecked", message, "See the engine's finding.")
    if status is None and not target.record.running:
        remedy = f"`portside start {name}` starts it."
        return Finding("sandbox.stopped", "unchecked", "The sandbox is stopped, so nobody is answered.", remedy)
    if status is None:
        remedy = f"`portside start {name}` starts it, and `portside autostart {name} on` does so after a reboot."
        gone = f"{target.sandbox.engine} does not run it" if target.uses_images else "its supervisor is gone"
        message = f"The sandbox should be running, but {gone}."
        return Finding("sandbox.supervisor-gone", "error", message, remedy, fix=fix)
    # The reason may quote the engine or the agent.
    reason = to_sentence(status.reason)
    if status.is_stopped_by_limit:
        return Finding("sandbox.unchecked", "unchecked", "The agent is down: see the other findings.")
    if status.agent == "failed":
        remedy = f"{logs} `portside start {name}` tries again."
        return Finding("sandbox.failed", "error", "The agent is down.", remedy, fix=fix, detail=reason)
    if status.agent == "restarting":
        return Finding("sandbox.crashed", "error", "The agent is being restarted.", logs, detail=reason)
    if status.agent != "running":
        return Finding("sandbox.unchecked", "unchecked", "The agent is still starting.", "Try again in a moment.")
    try:
        answers = target.get_health() is not None
    except TaskTimeout:
        answers = False
    if answers:
        return Finding("sandbox.ok", "ok", "The sandbox is running, and its agent answers.")
    if status.responsive is not None:
        remedy = f"It is restarted if that lasts. `portside restart {name}` does so now."
        return Finding("sandbox.not-answering", "error", "The agent has stopped answering.", remedy)
    if status.crashes:
        return Finding("sandbox.crashed", "error", "The agent was restarted, and is not up yet.", logs, detail=reason)
    remedy = f"If it has only just started, wait a moment. Otherwise {logs}"
    return Finding("sandbox.not-answering", "error", "The agent runs, but does not answer.", remedy)


def _build_start_fix(target: CheckContext) -> Fix | None:
    def start(context: Context) -> str:
        from portside.flows.deploy import lifecycle

        sandbox = lifecycle.start(context, target.name, unless_stopped=True)
        if not sandbox.record.running:
            return f"{sandbox.name} is repaired, and stays stopped."
        # The next round of checks reports any channel that did not connect.
        wait_for_channels(context, sandbox, channel_values.read_live_channels(context.services, sandbox), 0)
        return f"{sandbox.name} is running again."

    # Starting an agent calls its providers, which --offline forbids.
    return None if target.offline else Fix(start, starts_agent=True)
