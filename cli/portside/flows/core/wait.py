"""Waits until the agent says that its channels are connected, and the proxy has seen that they are."""

import time
from collections.abc import Callable, Collection, Mapping

from portside import agents, channels
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.errors import AgentFailure, EngineUnreachable, Failure
from portside.flows.core.context import Context
from portside.plan.manifest import ChannelManifest
from portside.spec import ChannelHealth
from portside.supervisor import protocol
from portside.supervisor.client import observe
from portside.supervisor.client.observe import is_unpaired
from portside.supervisor.engine_log import open_log
from portside.supervisor.protocol import SupervisorStatus

_BOOT_TIMEOUT = 300
_CONNECT_TIMEOUT = 90
# An agent retries a failed call, so one failure decides nothing.
_ERROR_GRACE_SECONDS = 8
_QUIET_BOOT_SECONDS = 60
# An engine that is away for less than this has only hiccuped.
_ENGINE_GRACE_SECONDS = 15


def unreachable_error(sandbox: Sandbox, reason: str) -> EngineUnreachable:
    return EngineUnreachable(
        f"How {sandbox.name} is doing is unknown, since {sandbox.engine} cannot be asked. {reason}".strip(),
        f"`portside doctor {sandbox.name}` checks the engine.",
    )


def not_paired_error(sandbox_name: str, manifest: ChannelManifest) -> Failure:
    return Failure(
        f"{manifest.name} is not paired.",
        f"Run `portside start {sandbox_name}` in a terminal, or with --qr-file.",
    )


def find_channel_error(
    sandbox: Sandbox, channel_id: str, event: ProxyEvent | None, health: ChannelHealth | None
) -> Failure | None:
    manifest = channels.load_manifests().get(channel_id)
    if not (manifest and manifest.pairs_in_sandbox):
        return observe.explain_event(event, sandbox.name, channel_id)
    if health and not is_unpaired(sandbox, channel_id):
        # Its traffic is tunnelled, so the proxy sees it fail but never sees it recover.
        if health.connected:
            return None
        if health.unpaired:
            return Failure(
                "It is no longer paired: the link was ended, or its keys are gone.",
                f"Pair it again with `portside channels rotate {sandbox.name} {channel_id}`.",
            )
    # It connects to its first host, and can do without the others.
    vital = event is not None and event.host == manifest.hosts[0]
    return observe.explain_event(event, sandbox.name, channel_id) if vital else None


def wait_for_channels(
    context: Context,
    sandbox: Sandbox,
    channel_ids: Collection[str],
    since: float,
    find_outage: Callable[[list[ProxyEvent], str], Failure | None] | None = None,
) -> dict[str, Failure]:
    """Return why each channel that did not connect did not. Raise if the agent itself does not come up.

    With `find_outage`, which is given the events and a channel, a provider that is down is not waited for.
    """
    agent = agents.get(sandbox.agent)
    deadline, up = time.monotonic() + _BOOT_TIMEOUT, False
    # Pairing comes once the agent is up, and does its own waiting.
    waiting = {channel_id: "" for channel_id in channel_ids if not is_unpaired(sandbox, channel_id)}
    troubled: dict[str, float] = {}
    silent: dict[str, Failure] = {}
    earlier: SupervisorStatus | None = None
    with context.prompter.working(f"Waiting for {agent.name}") as detail:
        detail("starting")
        _wait_for_first_call(context, sandbox, waiting, since)
        while time.monotonic() < deadline:
            health, report = _poll_status(context, sandbox)
            earlier = earlier or report
            if report is None or _is_crash_looping(report, earlier or report):
                raise _build_agent_failure(context, sandbox, report.reason if report else "its supervisor ended")
            if health is not None and not up:
                deadline, up = time.monotonic() + _CONNECT_TIMEOUT, True
            for channel_id in list(waiting):
                contact = observe.find_last_event(report.events, channel_id, since)
                claimed = health.get(channel_id) if health else None
                trouble = find_channel_error(sandbox, channel_id, contact, claimed)
                if find_outage and not (trouble or (claimed and claimed.connected)):
                    trouble = find_outage(report.events, channel_id)
                waiting[channel_id] = claimed.error if claimed else ""
                # The agent's word alone may be stale, or about the bot that it had before.
                seen = contact is not None or not channels.get_manifest(channel_id).calls_at_start
                if claimed and claimed.connected and seen and not trouble:
                    del waiting[channel_id]
                elif not trouble:
                    troubled.pop(channel_id, None)
                elif time.monotonic() - troubled.setdefault(channel_id, time.monotonic()) > _ERROR_GRACE_SECONDS:
                    name = channels.get_manifest(channel_id).name
                    remedy = f"{trouble.remedy} `portside doctor {sandbox.name}` checks it again."
                    silent[channel_id] = Failure(f"{name} did not connect: {trouble.message}", remedy)
                    del waiting[channel_id]
            if up and not waiting:
                break
            detail(f"connecting {', '.join(waiting)}" if up else "starting")
            time.sleep(0.25 if up else 0.05)
    if not up:
        raise _build_agent_failure(context, sandbox, f"it was not up after {_BOOT_TIMEOUT} seconds")
    protocol.request_probe(context.services.folder(sandbox))
    for channel_id, error in waiting.items():
        name = channels.get_manifest(channel_id).name
        silent[channel_id] = Failure(
            f"{name} did not connect in {_CONNECT_TIMEOUT} seconds. {error[:300]}".strip(),
            f"`portside doctor {sandbox.name}` looks for the cause.",
        )
    return silent


def require_connected(context: Context, failures: list[Failure]) -> None:
    """The other channels go on answering, but this is no success."""
    for failure in failures[:-1]:
        context.prompter.warn(failure.message, failure.remedy)
    if failures:
        raise failures[-1]


def _wait_for_first_call(context: Context, sandbox: Sandbox, channel_ids: Collection[str], since: float) -> None:
    """Asking a booting agent how it is slows its boot, so watch only the proxy until it calls out."""
    callers = [channel_id for channel_id in channel_ids if channels.get_manifest(channel_id).calls_at_start]
    started = time.monotonic()
    while callers and (waited := time.monotonic() - started) < _QUIET_BOOT_SECONDS:
        try:
            report = observe.get_status(context.services, sandbox)
        except EngineUnreachable:
            return
        if report is None or report.agent != "running":
            return
        if any(observe.find_last_event(report.events, channel_id, since) for channel_id in callers):
            # From its first call to its first poll takes a like share of the boot on any machine.
            time.sleep(waited / 6)
            return
        # Often at first, for an agent that only reloads.
        time.sleep(min(0.25, 0.02 + waited / 10))


def _is_crash_looping(report: SupervisorStatus, earlier: SupervisorStatus) -> bool:
    """The count stays for as long as the agent runs, so exits that it has got over are not held against it."""
    got_over = report.agent == "running" and report.crashes == earlier.crashes
    return report.agent == "failed" or (report.crashes > 1 and not got_over)


def _poll_status(
    context: Context, sandbox: Sandbox
) -> tuple[Mapping[str, ChannelHealth] | None, SupervisorStatus | None]:
    deadline = time.monotonic() + _ENGINE_GRACE_SECONDS
    while True:
        try:
            health = observe.get_health(context.services, sandbox, timeout=2)
            report = observe.get_status(context.services, sandbox)
            if report and report.agent == "unknown":
                raise unreachable_error(sandbox, report.reason)
        except EngineUnreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
        else:
            return health, report


def _build_agent_failure(context: Context, sandbox: Sandbox, reason: str) -> AgentFailure:
    said = [line.partition(" agent: ")[2] for line in open_log(context.services, sandbox).tail(30)]
    last_words = list(dict.fromkeys(line[:160] for line in reversed(said) if line))[:12][::-1]
    return AgentFailure(
        "\n  ".join([f"{agents.get(sandbox.agent).name} did not start: {reason.rstrip('.')}.", *last_words]),
        f"`portside logs {sandbox.name}` has the rest.",
    )
