"""Gets a committed change to a running sandbox, and takes it back if the agent then fails."""

import time
from collections.abc import Collection

from portside import channels
from portside.domain.narrowing import keep_restrictions
from portside.domain.sandbox import Sandbox
from portside.errors import EngineUnreachable, Failure
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import pairing
from portside.flows.deploy import engine_choice, prepare
from portside.launch import channel_setup
from portside.plan.change import describe_changes
from portside.supervisor.client import observe

# An agent that reloads in place answers as before until it has noticed the new file.
_RELOAD_SECONDS = 2


def may_be_running(change: SandboxTransaction) -> bool:
    """One whose engine cannot be asked is not known to be down."""
    return observe.get_status(change.context.services, change.sandbox) is not None


def apply_with_rollback(
    change: SandboxTransaction,
    target: Sandbox,
    wait_for: Collection[str] = (),
    exclusive: Collection[str] = (),
    *,
    watch_channels: bool = False,
) -> bool:
    """Commit, reload, and wait for these channels to connect. Return whether anything changed.

    A `watched` change may do anything to the agent, so it is also taken back if a channel that was connected drops.
    """
    context, before = change.context, change.sandbox
    health = observe.get_health(context.services, before) if watch_channels and may_be_running(change) else None
    connected = [key for key, claimed in (health or {}).items() if claimed.connected and before.plan.channel(key)]
    engine_choice.refuse_loopback(context, target)
    # An image must hold every channel of a sandbox that is meant to run, since its engine may start it at any time.
    if before.outlives_supervisor or may_be_running(change):
        target = prepare.install_for_change(context, before, target)
    since = time.time()
    if not change.commit(target, exclusive):
        return False
    report = change.reload()
    if report is None or not (context.verify or report.agent == "running"):
        return True
    try:
        # Unverified channels are not awaited, but the agent's reload still is.
        live = channel_setup.read_live_channels(context.services, change.sandbox) if context.verify else {}
        silent = wait_for_channels(context, change.sandbox, [key for key in wait_for if key in live], since)
        if watch_channels:
            _require_still_connected(change, [key for key in connected if key in live])
    except EngineUnreachable as failure:
        failure.remedy += " The change stays."
        raise
    except Failure as failure:
        failure.remedy += f" {_roll_back(change, before)}"
        raise
    require_connected(context, list(pairing.pair_pending(change, wait_for, silent).values()))
    return True


def _roll_back(change: SandboxTransaction, before: Sandbox) -> str:
    """Undo the last commit, except where it narrowed access. Return a sentence that says what stays."""
    attempted = change.sandbox
    plan = keep_restrictions(before.plan, attempted.plan, channels.load_manifests())
    change.commit(before if plan == before.plan else before.with_plan(plan))
    change.reload()
    if plan == before.plan:
        return "The change was taken back."
    if describe_changes(plan, attempted.plan):
        return "The change was taken back, except that the access it took away stays away."
    return "The change stays, since it narrows access."


def _require_still_connected(change: SandboxTransaction, channel_ids: Collection[str]) -> None:
    time.sleep(_RELOAD_SECONDS)
    for failure in wait_for_channels(change.context, change.sandbox, channel_ids, 0).values():
        raise failure
