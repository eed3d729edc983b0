"""Starts, restarts, stops, serves and destroys a sandbox, and sets its autostart."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from portside import agents, models
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.errors import EngineUnreachable, Failure, MissingInput
from portside.flows.core import host, shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import acquire, channel_secrets, login, model, pairing
from portside.flows.deploy import agent_settings, engine_choice, first_start, imported_plugins, prepare
from portside.flows.deploy.upgrade import recover, transaction
from portside.launch import channel_values
from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.client import control, observe, systemd


def preflight(change: SandboxTransaction, sandbox: Sandbox, *, strict: bool, will_pair: bool = True) -> Sandbox:
    """Run every check that needs nothing installed or stopped. Only missing secrets are committed."""
    context = change.context
    if (agent := agents.find(sandbox.agent)) is None:
        remedy = f"`portside plan {sandbox.name}` shows its channels, and `portside onboard` makes a sandbox for them."
        raise Failure(f"Portside cannot run {sandbox.agent}, the agent of {sandbox.name}.", remedy)
    if not context.prompter.interactive:
        _require_inputs(context, sandbox, will_pair=will_pair)
    sandbox = engine_choice.assign_engine(context, sandbox)
    host.require_resources(context, agent, context.services.engine(sandbox), agent_settings.get_version(sandbox))
    for channel in sandbox.plan.active:
        if channel not in channel_values.list_supported(sandbox):
            context.prompter.warn(f"{channel.id} is kept in the plan, but this agent cannot run it.")
        elif warning := channel_secrets.describe_no_allowlist(sandbox.name, channel):
            context.prompter.warn(warning)
    sandbox = prepare.prepare_runtime(change, shell_env.capture_env(change, sandbox))
    engine_choice.refuse_loopback(context, sandbox)
    sandbox = login.renew_ended(change, sandbox)
    supplied = bool(acquire.list_missing(context, sandbox, "channel"))
    sandbox = acquire.supply_missing(change, sandbox)
    sandbox = channel_secrets.verify_channels(change, sandbox, strict=strict or supplied)
    return model.preflight(change, sandbox, strict=strict)


def _require_inputs(context: Context, sandbox: Sandbox, *, will_pair: bool) -> None:
    choice = model.apply_flags(context, sandbox.record.model, model.ModelFlags())
    needed = acquire.list_missing_inputs(context, sandbox)
    if not (sandbox.record.model and models.is_chosen(sandbox.record.model)):
        needed += model.list_missing_inputs(context, sandbox, choice)
    # In a built sandbox, an unpaired channel must not keep the others from starting.
    if will_pair and not sandbox.is_built:
        supported = [channel.id for channel in channel_values.list_supported(sandbox)]
        needed += pairing.list_missing_inputs(context, sandbox, supported)
    if needed:
        raise MissingInput(needed)


def _prepare(change: SandboxTransaction, target: Sandbox) -> Sandbox:
    """Install the agent, and return the sandbox with its image. The answers are saved first, in case that fails."""
    context, before = change.context, change.sandbox.record
    if not context.services.engine(target).uses_images:
        target = target.mark_provisioned()
    waiting = target.with_record(agent_version=before.agent_version, overrides_hash=before.overrides_hash)
    change.commit(waiting, exclusive=[channel.id for channel in target.plan.active])
    target = prepare.install(context, target)
    if not change.sandbox.has_agent:
        target = engine_choice.confirm_isolation(context, target).mark_provisioned()
        # A first start that fails leaves a home, and only an image can read or delete that.
        change.commit(change.sandbox.with_record(engine_config=target.record.engine_config).mark_provisioned())
    target = first_start.migrate_settings(change, target)
    if target.record.overrides_hash not in ("", before.overrides_hash):
        prepare.validate(context, target)
    first_start.migrate_state(change, target)
    return imported_plugins.install_pending(change, target)


def bring_up(change: SandboxTransaction, target: Sandbox, *, restart: bool = False) -> list[Failure]:
    """Build and start the sandbox, and return each channel's failure. If the agent fails, restore the old record."""
    context, services = change.context, change.context.services
    target = _prepare(change, target)
    before = change.sandbox.record
    status = observe.get_status(services, change.sandbox)
    was_up = status is not None
    since = 0 if was_up and not restart else time.time()
    change.commit(target.mark_started())
    try:
        control.start(services, change.sandbox)
        change.reload()
        # A failed agent has just been started again, and so has the child of a supervisor that was replaced.
        replaced = status and status.is_outdated and not change.sandbox.outlives_supervisor
        if restart and status and status.agent != "failed" and not replaced:
            with context.prompter.working("Stopping the agent"):
                control.restart(services, change.sandbox)
        live = channel_values.read_live_channels(services, change.sandbox)
        # Onboarding goes on waiting through a provider's outage, since it would end unfinished.
        find_outage = partial(_explain_outage, name=target.name, since=since) if change.sandbox.is_built else None
        failures = wait_for_channels(context, change.sandbox, live, since, find_outage)
    except EngineUnreachable:
        # The sandbox may be running, so the record stays.
        raise
    except Failure:
        # The sandbox stays up without its agent, so that the user can delete files there.
        if (latest := observe.get_state(services, change.sandbox)[1]) and latest.breach and latest.breach.stopped:
            raise Failure(f"{target.name} cannot start.", latest.breach.describe(target.name, time.time())) from None
        record = replace(before, running=before.running and was_up, pending_deletions=())
        change.commit(replace(change.sandbox, record=record))
        if change.sandbox.record.running:
            change.reload()
        else:
            control.stop(services, change.sandbox)
        raise
    return list(pairing.pair_pending(change, live, failures).values())


def _explain_outage(events: list[ProxyEvent], channel_id: str, *, name: str, since: float) -> Failure | None:
    error = observe.find_server_error(events, channel_id, since)
    return error and Failure(error.summary, f"{name} is running, and its agent keeps trying.")


def start(context: Context, name: str, *, unless_stopped: bool = False) -> Sandbox:
    with transaction(context, name) as change:
        sandbox = change.sandbox
        if not unless_stopped:
            sandbox.require_finished()
            require_connected(context, bring_up(change, preflight(change, sandbox, strict=False)))
        elif sandbox.record.running:
            control.start(context.services, sandbox)
        return change.sandbox


def restart(context: Context, name: str) -> Sandbox:
    """Have the supervisor restart the agent, so a command that is killed halfway cannot leave the bot down."""
    with transaction(context, name) as change:
        change.sandbox.require_finished()
        require_connected(context, bring_up(change, preflight(change, change.sandbox, strict=False), restart=True))
        return change.sandbox


def reconnect(context: Context, name: str, channel_id: str) -> None:
    """Restart a running agent with no checks, and wait for one channel. The caller reports one that stays silent."""
    with transaction(context, name) as change:
        since = time.time()
        if change.reload():
            with context.prompter.working("Stopping the agent"):
                control.restart(context.services, change.sandbox)
            wait_for_channels(context, change.sandbox, [channel_id], since)


def stop(context: Context, name: str) -> Sandbox:
    context.services.store.get(name)
    with change_lock(context, name):
        change = SandboxTransaction(context, context.services.store.get(name))
        try:
            recover(change)
        except (Failure, OSError) as error:
            reason = error.message if isinstance(error, Failure) else str(error)
            remedy = "The next start tries again."
            context.prompter.warn("A change that was cut off is still open.", remedy, detail=reason)
        change.commit(change.sandbox.mark_stopped())
        if change.sandbox.is_provisioned:
            with context.prompter.working(f"Stopping {change.sandbox.name}"):
                control.stop(context.services, change.sandbox)
        return change.sandbox


def prepare_to_serve(context: Context, name: str) -> Sandbox:
    """Prepare for `serve`. The supervisor recovers an interrupted job, so a service needs no help after a reboot."""
    sandbox = context.services.store.get(name)
    sandbox.require_finished()
    with change_lock(context, name):
        change = SandboxTransaction(context, context.services.store.get(name))
        # Only a second supervisor is refused. A sandbox that runs without one is adopted.
        if protocol.query_status(context.services.folder(sandbox)):
            raise Failure(f"{sandbox.name} is already running.", f"Stop it first, with `portside stop {sandbox.name}`.")
        target = change.sandbox
        if not target.job:
            target = _prepare(change, preflight(change, target, strict=False, will_pair=False))
        change.commit(target.mark_started())
        if context.services.engine(change.sandbox).keeps_running:
            context.prompter.say(f"{_describe_roles(change.sandbox)} To end the bot too: portside stop {sandbox.name}")
        return change.sandbox


def _describe_roles(sandbox: Sandbox) -> str:
    return (
        f"On {sandbox.engine}, the engine itself keeps the bot running and restarts it. The supervisor on this host "
        "only adds webhooks, invites, alerts and updates to /runs."
    )


def describe_reboot_risk(services: Services, sandbox: Sandbox) -> str:
    """Return why the bot or its supervisor will not come back after a reboot, with the remedy. Empty if both will."""
    name = sandbox.name
    linger = "" if systemd.is_lingering() else "loginctl enable-linger"
    if sandbox.record.autostart:
        return linger and f"It starts only when you log in, and ends when you log out. To change that, run: {linger}"
    if services.engine(sandbox).keeps_running:
        warning = f"After a reboot, {name} will have no supervisor, and so no alerts, webhooks or restart on a hang."
    else:
        warning = f"{name} will not come back after a reboot."
    if not systemd.is_available():
        return f"{warning} To change that, have your service manager run: portside serve {name} --unless-stopped"
    return "\n  ".join(filter(None, [f"{warning} To change that, run:", f"portside autostart {name} on", linger]))


def set_autostart(change: SandboxTransaction, enabled: bool) -> None:
    services = change.context.services
    if services.engine(change.sandbox).keeps_running:
        change.context.prompter.say(f"{_describe_roles(change.sandbox)} Autostart is for that supervisor.")
    if enabled:
        systemd.install(services, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=True))
        change.context.prompter.say(describe_reboot_risk(services, change.sandbox) or "It starts at boot.")
    elif change.sandbox.record.autostart:
        was_up = protocol.query_status(services.folder(change.sandbox)) is not None
        systemd.uninstall(services, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=False))
        # Removing the unit stops the sandbox if the unit was running it.
        if was_up and change.sandbox.record.running:
            control.start(services, change.sandbox)


def destroy(
    context: Context, name: str, offer_backup: Callable[[Context, Sandbox], None], *, abandon: bool = False
) -> Sandbox:
    services = context.services
    sandbox = services.store.get(name)
    if not abandon:
        _require_reachable(services, sandbox)
    if context.prompter.interactive and not (context.assume_yes or abandon):
        offer_backup(context, sandbox)
    context.require_consent(
        f"This deletes {sandbox.name} for good: its conversations, memory, workspace, pairings and tokens.",
        f"Destroy {sandbox.name}?",
    )
    with change_lock(context, name), context.prompter.working(f"Destroying {sandbox.name}"):
        erase(SandboxTransaction(context, services.store.get(name)), abandon=abandon)
    return sandbox


def _list_per_engine(sandbox: Sandbox) -> list[Sandbox]:
    """Return the sandbox as each engine that may hold it knows it. An interrupted move leaves it on two."""
    move = sandbox.job.move if sandbox.job else None
    other = [sandbox.with_engine(move.get_other_end(sandbox.engine))] if move else []
    return [sandbox, *other] if sandbox.is_provisioned else []


def _not_destroyed_error(sandbox: Sandbox, failure: Failure) -> Failure:
    summary = f"{sandbox.name} is not destroyed, since its engine is unreachable. {failure.summary}"
    remedy = f"{failure.remedy}\nIf that engine is gone for good: portside destroy {sandbox.name} --abandon"
    return EngineUnreachable(summary, remedy, detail=failure.detail)


def _require_reachable(services: Services, sandbox: Sandbox) -> None:
    for each in _list_per_engine(sandbox):
        engine = services.engine(each)
        try:
            engine.get_status(each.instance)
        except Failure as failure:
            raise _not_destroyed_error(sandbox, failure) from None


def erase(change: SandboxTransaction, *, abandon: bool = False) -> None:
    """Delete the sandbox. With `abandon`, its entry is deleted even if an engine cannot delete its part."""
    services = change.context.services
    # An interrupted job need not be undone. That of a move is kept, since it names the other engine.
    moving = change.sandbox.job and change.sandbox.job.move
    change.commit((change.sandbox if moving else replace(change.sandbox, job=None)).mark_stopped())
    sandbox = change.sandbox
    if sandbox.record.autostart:
        systemd.uninstall(services, sandbox)
    for each in _list_per_engine(sandbox):
        try:
            control.stop(services, each)
            services.engine(each).destroy(each.instance)
        except Failure as failure:
            if not services.engine(each).keeps_running:
                raise
            if not abandon:
                raise _not_destroyed_error(sandbox, failure) from None
            change.context.prompter.warn(
                f"Whatever {each.engine} still has of {each.name} stays there, and may go on running with its tokens.",
                f"If that engine comes back, remove what is labelled portside.instance={each.instance}.",
            )
    services.store.delete(sandbox)
