"""`rebuild` and `rollback`. Everything is checked and prepared while the old agent still answers."""

from dataclasses import replace

from portside import agents
from portside.errors import BadInput
from portside.flows import background, credentials, host, lifecycle, moving, placing, restore, runtime, trial
from portside.flows.context import Context
from portside.flows.given import staged_plan
from portside.flows.job import changing, replace_agent
from portside.flows.readiness import require_connected
from portside.flows.recording import recording
from portside.plan.change import differences
from portside.plan.resolve import Resolution
from portside.plan.sandbox import Sandbox, Snapshot, normalise_name
from portside.plan.snapshot_history import find_previous
from portside.plan.types import hash_of
from portside.supervisor import wiring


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
            # Without proof that a channel can work, only one that worked before counts against the new agent.
            replace_agent(change, target, live if context.verify else trial.list_connected(context.site, before))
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


def _describe(snapshot: Snapshot) -> str:
    return f"{snapshot.number}: {snapshot.agent_version}, before the {snapshot.occasion} of {snapshot.taken}"


def _choose_snapshot(context: Context, sandbox: Sandbox, wanted: str | None) -> Snapshot:
    if not sandbox.record.snapshots:
        raise BadInput(f"{sandbox.name} has no snapshot to go back to.", "Each `portside rebuild` takes one.")
    by_id = {str(each.number): each for each in reversed(sandbox.record.snapshots)}
    labels = {key: _describe(each) for key, each in by_id.items()}
    remedy = "\n  ".join(["Give --to one of these ids:", *labels.values()])
    if wanted is None:
        previous = find_previous(sandbox.record.snapshots)
        if len(by_id) > 1 and context.prompter.interactive and not context.assume_yes:
            default = previous or sandbox.record.snapshots[-1]
            wanted = context.prompter.choose("Return to which snapshot?", labels, str(default.number))
        elif previous:
            wanted = str(previous.number)
        else:
            raise BadInput(f"Every rebuild of {sandbox.name} that has a snapshot is already rolled back.", remedy)
    if wanted.strip() not in by_id:
        raise BadInput(f"{sandbox.name} has no such snapshot.", remedy)
    return by_id[wanted.strip()]


def rollback(context: Context, name: str, snapshot_id: str | None = None) -> str:
    with recording(context, "rollback", normalise_name(name)) as run, changing(run.context, name) as change:
        context, before = run.context, change.sandbox
        snapshot, agent = _choose_snapshot(context, before, snapshot_id), agents.get(before.agent)
        # The agent gets no messages under a webhook, so that is asked about too, and named before --yes is.
        target = credentials.prove_channels(change, before, strict=False)
        regained = "What an earlier rollback discarded comes back. " if snapshot.rolled_back_to else ""
        context.consent(
            f"A rollback returns {before.name} to {agent.name} {snapshot.agent_version} as of {snapshot.taken}, and "
            "discards the conversations, reminders and other database changes since then. A new snapshot keeps them. "
            f"{regained}"
            "The workspace, channels, tokens, pairings and approvals stay as they are.",
            "Roll back?",
        )
        run.begin([before])
        target = target.with_record(agent_version=snapshot.agent_version)
        engine = context.site.engine(before)
        engine.check_host()
        host.require_resources(context, agent, engine, snapshot.agent_version)
        target = runtime.install(context, target)
        runtime.validate(context, target)
        replace_agent(change, target, trial.list_connected(context.site, before), back_to=snapshot)
        return run.succeed(
            f"{before.name} is back on version {snapshot.agent_version}. "
            f"`portside rollback {before.name} --to {change.sandbox.record.snapshots[-1].number}` takes that back."
        )
