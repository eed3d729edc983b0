"""`rebuild` and `rollback`. Everything is checked and prepared while the old agent still answers."""

from portside import agents
from portside.domain.resolve import ResolvedPlan
from portside.domain.sandbox import Sandbox, Snapshot, normalise_name
from portside.domain.snapshot_history import find_previous
from portside.errors import UsageError
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.inputs import read_staged_plan
from portside.flows.core.recorder import record_run
from portside.flows.core.wait import require_connected
from portside.flows.credentials import channel_secrets
from portside.flows.deploy import agent_settings, engine_choice, engine_move, lifecycle, plan_source, prepare, trial
from portside.flows.deploy.upgrade import replace_agent, transaction
from portside.flows.notifications import background
from portside.launch import channel_values
from portside.plan.change import describe_changes
from portside.plan.types import hash_text


def _resolve_version(context: Context, sandbox: Sandbox, requested: str | None, *, persist: bool = True) -> str:
    if not requested:
        return agent_settings.get_version(sandbox)
    return prepare.resolve_version(context, sandbox, agents.get(sandbox.agent), requested, persist=persist)


def _resolve_engine(context: Context, sandbox: Sandbox, engine_id: str | None) -> Sandbox:
    """Return the sandbox on the engine that it is to have, with any new settings, such as a base image."""
    if engine_id is not None and (engine_id != sandbox.engine or not sandbox.is_provisioned):
        return engine_move.plan_move(context, sandbox, engine_id)
    if sandbox.is_provisioned and sandbox.record.engine_config.settings:
        return sandbox.with_engine(engine_choice.check_engine(context, sandbox.engine_target))
    return sandbox


def _list_engine_changes(before: Sandbox, target: Sandbox) -> list[str]:
    if target.engine != before.engine:
        lost = [f"share: {share.path} removed" for share in before.record.shares if share not in target.record.shares]
        return [f"engine: {before.engine} -> {target.engine}", *lost]
    old, new = before.record.engine_config.settings, target.record.engine_config.settings
    return [f"engine's {key}: changed" for key in sorted({*old, *new}) if old and old.get(key) != new.get(key)]


def _list_other_changes(context: Context, sandbox: Sandbox, version: str) -> list[str]:
    name, built = agents.get(sandbox.agent).name, sandbox.record.agent_version
    lines = []
    if version != built:
        lines.append(f"{name}: {built} -> {version}" if built else f"{name}: first build, at {version}")
    overrides = agent_settings.read_overrides(context.services, sandbox)
    if (hash_text(overrides) if overrides else "") != sandbox.record.overrides_hash:
        lines.append("overrides: changed")
    return lines


def dry_run(
    context: Context, name: str, version: str | None, engine: str | None = None
) -> tuple[ResolvedPlan, list[str]]:
    """Return the plan that a rebuild would use, and what would change. This takes no lock and writes nothing."""
    staged = read_staged_plan(context)
    sandbox = context.services.store.get(name)
    resolution = plan_source.resolve_plan(context, sandbox, staged)
    for missing in plan_source.list_missing_secrets(context, sandbox, resolution.plan):
        context.prompter.warn(f"The rebuild would need {missing}.")
    others = []
    if agents.find(sandbox.agent):
        others = _list_other_changes(context, sandbox, _resolve_version(context, sandbox, version, persist=False))
    target = _resolve_engine(context, sandbox, engine)
    engine_choice.refuse_loopback(context, target.with_plan(resolution.plan))
    return resolution, describe_changes(sandbox.plan, resolution.plan) + _list_engine_changes(sandbox, target) + others


def rebuild(context: Context, name: str, version: str | None, engine: str | None = None) -> str:
    """Rebuild the sandbox, and return a sentence that reports the result."""
    staged = read_staged_plan(context)
    with record_run(context, "rebuild", normalise_name(name)) as run, transaction(run.context, name) as change:
        context, before = run.context, change.sandbox
        before.require_finished()
        version = _resolve_version(context, before, version)
        resolution = plan_source.resolve_plan(context, before, staged)
        on_engine = _resolve_engine(context, before, engine)
        moves = on_engine.engine != before.engine
        target = plan_source.apply_plan(change, on_engine, resolution)
        for line in _list_engine_changes(before, on_engine) + _list_other_changes(context, before, version):
            context.prompter.say(f"  {line}")
        differs = moves or version != before.record.agent_version or target.plan != before.plan
        if before.is_built and differs:
            context.confirm(f"Rebuild {before.name} with these changes?", default=True)
        run.begin([before])
        if moves and not before.is_built:
            engine_move.move_unbuilt(change, on_engine)
            target = target.with_engine(change.sandbox.engine_target)
        target = lifecycle.preflight(change, target.with_record(agent_version=version), strict=True)
        if not before.is_built:
            require_connected(context, lifecycle.bring_up(change, target))
        else:
            target = engine_choice.confirm_isolation(context, prepare.install(context, target))
            prepare.validate(context, target)
            live = channel_values.read_live_channels(context.services, target)
            # Without proof that a channel can work, only one that worked before counts against the new agent.
            replace_agent(change, target, live if context.verify else trial.list_connected(context.services, before))
        state = "running" if change.sandbox.record.running else "stopped again, as it was"
        action = f"moved to {change.sandbox.engine}," if moves else "rebuilt"
        return run.succeed(f"{before.name} is {action} on version {change.sandbox.record.agent_version}, and {state}.")


def rebuild_in_background(
    context: Context, name: str, version: str | None, engine: str | None, qr_file: str | None
) -> str:
    """Start the rebuild and return its run's id. The arguments are checked first, while the user is still there."""
    read_staged_plan(context)
    sandbox = context.services.store.get(name)
    sandbox.require_finished()
    if version:
        _resolve_version(context, sandbox, version, persist=False)
    if engine is not None and not sandbox.job:
        _resolve_engine(context, sandbox, engine)
    arguments = {"name": name, "version": version, "engine": engine, "qr_file": qr_file}
    return background.detach(context, "rebuild", sandbox, arguments)


def _choose_snapshot(context: Context, sandbox: Sandbox, requested: str | None) -> Snapshot:
    if not sandbox.record.snapshots:
        raise UsageError(f"{sandbox.name} has no snapshot to go back to.", "Each `portside rebuild` takes one.")
    by_id = {str(each.number): each for each in reversed(sandbox.record.snapshots)}
    labels = {key: f"{key}: {each.describe()}" for key, each in by_id.items()}
    remedy = "\n  ".join(["Give --to one of these ids:", *labels.values()])
    if requested is None:
        previous = find_previous(sandbox.record.snapshots)
        if len(by_id) > 1 and context.prompter.interactive and not context.assume_yes:
            default = previous or sandbox.record.snapshots[-1]
            requested = context.prompter.choose("Return to which snapshot?", labels, str(default.number))
        elif previous:
            requested = str(previous.number)
        else:
            raise UsageError(f"Every rebuild of {sandbox.name} that has a snapshot is already rolled back.", remedy)
    if requested.strip() not in by_id:
        raise UsageError(f"{sandbox.name} has no such snapshot.", remedy)
    return by_id[requested.strip()]


def rollback(context: Context, name: str, snapshot_id: str | None = None) -> str:
    with record_run(context, "rollback", normalise_name(name)) as run, transaction(run.context, name) as change:
        context, before = run.context, change.sandbox
        snapshot, agent = _choose_snapshot(context, before, snapshot_id), agents.get(before.agent)
        # A webhook would keep messages from the agent, so it is reported before the rollback asks for consent.
        target = channel_secrets.verify_channels(change, before, strict=False)
        regained = "What an earlier rollback discarded comes back. " if snapshot.rolled_back_to else ""
        context.require_consent(
            f"A rollback returns {before.name} to {agent.name} {snapshot.agent_version} as of {snapshot.taken_at}, and "
            "discards the conversations, reminders and other database changes since then. A new snapshot keeps them. "
            f"{regained}The workspace, channels, tokens, pairings and approvals stay as they are.",
            "Roll back?",
        )
        run.begin([before])
        target = target.with_record(agent_version=snapshot.agent_version)
        engine = context.services.engine(before)
        engine.check_host()
        host.require_resources(context, agent, engine, snapshot.agent_version)
        target = prepare.install(context, target)
        prepare.validate(context, target)
        replace_agent(change, target, trial.list_connected(context.services, before), back_to=snapshot)
        return run.succeed(
            f"{before.name} is back on version {snapshot.agent_version}. "
            f"`portside rollback {before.name} --to {change.sandbox.record.snapshots[-1].number}` takes that back."
        )
