"""Applies a change to a running sandbox, and rolls it back if the agent then fails."""

import time
from collections.abc import Callable, Collection

from portside import channels
from portside.domain.narrowing import keep_lower_caps, keep_restrictions
from portside.domain.sandbox import Sandbox
from portside.domain.tool_keys import keep_read_only
from portside.errors import EngineUnreachable, Failure
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import pairing
from portside.flows.deploy import engine_choice, prepare, trial
from portside.launch import channel_values
from portside.plan.change import describe_changes
from portside.supervisor.client import observe

# An agent that reloads in place answers as before until it has read the new config.
_RELOAD_SECONDS = 2


def may_be_running(change: SandboxTransaction) -> bool:
    """Return True if the sandbox is running or its state is unknown."""
    return observe.get_status(change.context.services, change.sandbox) is not None


def apply_with_rollback(
    change: SandboxTransaction,
    target: Sandbox,
    wait_for: Collection[str] = (),
    exclusive: Collection[str] = (),
    *,
    watch_channels: bool = False,
    check: Callable[[], None] = lambda: None,
) -> bool:
    """Commit `target`, reload, and wait for the `wait_for` channels to connect. Return True if anything changed.

    With `watch_channels`, for a change that may break anything, also roll back if a connected channel drops.
    A failure of `check`, which is called once the agent is up, rolls back too.
    """
    context, before = change.context, change.sandbox
    connected = trial.list_connected(context.services, before) if watch_channels and may_be_running(change) else []
    engine_choice.refuse_loopback(context, target)
    # An image must hold every channel of a sandbox that is meant to run, since its engine may start it at any time.
    if before.outlives_supervisor or may_be_running(change):
        target = prepare.install_for_change(context, before, target)
    since = time.time()
    if not change.commit(target, exclusive):
        return False
    status = change.reload()
    if status is None or not (context.verify or status.agent == "running"):
        return True
    try:
        # Unverified channels are not awaited, but the agent's reload still is.
        live = channel_values.read_live_channels(context.services, change.sandbox) if context.verify else {}
        silent = wait_for_channels(context, change.sandbox, [key for key in wait_for if key in live], since)
        if watch_channels:
            time.sleep(_RELOAD_SECONDS)
            watched = [key for key in connected if key in live and before.plan.channel(key)]
            for dropped in wait_for_channels(context, change.sandbox, watched, 0).values():
                raise dropped
        check()
    except EngineUnreachable as failure:
        raise failure.reword(remedy=f"{failure.remedy} The change stays.") from None
    except Failure as failure:
        raise failure.reword(remedy=f"{failure.remedy} {_roll_back(change, before)}") from None
    require_connected(context, list(pairing.pair_pending(change, wait_for, silent).values()))
    return True


def _roll_back(change: SandboxTransaction, before: Sandbox) -> str:
    """Undo the last commit, except where it narrowed access. Return a sentence that says what stays."""
    attempted = change.sandbox
    plan = keep_restrictions(before.plan, attempted.plan, channels.load_manifests())
    kept = keep_read_only(before if plan == before.plan else before.with_plan(plan), attempted)
    kept = keep_lower_caps(kept, attempted)
    change.commit(kept)
    change.reload()
    if kept == before:
        return "The change was taken back."
    undone = (kept.record.tool_keys, kept.record.budget) != (attempted.record.tool_keys, attempted.record.budget)
    if describe_changes(plan, attempted.plan) or undone:
        return "The change was taken back, except that the access that it removed stays removed."
    return "The change stays, since it narrows access."
