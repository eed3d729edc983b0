"""Reads the actual state of a sandbox from its supervisor, its engine and its proxy's events. It writes nothing."""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from portside import agents, channels, codec
from portside.domain.events import ProxyEvent
from portside.domain.model import ModelChoice
from portside.domain.model_faults import ANSWERED
from portside.domain.sandbox import Sandbox
from portside.errors import CredentialRejected, EngineUnreachable, Failure, ProviderFailure, TlsFailure, Unreachable
from portside.plan.manifest import WEBHOOK_PORT
from portside.services import Services
from portside.spec import ChannelHealth
from portside.supervisor import protocol

if TYPE_CHECKING:
    from portside.engines.base import Engine
    from portside.supervisor.client.model_health import ModelProblem

# An agent that is cut off keeps trying, so an older failure was a blip. A quiet channel shows no success after it.
_TRANSIENT_SECONDS = 120
# An agent that starts sets its command menu within this time of its first poll.
_SIDE_CALL_SECONDS = 5
# A provider that is partly down answers some calls well, so a success ends an outage only after this many seconds.
_RECOVERY_SECONDS = 10
_HEALTH_SECONDS = 10
_CALL_KINDS = ("reply", "unreachable", "tls")
# Longer than any provider holds a poll open.
POLL_SECONDS = 75


def describe_outdated(name: str, report: protocol.SupervisorStatus) -> str:
    """Say what an outdated supervisor means for the user. Only one of 0.3.0 fails to notice an upgrade."""
    if report.upgraded:
        effect = f"It hands over by itself once the agent is idle. If it cannot, `portside logs {name}` says why."
    else:
        effect = "Until it is replaced, it sends no alert, admits no invited guest, and lacks the newer protections."
    return f"Its supervisor is from before an upgrade of Portside. {effect}"


def get_status(services: Services, sandbox: Sandbox) -> protocol.SupervisorStatus | None:
    """Return the status from the supervisor, or else from the engine. Return None if nothing is running."""
    report = protocol.query_status(services.folder(sandbox))
    if report or not sandbox.has_image:
        return report
    # A stop may have been saved and never have reached the engine.
    if not (sandbox.record.running or protocol.get_managed_marker(services.folder(sandbox)).exists()):
        return None
    from portside.supervisor.client.unattended import query_engine

    return query_engine(services, sandbox)


def get_state(services: Services, sandbox: Sandbox) -> tuple[str, protocol.SupervisorStatus | None]:
    if not sandbox.is_built:
        return "unfinished" if sandbox.is_onboarding else "unbuilt", None
    try:
        report = get_status(services, sandbox)
    except Failure as failure:
        # The supervisor is hung, which is not the same as stopped.
        reason = "its supervisor does not answer"
        report = protocol.SupervisorStatus(agent="failed", reason=reason, apply_error=failure.text)
    if report is None:
        return "stopped", None
    return report.agent if report.agent in ("failed", "unknown") else "running", report


def get_health(services: Services, sandbox: Sandbox, timeout: int = 0) -> Mapping[str, ChannelHealth] | None:
    """Return what the agent reports of its channels, or None while it does not answer."""
    try:
        return query_health(services.engine(sandbox), sandbox, timeout)
    except EngineUnreachable:
        return None


def answer_health(services: Services, sandbox: Sandbox) -> dict[str, object]:
    """Return a supervisor's answer to `request_health`. After a failure it is empty, so the command asks by itself."""
    with suppress(Failure, OSError):
        return {"sandbox": sandbox.id, "health": codec.encode(query_health(services.engine(sandbox), sandbox))}
    return {}


def await_health(
    services: Services, sandbox: Sandbox, request: socket.socket | None
) -> Mapping[str, ChannelHealth] | None:
    """Like `get_health`, but take the answer to `request_health`. A supervisor of an earlier release gives none."""
    answer = protocol.read_answer(request, _HEALTH_SECONDS + 1) if request else {}
    if answer.get("sandbox") == sandbox.id:
        with suppress(KeyError, AttributeError, codec.DecodeError):
            if (health := answer["health"]) is None:
                return None
            return {key: codec.decode(ChannelHealth, each, ignore_unknown=True) for key, each in health.items()}
    return get_health(services, sandbox)


def query_health(engine: "Engine", sandbox: Sandbox, timeout: int = 0) -> Mapping[str, ChannelHealth] | None:
    """Like `get_health`, but raise EngineUnreachable if the engine is unreachable."""
    agent = agents.get(sandbox.agent)
    result = engine.capture(sandbox.instance, agent.health_command(timeout), timeout + _HEALTH_SECONDS)
    return agent.parse_health(result) if result else None


def is_unpaired(sandbox: Sandbox, channel_id: str) -> bool:
    manifest, bot = channels.load_manifests().get(channel_id), sandbox.record.bots.get(channel_id)
    return bool(manifest and manifest.pairs_in_sandbox and not (bot and bot.identity))


def find_model_problem(
    sandbox: Sandbox, events: list[ProxyEvent], choice: ModelChoice | None = None
) -> "ModelProblem | None":
    """Return why the latest chat calls to this model, or else to the primary, failed, if they did."""
    has_failed = any(event.kind == "chat" and event.detail != ANSWERED for event in events)
    if not (choice := choice or sandbox.record.model) or not has_failed:
        return None
    from portside.supervisor.client.model_health import find_problem

    return find_problem(sandbox, events, choice)


def find_last_event(events: list[ProxyEvent], owner: str, since: float = 0) -> ProxyEvent | None:
    """Return the latest event that shows whether this channel's or model's provider works."""
    relevant = [
        event
        for event in events
        if event.owner == owner and event.last_seen >= since and event.kind not in ("group", "chat")
        if event.kind != "unreachable" or event.last_seen > time.time() - _TRANSIENT_SECONDS
        if event.kind != "reply" or event.status in (101, 200, 401, 409)
    ]
    return max(relevant, key=lambda event: event.last_seen, default=None)


def find_refused_poll(events: list[ProxyEvent], channel_id: str) -> ProxyEvent | None:
    """Return a 409 that came just before the channel's last success, since that success was some other call."""
    last = find_last_event(events, channel_id)
    if last is None or last.status != 200:
        return None
    refusals = [each for each in events if each.status == 409]
    return find_last_event(refusals, channel_id, last.last_seen - _SIDE_CALL_SECONDS)


def find_server_error(events: list[ProxyEvent], channel_id: str, since: float) -> Failure | None:
    """Return a 5xx or 429 that the channel's provider has sent since then, unless it has recovered."""
    replies = [each for each in events if (each.kind, each.owner) == ("reply", channel_id) and each.last_seen >= since]
    succeeded_at = max((each.last_seen for each in replies if each.status < 400), default=0)
    for each in replies:
        if (each.status >= 500 or each.status == 429) and each.last_seen > succeeded_at - _RECOVERY_SECONDS:
            return Unreachable(f"{each.host} answers HTTP {each.status}.", "The agent tries again by itself.")
    return None


def find_recent_5xx(events: list[ProxyEvent], channel_id: str, *, transient: bool) -> Failure | None:
    """Apply `find_server_error` to the latest call. Without `transient`, a success within one poll hides the error."""
    calls = [each for each in events if each.owner == channel_id and each.kind in _CALL_KINDS]
    last, now = max(calls, key=lambda each: each.last_seen, default=None), time.time()
    hidden = not transient and any(0 < each.status < 400 and each.last_seen > now - POLL_SECONDS for each in calls)
    if last is None or last.status == 429 or hidden:
        return None
    return find_server_error([last], channel_id, now - _TRANSIENT_SECONDS)


def explain_event(event: ProxyEvent | None, sandbox_name: str, channel_id: str) -> ProviderFailure | None:
    if event is None:
        return None
    remedy = event.remedy or f"Run `portside doctor {sandbox_name}`."
    if event.kind == "tls":
        return TlsFailure(f"The agent has no secure connection to {event.host}.", remedy, detail=event.detail)
    if event.kind == "unreachable":
        summary = event.detail
        return Unreachable(summary, remedy)
    if event.kind == "port":
        remedy = f"Free it, or choose another: `portside channels set {sandbox_name} {channel_id} {WEBHOOK_PORT}=PORT`."
        return ProviderFailure("The webhook's port is unavailable.", remedy, detail=event.detail)
    if event.kind == "refused":
        return Unreachable(f"{event.host} is blocked by the proxy.", f"See `portside network list {sandbox_name}`.")
    if event.status == 401:
        remedy = f"Give a new one with `portside channels rotate {sandbox_name} {channel_id}`."
        return CredentialRejected(f"{event.host} rejects the token.", remedy)
    if event.status == 409 and "webhook" in event.detail.lower():
        remedy = f"`portside doctor {sandbox_name} --fix` offers to delete it."
        return ProviderFailure("The bot has a webhook, so its messages go elsewhere.", remedy)
    if event.status == 409:
        return ProviderFailure("Another program is reading this bot's messages.", "Stop it, or use another bot.")
    return None
