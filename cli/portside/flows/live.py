"""Gets a committed change to a running sandbox, and takes it back if the agent cannot bear it."""

import time
from collections.abc import Collection
from dataclasses import replace

from portside.errors import Failure
from portside.flows import lifecycle, pairing, runtime
from portside.flows.change import Change
from portside.flows.readiness import await_channels
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, wiring


def is_up(change: Change) -> bool:
    return control.status(change.context.site.folder(change.sandbox)) is not None


def go_live(change: Change, target: Sandbox, awaited: Collection[str] = (), exclusive: Collection[str] = ()) -> bool:
    """Commit, reload, and wait for these channels to connect. Return whether anything changed."""
    context, before = change.context, change.sandbox
    if is_up(change):
        runtime.install(context, target)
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
    except Failure as failure:
        change.commit(replace(before, revision=change.sandbox.revision))
        change.reload()
        failure.remedy += " The change was taken back."
        raise
    lifecycle.require_connected(context, list(pairing.complete(change, awaited, silent).values()))
    return True
