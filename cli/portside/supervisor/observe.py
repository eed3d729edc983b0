"""What is so, as against what is wanted. Nothing here writes."""

import time
from collections.abc import Mapping
from typing import Any

from portside import agents
from portside.errors import EngineUnreachable, Failure, ProviderFailure, Rejected, TlsFailure, Unreachable
from portside.plan.manifest import WEBHOOK_PORT
from portside.plan.sandbox import Sandbox
from portside.spec import ChannelHealth
from portside.supervisor import control
from portside.supervisor.site import Site

# An agent that is cut off keeps trying, so an older failure was a blip. A quiet channel shows no success after it.
_BLIP_SECONDS = 120


def report_of(site: Site, sandbox: Sandbox) -> control.Report | None:
    """None when nothing runs. A sandbox that needs no supervisor, and has none, is asked after at its engine."""
    report = control.status(site.folder(sandbox))
    if report or not sandbox.record.placement.image:
        return report
    # A stop may have been saved and never have reached the engine.
    if not (sandbox.record.running or control.resident_mark(site.folder(sandbox)).exists()):
        return None
    from portside.supervisor.unattended import report_from_engine

    return report_from_engine(site, sandbox)


def outlives_supervisor(sandbox: Sandbox) -> bool:
    """Whether its engine is meant to be running it."""
    return sandbox.record.running and bool(sandbox.record.placement.image)


def state_of(site: Site, sandbox: Sandbox) -> tuple[str, control.Report | None]:
    if sandbox.record.phase != "built":
        return sandbox.record.phase, None
    try:
        report = report_of(site, sandbox)
    except Failure as failure:
        # It is there, and hung. That is not the same as stopped.
        report = control.Report(agent="failed", reason="its supervisor does not answer", stalled=failure.text)
    if report is None:
        return "stopped", None
    return report.agent if report.agent in ("failed", "unknown") else "running", report


def health_of(site: Site, sandbox: Sandbox, patience: int = 0) -> Mapping[str, ChannelHealth] | None:
    """The agent's own word on its channels. None while it does not answer."""
    agent = agents.get(sandbox.agent)
    try:
        outcome = site.engine(sandbox).capture(sandbox.instance, agent.health_command(patience), patience + 10)
    except EngineUnreachable:
        return None
    return agent.health(outcome) if outcome else None


def last_contact(sightings: list[dict[str, Any]], owner: str, since: float = 0) -> dict[str, Any] | None:
    """The proxy's latest dealing with this channel's or the model's provider that says how it is going."""
    telling = [
        sighting
        for sighting in sightings
        if sighting["owner"] == owner and sighting["last_seen"] >= since
        if sighting["kind"] != "unreachable" or sighting["last_seen"] > time.time() - _BLIP_SECONDS
        if sighting["kind"] != "reply" or sighting["status"] in (101, 200, 401, 409)
    ]
    return max(telling, key=lambda sighting: sighting["last_seen"], default=None)


def trouble(contact: dict[str, Any] | None, sandbox_name: str, channel_id: str) -> ProviderFailure | None:
    if contact is None:
        return None
    if contact["kind"] == "tls":
        return TlsFailure(contact["detail"], f"Set SSL_CERT_FILE, then run `portside start {sandbox_name}`.")
    if contact["kind"] == "unreachable":
        return Unreachable(
            contact["detail"], f"Check the network, or set HTTPS_PROXY for `portside start {sandbox_name}`."
        )
    if contact["kind"] == "port":
        return ProviderFailure(
            contact["detail"],
            f"Free it, or choose another: `portside channels set {sandbox_name} {channel_id} {WEBHOOK_PORT}=PORT`.",
        )
    if contact["kind"] == "refused":
        return Unreachable(
            f"{contact['host']} is blocked by the proxy.", f"See `portside network list {sandbox_name}`."
        )
    if contact["status"] == 401:
        return Rejected(
            f"{contact['host']} rejects the token.",
            f"Give a new one with `portside channels rotate {sandbox_name} {channel_id}`.",
        )
    if contact["status"] == 409 and "webhook" in contact["detail"].lower():
        return ProviderFailure(
            "The bot has a webhook, so its messages go elsewhere.",
            f"`portside doctor {sandbox_name} --fix` offers to delete it.",
        )
    if contact["status"] == 409:
        return ProviderFailure("Another program is reading this bot's messages.", "Stop it, or use another bot.")
    return None
