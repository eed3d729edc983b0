"""Start, restart, stop, serve, autostart and destroy."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from portside import agents
from portside.errors import BadInput, EngineUnreachable, Failure, MissingInput
from portside.flows import credentials, host, model, pairing, placing, runtime, tool_keys, trial
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.flows.job import changing, recover
from portside.flows.readiness import await_channels, require_connected
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, handle, observe, service, wiring
from portside.supervisor.site import Site


def require_finished(sandbox: Sandbox) -> None:
    if sandbox.record.phase == "unfinished":
        raise BadInput(
            f"The onboarding of {sandbox.name} is unfinished.", f"Run `portside onboard {sandbox.name} --resume`."
        )


def checked(change: Change, sandbox: Sandbox, *, strict: bool, pairs: bool = True) -> Sandbox:
    """All that can be found wrong before anything is installed or stopped. Only missing secrets are committed."""
    context = change.context
    if agents.find(sandbox.agent) is None:
        raise Failure(
            f"Portside cannot run {sandbox.agent}, the agent of {sandbox.name}.",
            f"`portside plan {sandbox.name}` shows its channels, and `portside onboard` makes a sandbox for them.",
        )
    if not context.prompter.interactive:
        _require_inputs(context, sandbox, pairs=pairs)
    sandbox = placing.placed(context, sandbox)
    host.require_resources(
        context, agents.get(sandbox.agent), context.site.engine(sandbox), runtime.version_of(sandbox)
    )
    for channel in sandbox.plan.active:
        if channel not in wiring.supported(sandbox):
            context.prompter.warn(f"{channel.id} is kept in the plan, but this agent cannot run it.")
        elif silence := credentials.nobody_admitted(sandbox.name, channel):
            context.prompter.warn(silence)
    sandbox = runtime.equipped(change, host.with_surroundings(change, sandbox))
    placing.refuse_loopback(context, sandbox)
    supplied = bool(credentials.missing_secrets(context, sandbox))
    sandbox = credentials.prove_channels(change, credentials.supply_missing(change, sandbox), strict=strict or supplied)
    return tool_keys.supply_missing(change, model.checked_model(change, sandbox, strict=strict))


def _require_inputs(context: Context, sandbox: Sandbox, *, pairs: bool) -> None:
    choice = model.apply_flags(context, sandbox.record.model, model.ModelFlags())
    needed = credentials.not_exported(context, sandbox) + model.lacking(context, sandbox, choice)
    # Once it is built, an unpaired channel is no reason to keep the others down.
    if pairs and sandbox.record.phase != "built":
        needed += pairing.lacking(context, sandbox, [channel.id for channel in wiring.supported(sandbox)])
    if needed:
        raise MissingInput(needed)


def _prepare(change: Change, target: Sandbox) -> Sandbox:
    """Save the answers first, so that a failed install loses none. Return it with its image."""
    context, before = change.context, change.sandbox.record
    if not placing.resident(context.site, target):
        target = target.with_record(footing="settled")
    waiting = target.with_record(agent_version=before.agent_version, overrides=before.overrides)
    change.commit(waiting, exclusive=[channel.id for channel in target.plan.active])
    target = runtime.install(context, target)
    if not before.agent_version:
        target = placing.with_gap_accepted(context, target).with_record(footing="settled")
        # A first start that fails leaves a home, and it takes an image to reach that.
        change.commit(change.sandbox.with_record(placement=target.record.placement, footing="settled"))
    if target.record.overrides not in ("", before.overrides):
        runtime.validate(context, target)
    return target


def bring_up(change: Change, target: Sandbox, *, restart: bool = False) -> list[Failure]:
    """Build and run it, and return why any channel is silent. If the agent fails, leave it as it was found."""
    context, site = change.context, change.context.site
    target = _prepare(change, target)
    before = change.sandbox.record
    report = observe.report_of(site, change.sandbox)
    was_up = report is not None
    phase = "unfinished" if before.phase == "unfinished" else "built"
    since = 0 if was_up and not restart else time.time()
    change.commit(replace(target, revision=change.sandbox.revision).with_record(running=True, phase=phase))
    try:
        handle.start(site, change.sandbox)
        change.reload()
        # A failed agent has just been started anew.
        if restart and report and report.agent != "failed":
            with context.prompter.working("Stopping the agent"):
                handle.restart(site, change.sandbox)
        live = wiring.live_channels(site, change.sandbox)
        # Onboarding goes on waiting through a provider's outage, since it would end unfinished.
        find_outage = partial(_explain_outage, name=target.name, since=since) if phase == "built" else None
        silent = await_channels(context, change.sandbox, live, since, find_outage)
    except EngineUnreachable:
        # For all that is known, it runs.
        raise
    except Failure:
        change.commit(replace(change.sandbox, record=replace(before, running=before.running and was_up, leftovers=())))
        if change.sandbox.record.running:
            change.reload()
        else:
            handle.stop(site, change.sandbox)
        raise
    return list(pairing.complete(change, live, silent).values())


def _explain_outage(sightings: list[dict[str, Any]], channel_id: str, *, name: str, since: float) -> Failure | None:
    error = trial.find_server_error(sightings, channel_id, since)
    return error and Failure(error.message, f"{name} is running, and its agent keeps trying.")


def start(context: Context, name: str, *, unless_stopped: bool = False) -> Sandbox:
    with changing(context, name) as change:
        sandbox = change.sandbox
        if not unless_stopped:
            require_finished(sandbox)
            require_connected(context, bring_up(change, checked(change, sandbox, strict=False)))
        elif sandbox.record.running:
            handle.start(context.site, sandbox)
        return change.sandbox


def restart(context: Context, name: str) -> Sandbox:
    """Its supervisor does the restart, so a command that is killed halfway cannot leave the bot down."""
    with changing(context, name) as change:
        require_finished(change.sandbox)
        require_connected(context, bring_up(change, checked(change, change.sandbox, strict=False), restart=True))
        return change.sandbox


def reconnect(context: Context, name: str, channel_id: str) -> None:
    """Restart a running agent with no checks, and wait for one channel. The caller reports one that stays silent."""
    with changing(context, name) as change:
        since = time.time()
        if change.reload():
            with context.prompter.working("Stopping the agent"):
                handle.restart(context.site, change.sandbox)
            await_channels(context, change.sandbox, [channel_id], since)


def stop(context: Context, name: str) -> Sandbox:
    context.site.store.get(name)
    with change_lock(context, name):
        change = Change(context, context.site.store.get(name))
        try:
            recover(change)
        except (Failure, OSError) as error:
            reason = error.message if isinstance(error, Failure) else str(error)
            context.prompter.warn(f"A change that was cut off is still open. {reason}", "The next start tries again.")
        change.commit(_unwanted(change.sandbox))
        if change.sandbox.settled:
            with context.prompter.working(f"Stopping {change.sandbox.name}"):
                handle.stop(context.site, change.sandbox)
        return change.sandbox


def _unwanted(sandbox: Sandbox) -> Sandbox:
    """Whoever ends its job later must not start the agent again."""
    if job := sandbox.job:
        job = replace(job, previous_record=replace(job.previous_record, running=False))
    return replace(sandbox, job=job).with_record(running=False)


def ready_to_serve(context: Context, name: str) -> Sandbox:
    """The supervisor itself sees to a job that was cut off, so a service needs nobody's help after a reboot."""
    sandbox = context.site.store.get(name)
    require_finished(sandbox)
    with change_lock(context, name):
        change = Change(context, context.site.store.get(name))
        # It is the supervisor that there must not be two of. A sandbox that outlived its own is adopted.
        if control.status(context.site.folder(sandbox)):
            raise Failure(f"{sandbox.name} is already running.", f"Stop it first, with `portside stop {sandbox.name}`.")
        target = change.sandbox
        if not target.job:
            target = checked(change, target, strict=False, pairs=False)
            target = _prepare(change, target)
        change.commit(replace(target, revision=change.sandbox.revision).with_record(running=True, phase="built"))
        if placing.resident(context.site, change.sandbox):
            context.prompter.say(f"{_division(change.sandbox)} To end the bot too: portside stop {sandbox.name}")
        return change.sandbox


def _division(sandbox: Sandbox) -> str:
    return (
        f"On {sandbox.engine}, the engine itself keeps the bot running and restarts it. The supervisor on this host "
        "only adds webhooks, invites, alerts and updates to /runs."
    )


def reboot_warning(site: Site, sandbox: Sandbox) -> str:
    """Return why the bot or its supervisor will not come back after a reboot, with the remedy. Empty if both will."""
    name = sandbox.name
    linger = "" if service.lingers() else "loginctl enable-linger"
    if sandbox.record.autostart:
        return linger and f"It starts only when you log in, and ends when you log out. To change that, run: {linger}"
    if placing.resident(site, sandbox):
        warning = f"After a reboot, {name} will have no supervisor, and so no alerts, webhooks or restart on a hang."
    else:
        warning = f"{name} will not come back after a reboot."
    if not service.available():
        return f"{warning} To change that, have your service manager run: portside serve {name} --unless-stopped"
    return "\n  ".join(filter(None, [f"{warning} To change that, run:", f"portside autostart {name} on", linger]))


def set_autostart(change: Change, wanted: bool) -> None:
    site = change.context.site
    if placing.resident(site, change.sandbox):
        change.context.prompter.say(f"{_division(change.sandbox)} Autostart is for that supervisor.")
    if wanted:
        service.install(site, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=True))
        change.context.prompter.say(reboot_warning(site, change.sandbox) or "It starts at boot.")
    elif change.sandbox.record.autostart:
        was_up = control.status(site.folder(change.sandbox)) is not None
        service.uninstall(site, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=False))
        # It may have been the unit that ran it.
        if was_up and change.sandbox.record.running:
            handle.start(site, change.sandbox)


def destroy(
    context: Context, name: str, offer_backup: Callable[[Context, Sandbox], None], *, abandon: bool = False
) -> Sandbox:
    site = context.site
    sandbox = site.store.get(name)
    if not abandon:
        _require_reachable(site, sandbox)
    if context.prompter.interactive and not (context.assume_yes or abandon):
        offer_backup(context, sandbox)
    context.consent(
        f"This deletes {sandbox.name} for good: its conversations, memory, workspace, pairings and tokens.",
        f"Destroy {sandbox.name}?",
    )
    with change_lock(context, name), context.prompter.working(f"Destroying {sandbox.name}"):
        erase(Change(context, site.store.get(name)), abandon=abandon)
    return sandbox


def _on_each_engine(sandbox: Sandbox) -> list[Sandbox]:
    """A move that was cut off has it on two."""
    move = sandbox.job.move if sandbox.job else None
    return [sandbox, *([sandbox.at(move.other_than(sandbox.engine))] if move else [])] if sandbox.settled else []


def _kept(sandbox: Sandbox, failure: Failure) -> Failure:
    return EngineUnreachable(
        f"{sandbox.name} is not destroyed, since its engine cannot be asked. {failure.message}",
        f"{failure.remedy}\nIf that engine is gone for good: portside destroy {sandbox.name} --abandon",
    )


def _require_reachable(site: Site, sandbox: Sandbox) -> None:
    for each in _on_each_engine(sandbox):
        if engine := placing.resident(site, each):
            try:
                engine.observe(each.instance)
            except Failure as failure:
                raise _kept(sandbox, failure) from None


def erase(change: Change, *, abandon: bool = False) -> None:
    """With `abandon`, the entry goes even if an engine keeps its part."""
    site = change.context.site
    # A job that was cut off needs no undoing now, but only a move's names the other engine.
    moving = change.sandbox.job and change.sandbox.job.move
    change.commit(_unwanted(change.sandbox if moving else replace(change.sandbox, job=None)))
    sandbox = change.sandbox
    if sandbox.record.autostart:
        service.uninstall(site, sandbox)
    for each in _on_each_engine(sandbox):
        try:
            handle.stop(site, each)
            site.engine(each).destroy(each.instance)
        except Failure as failure:
            if not placing.resident(site, each):
                raise
            if not abandon:
                raise _kept(sandbox, failure) from None
            change.context.prompter.warn(
                f"Whatever {each.engine} still has of {each.name} stays there, and may go on running with its tokens.",
                f"If that engine comes back, remove what is labelled portside.instance={each.instance}.",
            )
    site.store.delete(sandbox)
