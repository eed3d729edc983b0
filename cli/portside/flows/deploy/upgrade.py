"""Replaces a running agent as one job, which is journalled so that any later command can finish or undo it."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from portside import channels
from portside.domain.lifecycle import State
from portside.domain.narrowing import keep_restrictions
from portside.domain.sandbox import EngineMove, Sandbox, Snapshot, UpgradeJob
from portside.domain.snapshot_history import add_snapshot
from portside.errors import AgentFailure, EngineUnreachable, Failure
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.core.wait import wait_for_channels
from portside.flows.credentials import bots, pairing
from portside.flows.deploy import engine_move, prepare, snapshots, trial
from portside.flows.deploy.snapshots import DamagedSnapshot, SnapshotFiles
from portside.launch import channel_values
from portside.supervisor.client import control, observe
from portside.supervisor.log import SandboxLog


@contextmanager
def transaction(context: Context, name: str, *, read_only: bool = False) -> Iterator[SandboxTransaction]:
    """Take the sandbox's lock, read the sandbox again, and finish or undo any job that a killed command left."""
    context.services.store.get(name)
    with change_lock(context, name):
        change = SandboxTransaction(context, context.services.store.get(name))
        outdated = not read_only and _prepare_new_supervisor(change)
        recover(change)
        yield change
        # A command that committed nothing, or that needs no reload, has not replaced the supervisor yet.
        if outdated and control.is_outdated(context.services, change.sandbox):
            change.reload()


def _prepare_new_supervisor(change: SandboxTransaction) -> bool:
    """Return True if the supervisor is outdated, after installing what this Portside needs to run the agent."""
    if not control.is_outdated(change.context.services, change.sandbox):
        return False
    if change.sandbox.record.invites:
        summary = f"{change.sandbox.name}'s outdated supervisor may have missed an invite's code."
        remedy = "A guest who got no greeting has to send the code again."
        change.context.prompter.warn(summary, remedy)
    try:
        prepare.install_for_change(change.context, change.sandbox, change.sandbox)
    except Failure as failure:
        change.context.warn(failure)
        return False
    return True


def replace_agent(
    change: SandboxTransaction, target: Sandbox, required: Collection[str], back_to: Snapshot | None = None
) -> None:
    """Stop, snapshot, start `target`, verify, commit. If a required channel stays silent, go back.

    Nothing that the new agent wrote is discarded once it may have answered somebody.
    If `target` is on another engine, the home is copied there once the agent has stopped.
    """
    context, services, before = change.context, change.context.services, change.sandbox
    move = EngineMove(before.engine_target, target.engine_target) if target.engine != before.engine else None
    snapshot = snapshots.plan_snapshot(services, before, back_to)
    undo_plan = keep_restrictions(before.plan, target.plan, channels.load_manifests())
    job = UpgradeJob("rollback" if back_to else "rebuild", "stopping", snapshot, undo_plan, before.record, move)
    # Code in the image unpacks the files, and only an image of this release is sure to protect approvals.
    with_image = before.with_engine(target.engine_target) if back_to else before
    files = SnapshotFiles(services, with_image, job.snapshot)
    restore_from = SnapshotFiles(services, with_image, back_to) if back_to else None
    # Only a connection shows that the keys of a paired channel work, so an unconnected one is not required.
    paired = {key for key in required if channels.get_manifest(key).pairs_in_sandbox}
    if paired:
        required = set(required) - paired.difference(trial.list_connected(services, before))
    try:
        with context.prompter.working("Copying the agent's databases"):
            restore_size = restore_from.measure() if restore_from else 0
            # Twice the snapshot: for the changes before the stop, and for a new version's migration of its databases.
            host.require_space(services.store.home, (2 * files.begin() + restore_size) >> 20, "PORTSIDE_HOME")
        with context.prompter.working("Stopping the agent"):
            _enter_stage(change, before, job)
            job = replace(job, snapshot=files.finish())
            if restore_from:
                _enter_stage(change, with_image, replace(job, stage="replacing"))
                restore_from.restore()
        if move:
            engine_move.copy_home(context, before, target)
        since = time.time()
        trying = replace(target.with_record(running=True), job=replace(job, stage="trying"))
        change.commit(trying, exclusive=() if back_to else _list_active(target))
        _bring_up(change)
        _verify(change, before, required, since)
    except (Failure, OSError, KeyboardInterrupt) as error:
        if move:
            # Ctrl-C may have come during a commit, so only the store knows which engine has the agent.
            change.sandbox = services.store.get(before.name)
        if isinstance(error, EngineUnreachable) and change.sandbox.job and change.sandbox.job.stage == "trying":
            # The new agent may be answering, so the old one must not be started beside it.
            later = f"Once the engine is up, `portside start {before.name}` finishes or undoes the {job.kind}."
            raise error.reword(remedy=f"{error.remedy}\n{later}") from None
        if not isinstance(error, AgentFailure) and _must_keep_new_agent(change):
            context.prompter.warn(
                f"{before.name} stays on version {target.record.agent_version}, since it already takes messages.",
                f"`portside rollback {before.name} --to {snapshot.number}` returns to the time before this {job.kind}.",
            )
            _finish(change)
            raise
        if isinstance(error, Failure) and change.sandbox.job:
            context.prompter.warn(f"The {job.kind} failed, so {before.name} goes back to what it was.")
        _undo(change)
        raise
    _finish(change)
    if change.sandbox.record.running:
        context.warn(*pairing.pair_pending(change, _list_active(change.sandbox), {}).values())


def _verify(change: SandboxTransaction, before: Sandbox, required: Collection[str], since: float) -> None:
    """Raise if a required channel stays silent while its provider is fine."""
    context = change.context
    live = channel_values.read_live_channels(context.services, change.sandbox)
    silent = wait_for_channels(context, change.sandbox, live, since, partial(observe.find_server_error, since=since))
    for channel_id, failure in silent.items():
        if channel_id not in required:
            context.warn(failure)
        elif outage := trial.find_outage(context, before, change.sandbox, channel_id, live[channel_id], since):
            summary = f"{channels.get_manifest(channel_id).name} is down, so that channel is not checked."
            remedy = f"The agent keeps trying. `portside status {before.name}` shows when it has connected."
            context.prompter.warn(summary, remedy, detail=outage)
        else:
            raise failure


def _alters_databases(sandbox: Sandbox, job: UpgradeJob) -> bool:
    """Return False if the old agent can go on with the databases as the new one leaves them."""
    return job.kind == "rollback" or sandbox.record.agent_version != job.previous_record.agent_version


def _must_keep_new_agent(change: SandboxTransaction) -> bool:
    """Return True if the new agent takes messages, into databases that the old one may misread."""
    sandbox, job = change.sandbox, change.sandbox.job
    altering = job is not None and job.stage == "trying" and _alters_databases(sandbox, job)
    return altering and bool(trial.list_connected(change.context.services, sandbox))


def recover(change: SandboxTransaction) -> None:
    """Finish or undo the job that a killed command left, if there is one."""
    job, prompter = change.sandbox.job, change.context.prompter
    if job is None:
        if change.sandbox.is_paused:
            change.reload()
        return
    if job.stage == "leaving":
        prompter.say(f"Finishing a move of {change.sandbox.name} that was cut off.")
        _clean_up(change)
        return
    if job.stage == "trying":
        # The new agent may have been answering for a while, so it is withdrawn only if it does not start.
        prompter.say(f"Finishing a {job.kind} of {change.sandbox.name} that was cut off.")
        try:
            _bring_up(change)
            wait_for_channels(change.context, change.sandbox, (), 0)
        except AgentFailure as failure:
            prompter.warn(failure.summary, detail=failure.detail)
        else:
            _finish(change)
            return
    prompter.say(f"Undoing a {job.kind} of {change.sandbox.name} that was cut off.")
    _undo(change)


def _list_active(sandbox: Sandbox) -> list[str]:
    return [channel.id for channel in sandbox.plan.active]


def _enter_stage(change: SandboxTransaction, sandbox: Sandbox, job: UpgradeJob) -> None:
    """Commit a stage in which the agent must not run, and return once it has stopped."""
    change.commit(replace(sandbox, job=job))
    if control.reload(change.context.services, change.sandbox) is None:
        change.context.services.engine(sandbox).stop(sandbox.instance)


def _bring_up(change: SandboxTransaction) -> None:
    control.start(change.context.services, change.sandbox)
    change.reload()


def _finish(change: SandboxTransaction) -> None:
    job = change.sandbox.job
    assert job
    kept = add_snapshot(job.previous_record.snapshots, job.snapshot, change.sandbox.record.agent_version)
    # A stopped sandbox was only started to be verified.
    running = job.previous_record.running or job.previous_record.state is not State.BUILT
    leaving = replace(job, stage="leaving") if job.move else None
    finished = bots.queue_dropped_files(replace(change.sandbox, job=leaving), job.previous_plan)
    change.commit(finished.with_record(snapshots=kept, running=running))
    _clean_up(change)


def _clean_up(change: SandboxTransaction) -> None:
    """Do the steps that follow the final commit of a job that succeeded."""
    if (job := change.sandbox.job) and job.move:
        engine_move.remove_from_engine(change.context, change.sandbox, job.move.origin)
        change.commit(replace(change.sandbox, job=None))
    if not change.sandbox.record.running:
        control.stop(change.context.services, change.sandbox)
    if change.sandbox.is_paused and change.reload():
        wait_for_channels(change.context, change.sandbox, (), 0)
    snapshots.drop_saved_rows(change.context.services, change.sandbox)
    snapshots.prune(change.context.services, change.sandbox)


def _undo(change: SandboxTransaction) -> None:
    """Go back to the old agent. Its snapshot is restored only if the new agent has served nobody."""
    context, job, name = change.context, change.sandbox.job, change.sandbox.name
    if job:
        altered, intact = _alters_databases(change.sandbox, job), True
        if job.stage in ("trying", "withdrawing"):
            job = _abandon_new_agent(change, job)
        if job.move:
            _move_back(change, job, job.move)
        elif job.stage == "replacing" or (job.stage == "withdrawing" and altered and not job.served):
            with context.prompter.working("Restoring the snapshot"):
                _enter_stage(change, _with_previous_image(change.sandbox, job), replace(job, stage="replacing"))
                intact = _try_restore(change, job)
        record, since = job.previous_record, time.time()
        if keeps_databases := altered and job.served:
            record = replace(record, snapshots=add_snapshot(record.snapshots, job.snapshot, record.agent_version))
        change.commit(replace(change.sandbox.with_plan(job.previous_plan), record=record, job=None))
        if keeps_databases:
            _warn_and_log(
                change,
                f"The new agent may have answered somebody, so {name} keeps the databases as it left them.",
                f"If version {job.snapshot.agent_version} cannot use them, `portside rollback {name} --to "
                f"{job.snapshot.number}` restores the earlier ones, and keeps these in a snapshot.",
            )
        if record.running:
            _restart_old_agent(change, since, intact=intact and not keeps_databases)
        else:
            control.stop(context.services, change.sandbox)
        snapshots.drop_saved_rows(context.services, change.sandbox)
    snapshots.prune(context.services, change.sandbox)


def _with_previous_image(sandbox: Sandbox, job: UpgradeJob) -> Sandbox:
    """Return the sandbox with the image that took the job's snapshot. A move or a rollback keeps the current one."""
    if job.move or job.kind == "rollback":
        return sandbox
    return sandbox.with_record(engine_config=job.previous_record.engine_config)


def _abandon_new_agent(change: SandboxTransaction, job: UpgradeJob) -> UpgradeJob:
    """Stop the new agent, and return the job with `served` set."""
    services, sandbox = change.context.services, change.sandbox
    since = SnapshotFiles(services, sandbox, job.snapshot).read_finish_time()
    with change.context.prompter.working("Stopping the new agent"):
        served = job.served or trial.may_have_served(services, sandbox, since)
        served = served or bool(trial.list_connected(services, sandbox))
        job = replace(job, stage="withdrawing", served=served)
        _enter_stage(change, _with_previous_image(sandbox, job), job)
    # It may have answered while it was being stopped.
    job = replace(job, served=served or trial.may_have_served(services, change.sandbox, since))
    change.commit(replace(change.sandbox, job=job))
    return job


def _warn_and_log(change: SandboxTransaction, text: str, remedy: str, detail: str = "") -> None:
    """Warn in the sandbox's log too, since the supervisor may be running this recovery with nobody watching."""
    change.context.prompter.warn(text, remedy, detail=detail)
    log = SandboxLog(change.context.services.folder(change.sandbox))
    log.write("portside", Failure(text, remedy, detail=detail).text)


def _move_back(change: SandboxTransaction, job: UpgradeJob, move: EngineMove) -> None:
    """Undo a move. The new agent is stopped first, and its home is copied back if it has served."""
    if job.stage != "stopping":
        _enter_stage(change, change.sandbox, job)
        if job.served:
            engine_move.copy_home(change.context, change.sandbox, change.sandbox.with_engine(move.origin))
        change.commit(replace(change.sandbox.with_engine(move.origin), job=replace(job, stage="stopping")))
    # Until it has reloaded, the supervisor would recreate the proxy on the new engine.
    with suppress(EngineUnreachable):
        control.reload(change.context.services, change.sandbox)
    engine_move.remove_from_engine(change.context, change.sandbox, move.destination)


def _try_restore(change: SandboxTransaction, job: UpgradeJob) -> bool:
    """Restore the job's snapshot. Return False if it is damaged, since retrying would keep the agent down for good."""
    name = change.sandbox.name
    try:
        SnapshotFiles(change.context.services, change.sandbox, job.snapshot).restore()
    except DamagedSnapshot as failure:
        rollback = f"`portside rollback {name}` or " if job.previous_record.snapshots else ""
        remedy = (
            f"If it cannot use them, try `portside rebuild {name} --agent-version VERSION` with the newer version, "
            f"or go back with {rollback}`portside restore FILE --name NAME`."
        )
        _warn_and_log(change, f"{failure.summary} {name} keeps the agent's current databases.", remedy, failure.detail)
        return False
    return True


def _restart_old_agent(change: SandboxTransaction, since: float, *, intact: bool) -> None:
    context = change.context
    try:
        _bring_up(change)
        live = channel_values.read_live_channels(context.services, change.sandbox)
        find_outage = partial(observe.find_server_error, since=since)
        silent = wait_for_channels(context, change.sandbox, live, since, find_outage)
    except AgentFailure as failure:
        silent = {"": failure}
    context.warn(*silent.values())
    if not silent:
        context.prompter.done(f"{change.sandbox.name} is running {'as it was before' if intact else 'again'}.")
