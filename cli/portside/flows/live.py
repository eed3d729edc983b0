"""Gets a committed change to a running sandbox, and takes it back if the agent then fails."""

import time
from collections.abc import Collection
from dataclasses import replace

from portside import channels
from portside.errors import EngineUnreachable, Failure
from portside.flows import pairing, placing, runtime
from portside.flows.change import Change
from portside.flows.readiness import await_channels, require_connected
from portside.plan.change import differences
from portside.plan.narrowing import keep_narrowing
from portside.plan.sandbox import Sandbox
from portside.supervisor import observe, wiring

# An agent that reloads in place answers as before until it has noticed the new file.
_NOTICE_SECONDS = 2


def is_up(change: Change) -> bool:
    """One whose engine cannot be asked is not known to be down."""
    return observe.report_of(change.context.site, change.sandbox) is not None


def go_live(
    change: Change,
    target: Sandbox,
    awaited: Collection[str] = (),
    exclusive: Collection[str] = (),
    *,
    watched: bool = False,
) -> bool:
    """Commit, reload, and wait for these channels to connect. Return whether anything changed.

    A `watched` change may do anything to the agent, so it is also taken back if a channel that was connected drops.
    """
    context, before = change.context, change.sandbox
    health = observe.health_of(context.site, before) if watched and is_up(change) else None
    connected = [key for key, claimed in (health or {}).items() if claimed.connected and before.plan.channel(key)]
    placing.refuse_loopback(context, target)
    # An image must hold every channel of a sandbox that is meant to run, since its engine may start it at any time.
    if observe.outlives_supervisor(before) or is_up(change):
        target = runtime.install_for_change(context, before, target)
    since = time.time()
    if not change.commit(target, exclusive):
        return False
    report = change.reload()
    if report is None or not (context.verify or report.agent == "running"):
        return True
    try:
        # Unverified channels are not awaited, but the agent's reload still is.
        live = wiring.live_channels(context.site, change.sandbox) if context.verify else {}
        silent = await_channels(context, change.sandbox, [key for key in awaited if key in live], since)
        if watched:
            _require_steady(change, [key for key in connected if key in live])
    except EngineUnreachable as failure:
        failure.remedy += " The change stays."
        raise
    except Failure as failure:
        failure.remedy += f" {_take_back(change, before)}"
        raise
    require_connected(context, list(pairing.complete(change, awaited, silent).values()))
    return True


def _take_back(change: Change, before: Sandbox) -> str:
    """Undo the last commit, except where it narrowed access. Return a sentence that says what stays."""
    attempted = change.sandbox
    plan = keep_narrowing(before.plan, attempted.plan, channels.manifests())
    change.commit(replace(before if plan == before.plan else before.with_plan(plan), revision=attempted.revision))
    change.reload()
    if plan == before.plan:
        return "The change was taken back."
    if differences(plan, attempted.plan):
        return "The change was taken back, except that the access it took away stays away."
    return "The change stays, since it narrows access."


def _require_steady(change: Change, channel_ids: Collection[str]) -> None:
    time.sleep(_NOTICE_SECONDS)
    for failure in await_channels(change.context, change.sandbox, channel_ids, 0).values():
        raise failure
