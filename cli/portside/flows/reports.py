"""The documents behind `list`, `status` and the other reports. Nothing here writes, or imports more than it needs."""

from collections.abc import Mapping
from typing import Any

from portside import agents, channels
from portside.flows.readiness import is_unpaired, not_paired, trouble_of
from portside.plan.hosts import NO_RULE, covers
from portside.plan.sandbox import Sandbox
from portside.plan.types import PlannedChannel
from portside.supervisor import control, observe, shares
from portside.supervisor.site import Site

Document = dict[str, Any]


def _summary(sandbox: Sandbox, state: str) -> Document:
    return {"id": sandbox.id, "name": sandbox.name, "agent": sandbox.agent, "engine": sandbox.engine, "state": state}


def summary(site: Site, sandbox: Sandbox) -> Document:
    return _summary(sandbox, observe.state_of(site, sandbox)[0])


def channel_rows(sandbox: Sandbox) -> list[Document]:
    return [_channel_row(sandbox, channel) for channel in sandbox.plan.channels]


def _channel_row(sandbox: Sandbox, channel: PlannedChannel) -> Document:
    bot, manifest = sandbox.record.bots.get(channel.id), channels.manifests().get(channel.id)
    needed = {item.variable for item in manifest.secrets} if manifest else set()
    if is_unpaired(sandbox, channel.id):
        credentials = "not paired"
    elif needed - {binding.variable for binding in channel.bindings if binding.available}:
        credentials = "missing"
    else:
        credentials = "checked" if bot and bot.checked else "not checked"
    return {
        "id": channel.id,
        "state": "stopped" if channel.disabled else "active" if channel.configured else "unfinished",
        "bot": (bot.label or bot.identity) if bot else "",
        "credentials": credentials,
        "settings": {setting.variable or setting.input_id: setting.value for setting in channel.settings},
    }


def status(site: Site, sandbox: Sandbox) -> Document:
    state, report = observe.state_of(site, sandbox)
    health = observe.health_of(site, sandbox) if report and report.agent == "running" else None
    rows = channel_rows(sandbox)
    for row in rows:
        claimed = health.get(row["id"]) if health else None
        contact = observe.last_contact(report.sightings, row["id"]) if report and row["state"] == "active" else None
        trouble = trouble_of(sandbox, row["id"], contact, claimed)
        asked = row["state"] == "active" and (health is not None or trouble is not None)
        row["connected"] = bool(claimed and claimed.connected and not trouble) if asked else None
        problem = trouble.text if trouble else claimed.error[:300] if claimed else ""
        row["problem"] = problem if row["connected"] is False else ""
        if row["state"] == "active" and is_unpaired(sandbox, row["id"]):
            reason = trouble or not_paired(sandbox.name, channels.manifest(row["id"]))
            row["connected"], row["problem"] = False, reason.text
    record, agent = sandbox.record, agents.find(sandbox.agent)
    model = record.model
    return _summary(sandbox, state) | {
        "detail": _detail(sandbox, state, report, answers=health is not None),
        "agentVersion": record.agent_version or None,
        "model": model and {"provider": model.provider, "id": model.model, "url": model.url, "checked": model.checked},
        "channels": rows,
        "network": record.network,
        "shares": _share_rows(site, sandbox),
        "autostart": record.autostart,
        "overrides": str(site.folder(sandbox) / agent.overrides_file) if agent else None,
        "snapshots": [{"agentVersion": each.agent_version, "taken": each.taken} for each in record.snapshots],
    }


def _share_rows(site: Site, sandbox: Sandbox) -> list[Document]:
    return [
        {
            "path": share.path,
            "inside": shares.inside(share),
            "writable": share.writable,
            "problem": shares.obstacle(site, sandbox, share),
        }
        for share in sandbox.record.shares
    ]


def _detail(sandbox: Sandbox, state: str, report: control.Report | None, *, answers: bool) -> str:
    name = sandbox.name
    if state == "unfinished":
        return f"Continue with `portside onboard {name} --resume`."
    if report and report.agent == "unknown":
        return f"Its engine cannot be asked, so it may well be running. {report.reason} See `portside doctor {name}`."
    if sandbox.job:
        return f"A {sandbox.job.kind} is under way. If it was cut off, `portside start {name}` finishes or undoes it."
    if report is None:
        gone = f"{sandbox.engine} no longer runs it" if sandbox.record.placement.image else "its supervisor is gone"
        lost = f"It was not stopped, but {gone}. " if sandbox.record.running else ""
        return f"{lost}`portside start {name}` {'builds and ' if state == 'unbuilt' else ''}starts it."
    if report.stalled:
        return report.stalled if state == "failed" else f"The latest change is not yet in force. {report.stalled}"
    if report.agent in ("failed", "restarting"):
        step = f"`portside start {name}` tries again" if state == "failed" else "It is being restarted"
        return f"{report.reason[:1].upper()}{report.reason[1:].rstrip('.')}. {step}. See `portside logs {name}`."
    return "" if answers else "The agent does not answer yet."


def network(site: Site, sandbox: Sandbox) -> Document:
    from portside.supervisor import tool_keys, wiring

    record, folder = sandbox.record, site.folder(sandbox)
    allowed = [
        {"host": rule.host + ("" if rule.ports == (443,) else f":{rule.ports[0]}"), "for": rule.owner}
        for rule in (*wiring.needed_rules(sandbox), *tool_keys.rules(sandbox))
    ]
    allowed += [{"host": entry, "for": "user"} for entry in record.allowed_hosts]
    refused = [
        {"host": host, "count": sighting["count"], "lastSeen": sighting["last_seen"], "reason": sighting["detail"]}
        for sighting in reversed(control.sightings(folder, observe.state_of(site, sandbox)[1]))
        if sighting["kind"] == "refused"
        for host in [sighting["host"] + ("" if sighting["port"] in (80, 443) else f":{sighting['port']}")]
        # A refusal that has an owner was not for want of a rule.
        if sighting["owner"]
        or not (any(covers(row["host"], host) for row in allowed) or _opened_since(sandbox, sighting))
    ]
    return {"mode": record.network, "allowed": allowed, "denied": list(record.denied_hosts), "refused": refused}


def _opened_since(sandbox: Sandbox, sighting: Mapping[str, Any]) -> bool:
    return sandbox.record.network == "open" and sighting["port"] in (80, 443) and sighting["detail"] == NO_RULE


def agent_rows(site: Site) -> list[Document]:
    from portside.agents.cache import Cache

    return [
        {
            "id": agent.id,
            "name": agent.name,
            "version": agent.pinned_version,
            "installed": agent.installed(Cache(site.cache), agent.pinned_version, ()),
            "memoryMb": agent.memory_mb,
            "channels": [key for key in channels.manifests() if key in agent.channels],
        }
        for agent in map(agents.get, agents.ids())
    ]
