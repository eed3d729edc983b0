"""Judges the new agent of a rebuild or rollback: whether it has served anybody, and whose fault a silence is."""

from collections.abc import Mapping
from contextlib import suppress

from portside import channels
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, ProviderFailure, RateLimited, Unreachable
from portside.flows.core.context import Context
from portside.flows.credentials import channel_secrets
from portside.services import Services
from portside.supervisor import protocol
from portside.supervisor.client import observe

# A provider that is partly down answers some calls well, so a success ends an outage only after this many seconds.
_RECOVERY_SECONDS = 10


def list_connected(services: Services, sandbox: Sandbox) -> list[str]:
    """Return the channels that the agent says are connected."""
    health = observe.get_health(services, sandbox) or {}
    return [channel_id for channel_id, state in health.items() if state.connected]


def may_have_served(services: Services, sandbox: Sandbox, since: float) -> bool:
    """Return True if a provider has accepted a call of the agent since then.

    The proxy does not tell a greeting from a conversation, so either counts.
    """
    return any(each.kind == "reply" and each.status < 400 for each in _read_events(services, sandbox, since))


def find_server_error(events: list[ProxyEvent], channel_id: str, since: float) -> Failure | None:
    """Return the error that the channel's provider has been answering with, unless it has got over that."""
    replies = [each for each in events if (each.kind, each.owner) == ("reply", channel_id) and each.last_seen >= since]
    good = max((each.last_seen for each in replies if each.status < 400), default=0)
    for each in replies:
        if (each.status >= 500 or each.status == 429) and each.last_seen > good - _RECOVERY_SECONDS:
            return Unreachable(f"{each.host} answers HTTP {each.status}.", "Try again later.")
    return None


def find_outage(
    context: Context, before: Sandbox, target: Sandbox, channel_id: str, values: Mapping[str, str], since: float
) -> str:
    """Return what shows that a silent channel's provider is down. Empty if the silence may be the change's doing."""
    if not channel_secrets.has_same_connection(before, target, channel_id):
        return ""
    events = _read_events(context.services, target, since)
    if error := find_server_error(events, channel_id, since):
        return error.message
    contact = observe.find_last_event(events, channel_id)
    # After a move, it may be the new engine that cannot reach the provider.
    if contact and contact.kind == "unreachable" and target.engine == before.engine:
        return contact.detail
    # An agent that backs off leaves no recent event, so the provider is asked.
    with suppress(ProviderFailure):
        try:
            channel_secrets.verify(context, target, channels.get_manifest(channel_id), values)
        except (Unreachable, RateLimited) as failure:
            return failure.message
    return ""


def _read_events(services: Services, sandbox: Sandbox, since: float) -> list[ProxyEvent]:
    report = None
    with suppress(Failure):
        report = observe.get_status(services, sandbox)
    return [each for each in protocol.read_events(services.folder(sandbox), report) if each.last_seen >= since]
