"""Whether a sandbox has what it needs to run, and whether it does."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside import agents
from portside.agents.cache import AgentCache
from portside.doctor.checks import managed_engine
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix
from portside.doctor.pool import TaskSkipped, TaskTimeout
from portside.egress.authority import is_ca_current
from portside.errors import UsageError
from portside.flows.core.context import Context
from portside.flows.core.wait import wait_for_channels
from portside.flows.deploy import lifecycle, prepare
from portside.launch import channel_setup
from portside.plan.types import hash_text
from portside.supervisor import protocol
from portside.supervisor.client.observe import OUTDATED


def check_agent(target: CheckContext) -> Iterator[Finding]:
    sandbox, agent = target.sandbox, agents.find(target.sandbox.agent)
    if agent is None:
        remedy = f"Install the package that adds it, or run `portside destroy {sandbox.name}`."
        yield Finding("sandbox.unknown-agent", "error", f"Portside cannot run the agent {sandbox.agent}.", remedy)
        return

    def install(context: Context) -> str:
        prepare.install(context, sandbox)
        return f"{label} is installed for {sandbox.name}."

    version = prepare.get_version(sandbox)
    label = f"{agent.name} {version}"
    if target.uses_images or sandbox.has_image:
        yield managed_engine.check_image(target, label)
        return
    cache = Path(target.status.cache) if target.status and target.status.cache else target.services.cache
    needed = [channel.id for channel in channel_setup.list_supported(sandbox)]
    if agent.is_installed(AgentCache(cache), version, needed):
        yield Finding("agent.ok", "ok", f"{label} is installed.")
    elif target.is_built:
        remedy = f"`portside doctor {sandbox.name} --fix` installs what is missing."
        fix = None if target.offline else Fix(install)
        message = f"{label}, or a plugin of it, is missing from {cache}."
        yield Finding("agent.not-installed", "error", message, remedy, fix=fix)
    else:
        yield Finding("agent.unchecked", "unchecked", f"{label} will be installed at the first start.")


def check_overrides(target: CheckContext) -> Iterator[Finding]:
    if agents.find(target.sandbox.agent) is None:
        return
    try:
        text = prepare.read_overrides(target.services, target.sandbox)
    except UsageError as failure:
        remedy = f"Correct it with `portside config edit {target.name}`. Until then, `start` and `rebuild` refuse it."
        yield Finding("sandbox.overrides-unreadable", "warning", failure.message, remedy)
        return
    applied = target.record.overrides_hash if target.has_secret(target.record.overrides_hash) else ""
    if target.is_built and (hash_text(text) if text else "") != applied:
        yield Finding(
            "sandbox.overrides-not-applied",
            "warning",
            f"{prepare.get_overrides_path(target.services, target.sandbox)} has changed since it was last applied.",
            f"Run `portside rebuild {target.name}`.",
        )


def check_proxy(target: CheckContext) -> Iterator[Finding]:
    name, kept, found = target.name, target.record.host_env, []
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
        found.append(Finding("proxy.ca-missing", "error", f"No certificate can be read from {kept.ca_file}", remedy))
    if not found and (down := managed_engine.check_proxy_up(target, _build_start_fix(target))):
        found.append(down)
    way = "It goes out through the company proxy that it remembers." if kept.proxy_hash else "It goes out directly."
    if target.uses_shell_proxy:
        way = "It remembers no company proxy, so it takes this shell's."
    yield from found or [Finding("proxy.ok", "ok", way)]


def _has_valid_ca(target: CheckContext) -> bool:
    """A CA that cannot be read has a finding of its own."""
    with suppress(OSError, ValueError):
        if authority := target.services.get_secret(target.sandbox, target.record.ca_hash):
            return is_ca_current(authority)
    return True


def check_managed(target: CheckContext) -> Iterator[Finding]:
    return managed_engine.check_running(target, _build_start_fix(target))


def check_state(target: CheckContext, *, cannot_run: bool) -> Iterator[Finding]:
    """`cannot_run`: another finding already says why the agent would be down."""
    sandbox, name = target.sandbox, target.name
    if target.sandbox.is_onboarding:
        remedy = f"Continue with `portside onboard {name} --resume`."
        yield Finding("sandbox.unfinished", "error", "Its onboarding is unfinished.", remedy)
    elif sandbox.is_changing and target.store.is_changing(name):
        yield Finding("sandbox.unchecked", "unchecked", "Another command is changing it.", "Let that finish.")
    elif sandbox.is_changing:
        message = f"A {sandbox.job.kind if sandbox.job else 'change'} was cut off."
        remedy = f"`portside doctor {name} --fix` finishes or undoes it."
        yield Finding("sandbox.cut-off", "error", message, remedy, fix=_build_start_fix(target))
    elif not target.is_built:
        remedy = f"`portside start {name}` builds and starts it."
        yield Finding("sandbox.unbuilt", "unchecked", "It is not built yet, so nobody is answered.", remedy)
    else:
        try:
            finding = _check_running(target, target.get_status())
        except (TaskSkipped, TaskTimeout):
            finding = Finding("sandbox.unchecked", "unchecked", "There was no time left to ask it.", "Try again.")
        if cannot_run and finding.severity == "error":
            finding = Finding("sandbox.unchecked", "unchecked", "Its agent is down: see the other findings.")
        yield finding
        if target.status and target.status.is_outdated:
            remedy = f"Run `portside restart {name}`."
            yield Finding("sandbox.supervisor-outdated", "warning", OUTDATED, remedy, fix=_build_start_fix(target))


def _check_running(target: CheckContext, status: protocol.SupervisorStatus | None) -> Finding:
    name, logs = target.name, f"`portside logs {target.name}` may say why."
    if status and status.agent == "unknown":
        message = f"{target.sandbox.engine} cannot be asked, so it is not known whether it runs."
        return Finding("sandbox.unknown", "unchecked", message, "See what is said of its engine.")
    if status is None and not target.record.running:
        remedy = f"`portside start {name}` starts it."
        return Finding("sandbox.stopped", "unchecked", "It is stopped, so nobody is answered.", remedy)
    if status is None:
        remedy = f"`portside start {name}` starts it, and `portside autostart {name} on` does so after a reboot."
        gone = f"{target.sandbox.engine} does not run it" if target.uses_images else "its supervisor is gone"
        message = f"It was not stopped, but {gone}."
        return Finding("sandbox.supervisor-gone", "error", message, remedy, fix=_build_start_fix(target))
    reason = f"{status.reason[:1].upper()}{status.reason[1:].rstrip('.')}."
    if status.agent == "failed":
        remedy = f"{logs} `portside start {name}` tries again."
        return Finding("sandbox.failed", "error", reason, remedy, fix=_build_start_fix(target))
    if status.agent == "restarting":
        return Finding("sandbox.crashed", "error", f"{reason} It is being restarted.", logs)
    if status.agent != "running":
        return Finding("sandbox.unchecked", "unchecked", "Its agent is only now starting.", "Try again in a moment.")
    try:
        answers = target.get_health() is not None
    except TaskTimeout:
        answers = False
    if answers:
        return Finding("sandbox.ok", "ok", "It is running, and its agent answers.")
    if status.responsive is not None:
        remedy = f"It is restarted if that lasts. `portside restart {name}` does so now."
        return Finding("sandbox.not-answering", "error", "Its agent has stopped answering.", remedy)
    if status.crashes:
        return Finding("sandbox.crashed", "error", f"{reason} It was restarted, and is not up yet.", logs)
    remedy = f"If it has only just started, wait a moment. Otherwise {logs}"
    return Finding("sandbox.not-answering", "error", "Its agent runs, but does not answer.", remedy)


def _build_start_fix(target: CheckContext) -> Fix | None:
    def revive(context: Context) -> str:
        sandbox = lifecycle.start(context, target.name, unless_stopped=True)
        if not sandbox.record.running:
            return f"{sandbox.name} is whole again, and stopped as it was."
        # The check that follows names whatever stays silent.
        wait_for_channels(context, sandbox, channel_setup.read_live_channels(context.services, sandbox), 0)
        return f"{sandbox.name} is running again."

    # An agent that starts calls its providers.
    return None if target.offline else Fix(revive, starts_agent=True)
