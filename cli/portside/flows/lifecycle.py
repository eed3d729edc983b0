"""Start, stop, serve, autostart and destroy."""

import time
from collections.abc import Callable
from dataclasses import replace

from portside import agents
from portside.errors import BadInput, Failure, MissingInput
from portside.flows import credentials, host, model, pairing, runtime, tool_keys
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.flows.job import changing, recover
from portside.flows.readiness import await_channels
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, handle, service, wiring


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
    host.check_host(context, agents.get(sandbox.agent), sandbox.engine, runtime.version_of(sandbox))
    for channel in sandbox.plan.active:
        if channel not in wiring.supported(sandbox):
            context.prompter.warn(f"{channel.id} is kept in the plan, but this agent cannot run it.")
        elif silence := credentials.nobody_admitted(sandbox.name, channel):
            context.prompter.warn(silence)
    sandbox = runtime.equipped(change, host.with_surroundings(change, sandbox))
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


def _prepare(change: Change, target: Sandbox) -> None:
    """Save the answers first, so that a failed install loses none."""
    context, before = change.context, change.sandbox.record
    waiting = target.with_record(agent_version=before.agent_version, overrides=before.overrides)
    change.commit(waiting, exclusive=[channel.id for channel in target.plan.active])
    runtime.install(context, target)
    if target.record.overrides not in ("", before.overrides):
        runtime.validate(context, target)


def bring_up(change: Change, target: Sandbox) -> list[Failure]:
    """Build and run it, and return why any channel is silent. If the agent fails, leave it as it was found."""
    context, site = change.context, change.context.site
    _prepare(change, target)
    before = change.sandbox.record
    was_up = control.status(site.folder(target)) is not None
    phase = "unfinished" if before.phase == "unfinished" else "built"
    since = 0 if was_up else time.time()
    change.commit(replace(target, revision=change.sandbox.revision).with_record(running=True, phase=phase))
    try:
        handle.start(site, change.sandbox)
        change.reload()
        live = wiring.live_channels(site, change.sandbox)
        silent = await_channels(context, change.sandbox, live, since)
    except Failure:
        change.commit(replace(change.sandbox, record=replace(before, running=before.running and was_up, leftovers=())))
        if change.sandbox.record.running:
            change.reload()
        else:
            handle.stop(site, change.sandbox)
        raise
    return list(pairing.complete(change, live, silent).values())


def require_connected(context: Context, silent: list[Failure]) -> None:
    """The other channels go on answering, but this is no success."""
    for failure in silent[:-1]:
        context.prompter.warn(failure.message, failure.remedy)
    if silent:
        raise silent[-1]


def start(context: Context, name: str, *, unless_stopped: bool = False) -> Sandbox:
    with changing(context, name) as change:
        sandbox = change.sandbox
        if not unless_stopped:
            require_finished(sandbox)
            require_connected(context, bring_up(change, checked(change, sandbox, strict=False)))
        elif sandbox.record.running:
            handle.start(context.site, sandbox)
        return change.sandbox


def stop(context: Context, name: str) -> Sandbox:
    context.site.store.get(name)
    with change_lock(context, name):
        change = Change(context, context.site.store.get(name))
        try:
            recover(change)
        except (Failure, OSError) as error:
            reason = error.message if isinstance(error, Failure) else str(error)
            context.prompter.warn(f"A change that was cut off is still open. {reason}", "The next start tries again.")
        # Whoever ends that job later must not start the agent again.
        if job := change.sandbox.job:
            job = replace(job, previous_record=replace(job.previous_record, running=False))
        change.commit(replace(change.sandbox, job=job).with_record(running=False))
        with context.prompter.working(f"Stopping {change.sandbox.name}"):
            handle.stop(context.site, change.sandbox)
        return change.sandbox


def ready_to_serve(context: Context, name: str) -> Sandbox:
    """The supervisor itself sees to a job that was cut off, so a service needs nobody's help after a reboot."""
    sandbox = context.site.store.get(name)
    require_finished(sandbox)
    with change_lock(context, name):
        change = Change(context, context.site.store.get(name))
        if control.status(context.site.folder(sandbox)):
            raise Failure(f"{sandbox.name} is already running.", f"Stop it first, with `portside stop {sandbox.name}`.")
        target = change.sandbox
        if not target.job:
            target = checked(change, target, strict=False, pairs=False)
            _prepare(change, target)
        change.commit(replace(target, revision=change.sandbox.revision).with_record(running=True, phase="built"))
        return change.sandbox


def set_autostart(change: Change, wanted: bool) -> None:
    site = change.context.site
    if wanted:
        service.install(site, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=True))
        change.context.prompter.say(
            "It starts when you log in. To start it at boot and keep it after logout, run once: loginctl enable-linger"
        )
    elif change.sandbox.record.autostart:
        was_up = control.status(site.folder(change.sandbox)) is not None
        service.uninstall(site, change.sandbox)
        change.commit(change.sandbox.with_record(autostart=False))
        # It may have been the unit that ran it.
        if was_up and change.sandbox.record.running:
            handle.start(site, change.sandbox)


def destroy(context: Context, name: str, offer_backup: Callable[[Context, Sandbox], None]) -> Sandbox:
    site = context.site
    sandbox = site.store.get(name)
    if context.prompter.interactive and not context.assume_yes:
        offer_backup(context, sandbox)
    context.consent(
        f"This deletes {sandbox.name} for good: its conversations, memory, workspace, pairings and tokens.",
        f"Destroy {sandbox.name}?",
    )
    with change_lock(context, name), context.prompter.working(f"Destroying {sandbox.name}"):
        erase(Change(context, site.store.get(name)))
    return sandbox


def erase(change: Change) -> None:
    site = change.context.site
    # A job that was cut off needs no undoing now.
    change.commit(replace(change.sandbox, job=None).with_record(running=False))
    sandbox = change.sandbox
    if sandbox.record.autostart:
        service.uninstall(site, sandbox)
    handle.stop(site, sandbox)
    site.engine(sandbox).destroy(sandbox.instance)
    site.store.delete(sandbox)
