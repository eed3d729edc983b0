"""Judges the new agent of a rebuild or rollback: whether it has served anybody, and whose fault a silence is."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from portside import channels
from portside.errors import Failure, ProviderFailure, RateLimited, Unreachable
from portside.flows import credentials
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.supervisor import control, observe
from portside.supervisor.site import Site

# A provider that is partly down answers some calls well, so a success ends an outage only after this many seconds.
_MIXED_SECONDS = 10


def list_connected(site: Site, sandbox: Sandbox) -> list[str]:
    """Return the channels that the agent says are connected."""
    health = observe.health_of(site, sandbox) or {}
    return [channel_id for channel_id, state in health.items() if state.connected]


def may_have_served(site: Site, sandbox: Sandbox, since: float) -> bool:
    """Return True if a provider has accepted a call of the agent since then.

    The proxy does not tell a greeting from a conversation, so either counts.
    """
    return any(each["kind"] == "reply" and each["status"] < 400 for each in _read_sightings(site, sandbox, since))


def find_server_error(sightings: list[dict[str, Any]], channel_id: str, since: float) -> Failure | None:
    """Return the error that the channel's provider has been answering with, unless it has got over that."""
    replies = [
        each
        for each in sightings
        if (each["kind"], each["owner"]) == ("reply", channel_id) and each["last_seen"] >= since
    ]
    good = max((each["last_seen"] for each in replies if each["status"] < 400), default=0)
    for each in replies:
        if (each["status"] >= 500 or each["status"] == 429) and each["last_seen"] > good - _MIXED_SECONDS:
            return Unreachable(f"{each['host']} answers HTTP {each['status']}.", "Try again later.")
    return None


def find_outage(
    context: Context, before: Sandbox, target: Sandbox, channel_id: str, values: Mapping[str, str], since: float
) -> str:
    """Return what shows that a silent channel's provider is down. Empty if the silence may be the change's doing."""
    if not credentials.is_reached_alike(before, target, channel_id):
        return ""
    sightings = _read_sightings(context.site, target, since)
    if error := find_server_error(sightings, channel_id, since):
        return error.message
    contact = observe.last_contact(sightings, channel_id)
    # After a move, it may be the new engine that cannot reach the provider.
    if contact and contact["kind"] == "unreachable" and target.engine == before.engine:
        return str(contact["detail"])
    # An agent that backs off leaves no recent sighting, so the provider is asked.
    with suppress(ProviderFailure):
        try:
            credentials.prove(context, target, channels.manifest(channel_id), values)
        except (Unreachable, RateLimited) as failure:
            return failure.message
    return ""


def _read_sightings(site: Site, sandbox: Sandbox, since: float) -> list[dict[str, Any]]:
    report = None
    with suppress(Failure):
        report = observe.report_of(site, sandbox)
    return [each for each in control.sightings(site.folder(sandbox), report) if each["last_seen"] >= since]
