"""Checks the new agent of a rebuild or rollback: whether it has served anybody, and why a channel is silent."""

from contextlib import suppress

from portside import channels
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Values
from portside.errors import Failure, ProviderFailure, RateLimited, Unreachable
from portside.flows.core.context import Context
from portside.flows.credentials import channel_secrets
from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.client import observe


def list_connected(services: Services, sandbox: Sandbox) -> list[str]:
    """Return the channels that the agent says are connected."""
    health = observe.get_health(services, sandbox) or {}
    return [channel_id for channel_id, state in health.items() if state.connected]


def may_have_served(services: Services, sandbox: Sandbox, since: float) -> bool:
    """Return True if a provider has accepted a call since then. The proxy cannot tell a greeting from a reply."""
    return any(each.kind == "reply" and each.status < 400 for each in _read_events(services, sandbox, since))


def find_outage(
    context: Context, before: Sandbox, target: Sandbox, channel_id: str, values: Values, since: float
) -> str:
    """Return the evidence that a silent channel's provider is down, or "" if the change may be the cause."""
    if not channel_secrets.has_same_connection(before, target, channel_id):
        return ""
    events = _read_events(context.services, target, since)
    if error := observe.find_server_error(events, channel_id, since):
        return error.message
    event = observe.find_last_event(events, channel_id)
    # After a move, it may be the new engine that cannot reach the provider.
    if event and event.kind == "unreachable" and target.engine == before.engine:
        return event.detail
    # An agent that backs off leaves no recent event, so the provider is asked.
    try:
        channel_secrets.verify(context, target, channels.get_manifest(channel_id), values)
    except ProviderFailure as failure:
        return failure.message if isinstance(failure, Unreachable | RateLimited) else ""
    return ""


def _read_events(services: Services, sandbox: Sandbox, since: float) -> list[ProxyEvent]:
    status = None
    with suppress(Failure):
        status = observe.get_status(services, sandbox)
    return [each for each in protocol.read_events(services.folder(sandbox), status) if each.last_seen >= since]
