"""Replaces a running agent as one job, which is journalled so that any later command can finish or undo it."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from portside import channels
from portside.errors import AgentFailure, EngineUnreachable, Failure
from portside.flows import credentials, host, moving, pairing, snapshots, trial
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.flows.readiness import await_channels
from portside.flows.snapshots import DamagedSnapshot, SnapshotFiles
from portside.plan.narrowing import keep_narrowing
from portside.plan.sandbox import Job, Move, Sandbox, Snapshot
from portside.plan.snapshot_history import add_snapshot
from portside.supervisor import handle, wiring
from portside.supervisor.log import Log


@contextmanager
def changing(context: Context, name: str) -> Iterator[Change]:
    """Take the sandbox's lock, read it again, and deal with whatever a killed command left."""
    context.site.store.get(name)
    with change_lock(context, name):
        change = Change(context, context.site.store.get(name))
        recover(change)
        yield change


def replace_agent(change: Change, target: Sandbox, required: Collection[str], back_to: Snapshot | None = None) -> None:
    """Stop, snapshot, start `target`, verify, commit. If a required channel stays silent, go back.

    Nothing that the new agent wrote is discarded once it may have answered somebody.
    If `target` is on another engine, the home is copied there once the agent has stopped.
    """
    context, site, before = change.context, change.context.site, change.sandbox
    move = Move(before.berth, target.berth) if target.engine != before.engine else None
    snapshot = snapshots.next_snapshot(site, before, back_to)
    undo_plan = keep_narrowing(before.plan, target.plan, channels.manifests())
    job = Job("rollback" if back_to else "rebuild", "stopping", snapshot, undo_plan, before.record, move)
    # Files are unpacked by code in the image, and only one of this release is sure to guard approvals.
    packer = before.at(target.berth) if back_to else before
    files = SnapshotFiles(site, packer, job.snapshot)
    earlier = SnapshotFiles(site, packer, back_to) if back_to else None
    required = [channel_id for channel_id in required if _counts(change, channel_id)]
    try:
        with context.prompter.working("Copying the agent's databases"):
            wanted = earlier.size() if earlier else 0
            # Once for what changes before the stop, and once for what a new version makes of its databases.
            host.require_room(site.store.home, (2 * files.begin() + wanted) >> 20, "PORTSIDE_HOME")
        with context.prompter.working("Stopping the agent"):
            _enter(change, before, job)
            job = replace(job, snapshot=files.finish())
            if earlier:
                _enter(change, packer, replace(job, stage="replacing"))
                earlier.restore()
        if move:
            moving.carry_home(context, before, target)
        since = time.time()
        trying = replace(target.with_record(running=True), job=replace(job, stage="trying"))
        change.commit(replace(trying, revision=change.sandbox.revision), exclusive=() if back_to else _active(target))
        _bring_up(change)
        _verify(change, before, required, since)
    except (Failure, OSError, KeyboardInterrupt) as error:
        if move:
            # Ctrl-C may have fallen inside a commit, and which engine has the agent must not be guessed.
            change.sandbox = site.store.get(before.name)
        if isinstance(error, EngineUnreachable) and change.sandbox.job and change.sandbox.job.stage == "trying":
            # The new agent may be answering, so the old one must not be started beside it.
            error.remedy += f"\nOnce it answers, `portside start {before.name}` finishes or undoes the {job.kind}."
            raise
        if not isinstance(error, AgentFailure) and _must_stay(change):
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
        for failure in pairing.complete(change, _active(change.sandbox), {}).values():
            context.prompter.warn(failure.message, failure.remedy)


def _verify(change: Change, before: Sandbox, required: Collection[str], since: float) -> None:
    """Raise if a required channel stays silent while its provider is fine."""
    context = change.context
    live = wiring.live_channels(context.site, change.sandbox)
    silent = await_channels(context, change.sandbox, live, since, partial(trial.find_server_error, since=since))
    for channel_id, failure in silent.items():
        if channel_id not in required:
            context.prompter.warn(failure.message, failure.remedy)
        elif outage := trial.find_outage(context, before, change.sandbox, channel_id, live[channel_id], since):
            context.prompter.warn(
                f"{channels.manifest(channel_id).name} is down, so that channel is not checked: {outage}",
                f"The agent keeps trying. `portside status {before.name}` shows when it has connected.",
            )
        else:
            raise failure


def _alters_databases(sandbox: Sandbox, job: Job) -> bool:
    """Return False if the old agent can go on with the databases as the new one leaves them."""
    return job.kind == "rollback" or sandbox.record.agent_version != job.previous_record.agent_version


def _must_stay(change: Change) -> bool:
    """Return True if the new agent takes messages, into databases that the old one may misread."""
    sandbox, job = change.sandbox, change.sandbox.job
    if not (job and job.stage == "trying" and _alters_databases(sandbox, job)):
        return False
    return bool(trial.list_connected(change.context.site, sandbox))


def _counts(change: Change, channel_id: str) -> bool:
    """Keys in the sandbox cannot be proved beforehand, so they count against the new agent only if they worked."""
    if not channels.manifest(channel_id).pairs_inside:
        return True
    return channel_id in trial.list_connected(change.context.site, change.sandbox)


def recover(change: Change) -> None:
    job, prompter = change.sandbox.job, change.context.prompter
    if job is None:
        if change.sandbox.held:
            change.reload()
        return
    if job.stage == "leaving":
        prompter.say(f"Finishing a move of {change.sandbox.name} that was cut off.")
        _tidy(change)
        return
    if job.stage == "trying":
        # It may have been talking for a while, so only an agent that does not come up is withdrawn.
        prompter.say(f"Finishing a {job.kind} of {change.sandbox.name} that was cut off.")
        try:
            _bring_up(change)
            await_channels(change.context, change.sandbox, (), 0)
        except AgentFailure as failure:
            prompter.warn(failure.message)
        else:
            _finish(change)
            return
    prompter.say(f"Undoing a {job.kind} of {change.sandbox.name} that was cut off.")
    _undo(change)


def _active(sandbox: Sandbox) -> list[str]:
    return [channel.id for channel in sandbox.plan.active]


def _enter(change: Change, sandbox: Sandbox, job: Job) -> None:
    """Commit a stage that holds the agent down, and return once it is down."""
    change.commit(replace(sandbox, job=job, revision=change.sandbox.revision))
    if handle.reload(change.context.site, change.sandbox) is None:
        change.context.site.engine(sandbox).stop(sandbox.instance)


def _bring_up(change: Change) -> None:
    handle.start(change.context.site, change.sandbox)
    change.reload()


def _finish(change: Change) -> None:
    job = change.sandbox.job
    assert job
    kept = add_snapshot(job.previous_record.snapshots, job.snapshot, change.sandbox.record.agent_version)
    # A stopped sandbox was only started to be verified.
    running = job.previous_record.running or job.previous_record.phase != "built"
    left = replace(job, stage="leaving") if job.move else None
    finished = credentials.without_dropped_files(replace(change.sandbox, job=left), job.previous_plan)
    change.commit(finished.with_record(snapshots=kept, running=running))
    _tidy(change)


def _tidy(change: Change) -> None:
    """What follows the commit from which there is no way back."""
    if (job := change.sandbox.job) and job.move:
        moving.vacate(change.context, change.sandbox, job.move.origin)
        change.commit(replace(change.sandbox, job=None))
    if not change.sandbox.record.running:
        handle.stop(change.context.site, change.sandbox)
    if change.sandbox.held and change.reload():
        await_channels(change.context, change.sandbox, (), 0)
    snapshots.drop_rows_set_aside(change.context.site, change.sandbox)
    snapshots.prune(change.context.site, change.sandbox)


def _undo(change: Change) -> None:
    context, job = change.context, change.sandbox.job
    if job:
        altered, whole = _alters_databases(change.sandbox, job), True
        if job.stage in ("trying", "withdrawing"):
            job = _withdraw(change, job)
        if job.move:
            _move_back(change, job, job.move)
        elif job.stage == "replacing" or (job.stage == "withdrawing" and altered and not job.served):
            with context.prompter.working("Restoring the snapshot"):
                _enter(change, _with_proven_image(change.sandbox, job), replace(job, stage="replacing"))
                whole = _restored(change, job.snapshot)
        record, since = job.previous_record, time.time()
        if altered and job.served:
            whole = False
            record = replace(record, snapshots=add_snapshot(record.snapshots, job.snapshot, record.agent_version))
        change.commit(replace(change.sandbox.with_plan(job.previous_plan), record=record, job=None))
        if altered and job.served:
            _report_kept_databases(change, job.snapshot)
        if record.running:
            _back_up_again(change, since, whole=whole)
        else:
            handle.stop(context.site, change.sandbox)
        snapshots.drop_rows_set_aside(context.site, change.sandbox)
    snapshots.prune(context.site, change.sandbox)


def _with_proven_image(sandbox: Sandbox, job: Job) -> Sandbox:
    """Return it with the image that took the job's snapshot. In a move it stays where it is."""
    if job.move or job.kind == "rollback":
        return sandbox
    return sandbox.with_record(placement=job.previous_record.placement)


def _withdraw(change: Change, job: Job) -> Job:
    """Stop the new agent, and return the job with the verdict on whether it served anybody."""
    site, sandbox = change.context.site, change.sandbox
    since = SnapshotFiles(site, sandbox, job.snapshot).finished_at()
    with change.context.prompter.working("Stopping the new agent"):
        served = job.served or trial.may_have_served(site, sandbox, since) or bool(trial.list_connected(site, sandbox))
        job = replace(job, stage="withdrawing", served=served)
        _enter(change, _with_proven_image(sandbox, job), job)
    # It may have answered while it was being stopped.
    job = replace(job, served=served or trial.may_have_served(site, change.sandbox, since))
    change.commit(replace(change.sandbox, job=job))
    return job


def _report_kept_databases(change: Change, snapshot: Snapshot) -> None:
    name = change.sandbox.name
    message = f"The new agent may have answered somebody, so {name} keeps the databases as it left them."
    remedy = (
        f"If version {snapshot.agent_version} cannot use them, `portside rollback {name} --to {snapshot.number}` "
        "restores the earlier ones, and keeps these in a snapshot."
    )
    change.context.prompter.warn(message, remedy)
    # The supervisor may have begun this recovery, with nobody watching.
    Log(change.context.site.folder(change.sandbox)).write("portside", f"{message} {remedy}")


def _move_back(change: Change, job: Job, move: Move) -> None:
    """The old engine gets the sandbox back only once the new agent is surely down, and with all that it answered."""
    if job.stage != "stopping":
        _enter(change, change.sandbox, job)
        if job.served:
            moving.carry_home(change.context, change.sandbox, change.sandbox.at(move.origin))
        change.commit(replace(change.sandbox.at(move.origin), job=replace(job, stage="stopping")))
    # Until it has let go of the new engine, its supervisor would put a proxy back there.
    with suppress(EngineUnreachable):
        handle.reload(change.context.site, change.sandbox)
    moving.vacate(change.context, change.sandbox, move.destination)


def _restored(change: Change, snapshot: Snapshot) -> bool:
    """A damaged snapshot never mends, so to wait for it would hold the agent down for good."""
    site, name = change.context.site, change.sandbox.name
    try:
        SnapshotFiles(site, change.sandbox, snapshot).restore()
    except DamagedSnapshot as failure:
        loss = f"{failure.message} So {name} goes on with the agent's databases as they are now."
        earlier = (
            f"`portside rollback {name}` or "
            if change.sandbox.job and change.sandbox.job.previous_record.snapshots
            else ""
        )
        remedy = f"If it cannot use them, try `portside rebuild {name} --agent-version VERSION` with the newer version"
        change.context.prompter.warn(loss, f"{remedy}, or go back with {earlier}`portside restore FILE --name NAME`.")
        # The supervisor may have begun this recovery, with nobody watching.
        Log(site.folder(change.sandbox)).write("portside", loss)
        return False
    return True


def _back_up_again(change: Change, since: float, *, whole: bool) -> None:
    context = change.context
    try:
        _bring_up(change)
        live = wiring.live_channels(context.site, change.sandbox)
        silent = await_channels(context, change.sandbox, live, since, partial(trial.find_server_error, since=since))
    except AgentFailure as failure:
        silent = {"": failure}
    for reason in silent.values():
        context.prompter.warn(reason.message, reason.remedy)
    if not silent:
        context.prompter.done(f"{change.sandbox.name} is running {'as it was before' if whole else 'again'}.")
