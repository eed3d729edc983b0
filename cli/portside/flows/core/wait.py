"""Waits until the agent reports that its channels are connected, and the proxy has seen their traffic."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from portside import agents, channels
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.errors import AgentFailure, EngineUnreachable, Failure
from portside.plan.manifest import ChannelManifest
from portside.spec import ChannelHealth
from portside.supervisor import protocol
from portside.supervisor.client import observe
from portside.supervisor.protocol import SupervisorStatus

if TYPE_CHECKING:
    from portside.flows.core.context import Context

_BOOT_TIMEOUT = 300
_CONNECT_TIMEOUT = 90
# An agent retries a failed call, so one failure decides nothing.
_ERROR_GRACE_SECONDS = 8
_QUIET_BOOT_SECONDS = 60
# An engine may be unreachable for this long before the wait fails.
_ENGINE_GRACE_SECONDS = 15


def unreachable_error(sandbox: Sandbox, reason: str) -> EngineUnreachable:
    summary = f"Cannot get the status of {sandbox.name}: {sandbox.engine} is unreachable."
    return EngineUnreachable(summary, f"`portside doctor {sandbox.name}` checks the engine.", detail=reason)


def not_paired_error(sandbox_name: str, manifest: ChannelManifest) -> Failure:
    remedy = f"Run `portside start {sandbox_name}` in a terminal, or with --qr-file."
    return Failure(f"{manifest.name} is not paired.", remedy)


def find_channel_error(
    sandbox: Sandbox, channel_id: str, event: ProxyEvent | None, health: ChannelHealth | None
) -> Failure | None:
    """Return why the channel is not working, judging by its last proxy event and the agent's report."""
    manifest = channels.load_manifests().get(channel_id)
    if not (manifest and manifest.pairs_in_sandbox):
        return observe.explain_event(event, sandbox.name, channel_id)
    if health and not observe.is_unpaired(sandbox, channel_id):
        # This channel's traffic is tunnelled, so the proxy sees it fail but never sees it recover.
        if health.connected:
            return None
        if health.unpaired:
            remedy = f"Pair it again with `portside channels rotate {sandbox.name} {channel_id}`."
            return Failure("It is no longer paired: the link was ended, or its keys are gone.", remedy)
    # The channel needs only its first host to connect.
    return observe.explain_event(event, sandbox.name, channel_id) if event and event.host == manifest.hosts[0] else None


def wait_for_channels(
    context: "Context",
    sandbox: Sandbox,
    channel_ids: Collection[str],
    since: float,
    find_outage: Callable[[list[ProxyEvent], str], Failure | None] | None = None,
) -> dict[str, Failure]:
    """Return a failure for each channel that did not connect. Raise if the agent itself does not start.

    `find_outage` is called with the events and a channel id. A provider that it reports as down is not waited for.
    """
    agent = agents.get(sandbox.agent)
    deadline, up = time.monotonic() + _BOOT_TIMEOUT, False
    # The agent's last error, by channel. Unpaired channels are left to the pairing step, which comes later.
    waiting = {channel_id: "" for channel_id in channel_ids if not observe.is_unpaired(sandbox, channel_id)}
    failing_since: dict[str, float] = {}
    silent: dict[str, Failure] = {}
    first_status: SupervisorStatus | None = None
    with context.prompter.working(f"Waiting for {agent.name}") as show:
        show("starting")
        _wait_for_first_call(context, sandbox, waiting, since)
        while time.monotonic() < deadline:
            health, status = _poll_status(context, sandbox)
            first_status = first_status or status
            if status is None:
                raise _build_agent_failure(context, sandbox, "did not start: its supervisor ended")
            if _is_crash_looping(status, first_status or status):
                raise _build_agent_failure(context, sandbox, "did not start", status.reason)
            if health is not None and not up:
                deadline, up = time.monotonic() + _CONNECT_TIMEOUT, True
            for channel_id in list(waiting):
                event = observe.find_last_event(status.events, channel_id, since)
                reported = health.get(channel_id) if health else None
                problem = find_channel_error(sandbox, channel_id, event, reported)
                if find_outage and not (problem or (reported and reported.connected)):
                    problem = find_outage(status.events, channel_id)
                waiting[channel_id] = reported.error if reported else ""
                # The agent's report alone may be stale, or about its previous bot.
                seen = event is not None or not channels.get_manifest(channel_id).calls_at_start
                if reported and reported.connected and seen and not problem:
                    del waiting[channel_id]
                elif not problem:
                    failing_since.pop(channel_id, None)
                elif time.monotonic() - failing_since.setdefault(channel_id, time.monotonic()) > _ERROR_GRACE_SECONDS:
                    summary = f"{channels.get_manifest(channel_id).name} did not connect: {problem.summary}"
                    remedy = f"{problem.remedy} `portside doctor {sandbox.name}` checks it again."
                    silent[channel_id] = Failure(summary, remedy, detail=problem.detail)
                    del waiting[channel_id]
            if up and not waiting:
                break
            show(f"connecting {', '.join(waiting)}" if up else "starting")
            time.sleep(0.25 if up else 0.05)
    if not up:
        raise _build_agent_failure(context, sandbox, f"did not start in {_BOOT_TIMEOUT} seconds")
    protocol.request_probe(context.services.folder(sandbox))
    for channel_id, error in waiting.items():
        summary = f"{channels.get_manifest(channel_id).name} did not connect in {_CONNECT_TIMEOUT} seconds."
        remedy = f"`portside doctor {sandbox.name}` looks for the cause."
        silent[channel_id] = Failure(summary, remedy, detail=error[:300])
    return silent


def require_connected(context: "Context", failures: list[Failure]) -> None:
    """Raise the last failure, after a warning for each of the others. The connected channels keep running."""
    context.warn(*failures[:-1])
    if failures:
        raise failures[-1]


def _wait_for_first_call(context: "Context", sandbox: Sandbox, channel_ids: Collection[str], since: float) -> None:
    """Wait until the proxy sees a call from the agent. Polling the agent itself would slow its boot."""
    callers = [channel_id for channel_id in channel_ids if channels.get_manifest(channel_id).calls_at_start]
    started = time.monotonic()
    while callers and (waited := time.monotonic() - started) < _QUIET_BOOT_SECONDS:
        try:
            status = observe.get_status(context.services, sandbox)
        except EngineUnreachable:
            return
        if status is None or status.agent != "running":
            return
        if any(observe.find_last_event(status.events, channel_id, since) for channel_id in callers):
            # The time from the first call to the first poll is about the same share of the boot on any machine.
            time.sleep(waited / 6)
            return
        # Poll often at first, since an agent that only reloads is quick.
        time.sleep(min(0.25, 0.02 + waited / 10))


def _is_crash_looping(status: SupervisorStatus, first_status: SupervisorStatus) -> bool:
    """Return True if the agent has failed or keeps crashing. Crashes that it has recovered from do not count."""
    recovered = status.agent == "running" and status.crashes == first_status.crashes
    return status.agent == "failed" or (status.crashes > 1 and not recovered)


def _poll_status(
    context: "Context", sandbox: Sandbox
) -> tuple[Mapping[str, ChannelHealth] | None, SupervisorStatus | None]:
    deadline = time.monotonic() + _ENGINE_GRACE_SECONDS
    while True:
        try:
            health = observe.get_health(context.services, sandbox, timeout=2)
            status = observe.get_status(context.services, sandbox)
            if status and status.agent == "unknown":
                raise unreachable_error(sandbox, status.reason)
            return health, status
        except EngineUnreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _build_agent_failure(context: "Context", sandbox: Sandbox, what_happened: str, reason: str = "") -> AgentFailure:
    """Build the failure, with the supervisor's `reason` and the agent's last distinct log lines as its detail."""
    # Imported late, since the reports load this module and may need no engine.
    from portside.supervisor.engine_log import open_log

    # A log line is "DATE TIME SOURCE: TEXT".
    fields = [line.split(" ", 3) for line in open_log(context.services, sandbox).tail(30)]
    newest_first = dict.fromkeys(each[3][:160] for each in reversed(fields) if each[2:-1] == ["agent:"] and each[3])
    detail = "\n".join([reason and f"Cause: {reason.rstrip('.')}.", *list(newest_first)[:12][::-1]])
    summary = f"{agents.get(sandbox.agent).name} {what_happened}."
    return AgentFailure(summary, f"See `portside logs {sandbox.name}`.", detail=detail)
