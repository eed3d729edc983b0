"""`rebuild` and `rollback`. Everything is checked and prepared while the old agent still answers."""

from dataclasses import replace

from portside import agents
from portside.errors import BadInput
from portside.flows import background, credentials, host, lifecycle, moving, placing, restore, runtime
from portside.flows.context import Context
from portside.flows.given import staged_plan
from portside.flows.job import changing, replace_agent
from portside.flows.readiness import require_connected
from portside.flows.recording import recording
from portside.plan.change import differences
from portside.plan.resolve import Resolution
from portside.plan.sandbox import Sandbox, normalise_name
from portside.plan.types import hash_of
from portside.supervisor import observe, wiring


def _version(context: Context, sandbox: Sandbox, wanted: str | None, *, keep: bool = True) -> str:
    if not wanted:
        return runtime.version_of(sandbox)
    return runtime.named_version(context, sandbox, agents.get(sandbox.agent), wanted, keep=keep)


def _relocated(context: Context, sandbox: Sandbox, engine_id: str | None) -> Sandbox:
    """On the engine that it is to have. A rebuild also takes in such settings as a new base image."""
    if engine_id is not None and (engine_id != sandbox.engine or not sandbox.settled):
        return moving.destination(context, sandbox, engine_id)
    if sandbox.settled and placing.resident(context.site, sandbox):
        return sandbox.at(placing.checked(context, sandbox.berth))
    return sandbox


def _engine_changes(before: Sandbox, target: Sandbox) -> list[str]:
    if target.engine != before.engine:
        lost = [f"share: {share.path} removed" for share in before.record.shares if share not in target.record.shares]
        return [f"engine: {before.engine} -> {target.engine}", *lost]
    old, new = before.record.placement.settings, target.record.placement.settings
    return [f"engine's {key}: changed" for key in sorted({*old, *new}) if old and old.get(key) != new.get(key)]


def _other_changes(context: Context, sandbox: Sandbox, version: str) -> list[str]:
    name, built = agents.get(sandbox.agent).name, sandbox.record.agent_version
    lines = []
    if version != built:
        lines.append(f"{name}: {built} -> {version}" if built else f"{name}: first build, at {version}")
    overrides = runtime.overrides_text(context.site, sandbox)
    if (hash_of(overrides) if overrides else "") != sandbox.record.overrides:
        lines.append("overrides: changed")
    return lines


def dry_run(
    context: Context, name: str, version: str | None, engine: str | None = None
) -> tuple[Resolution, list[str]]:
    """The plan that a rebuild would go by, and what would change. It takes no lock and writes nothing."""
    staged = staged_plan(context)
    sandbox = context.site.store.get(name)
    resolution = restore.resolved(context, sandbox, staged)
    for missing in restore.unmatched(context, sandbox, resolution.plan):
        context.prompter.warn(f"The rebuild would need {missing}.")
    others = []
    if agents.find(sandbox.agent):
        others = _other_changes(context, sandbox, _version(context, sandbox, version, keep=False))
    target = _relocated(context, sandbox, engine)
    placing.refuse_loopback(context, target.with_plan(resolution.plan))
    return resolution, differences(sandbox.plan, resolution.plan) + _engine_changes(sandbox, target) + others


def rebuild(context: Context, name: str, version: str | None, engine: str | None = None) -> str:
    """Return what came of it."""
    staged = staged_plan(context)
    with recording(context, "rebuild", normalise_name(name)) as run, changing(run.context, name) as change:
        context, before = run.context, change.sandbox
        lifecycle.require_finished(before)
        version = _version(context, before, version)
        resolution = restore.resolved(context, before, staged)
        located = _relocated(context, before, engine)
        moves = located.engine != before.engine
        target = restore.adopted(change, located, resolution)
        for line in _engine_changes(before, located) + _other_changes(context, before, version):
            context.prompter.say(f"  {line}")
        differs = moves or version != before.record.agent_version or target.plan != before.plan
        if before.record.phase == "built" and differs:
            context.confirm(f"Rebuild {before.name} with these changes?", default=True)
        run.begin([before])
        if moves and before.record.phase != "built":
            moving.move_unbuilt(change, located)
            target = replace(target.at(change.sandbox.berth), revision=change.sandbox.revision)
        target = lifecycle.checked(change, target.with_record(agent_version=version), strict=True)
        if before.record.phase != "built":
            require_connected(context, lifecycle.bring_up(change, target))
        else:
            target = placing.with_gap_accepted(context, runtime.install(context, target))
            runtime.validate(context, target)
            live = wiring.live_channels(context.site, target)
            replace_agent(change, target, required=live if context.verify else _connected(context, before))
        state = "running" if change.sandbox.record.running else "stopped again, as it was"
        outcome = f"moved to {change.sandbox.engine}," if moves else "rebuilt"
        return run.succeed(f"{before.name} is {outcome} on version {change.sandbox.record.agent_version}, and {state}.")


def rebuild_in_background(
    context: Context, name: str, version: str | None, engine: str | None, qr_file: str | None
) -> str:
    """Return the run's id. What is wrong with the command itself is said here, while its user is still there."""
    staged_plan(context)
    sandbox = context.site.store.get(name)
    lifecycle.require_finished(sandbox)
    if version:
        _version(context, sandbox, version, keep=False)
    if engine is not None and not sandbox.job:
        _relocated(context, sandbox, engine)
    arguments = {"name": name, "version": version, "engine": engine, "qr_file": qr_file}
    return background.detach(context, "rebuild", sandbox, arguments)


def rollback(context: Context, name: str) -> str:
    with recording(context, "rollback", normalise_name(name)) as run, changing(run.context, name) as change:
        context, before = run.context, change.sandbox
        if not before.record.snapshots:
            raise BadInput(f"{before.name} has no snapshot to go back to.", "Each `portside rebuild` takes one.")
        snapshot, agent = before.record.snapshots[-1], agents.get(before.agent)
        context.prompter.warn(
            f"This returns {before.name} to {agent.name} {snapshot.agent_version} as of {snapshot.taken}, and "
            "discards the conversations, reminders and other database changes since then.",
            "The workspace, channels, tokens and pairings stay as they are today.",
        )
        context.confirm("Roll back?", default=False)
        run.begin([before])
        target = before.with_record(agent_version=snapshot.agent_version)
        engine = context.site.engine(before)
        engine.check_host()
        host.require_resources(context, agent, engine, snapshot.agent_version)
        # The agent would delete a webhook as it boots, so that is asked about first.
        target = runtime.install(context, credentials.prove_channels(change, target, strict=False))
        runtime.validate(context, target)
        replace_agent(change, target, required=_connected(context, before), back_to=snapshot)
        return run.succeed(f"{before.name} is back on version {snapshot.agent_version}.")


def _connected(context: Context, sandbox: Sandbox) -> list[str]:
    """Without proof that a channel can work, only one that worked before counts against the new agent."""
    health = observe.health_of(context.site, sandbox) or {}
    return [channel_id for channel_id, state in health.items() if state.connected]
