"""Builds the documents of `list`, `status` and the other reports. It writes nothing, and imports little."""

import socket
import time
from typing import Any

from portside import agents, channels
from portside.domain.model import ModelChoice
from portside.domain.sandbox import IMPORTED, Sandbox, Share
from portside.errors import Failure, to_sentence
from portside.flows.core.wait import find_channel_error, not_paired_error
from portside.plan.types import PlannedChannel
from portside.services import Services
from portside.spec import ChannelHealth
from portside.supervisor import protocol
from portside.supervisor.client import observe
from portside.supervisor.client.observe import describe_outdated, is_unpaired

Document = dict[str, Any]
_OUTDATED_PROBLEM = "supervisor outdated"


def _build_base(sandbox: Sandbox, state: str) -> Document:
    return {
        "id": sandbox.id,
        "name": sandbox.name,
        "agent": sandbox.agent,
        "agentVersion": sandbox.record.agent_version or None,
        "engine": sandbox.engine,
        "state": state,
    }


def summarise(services: Services, sandbox: Sandbox, state: str, report: protocol.SupervisorStatus | None) -> Document:
    """Return a sandbox's row for `list`. Health is what the supervisor last saw, so that a long list stays quick."""
    if not (report and state == "running"):
        problem = _OUTDATED_PROBLEM if report and report.is_outdated else _describe_hold(report)
        return _build_base(sandbox, state) | {"healthy": None if state == "unknown" else False, "problem": problem}
    down = [each.id for each in sandbox.plan.active if _is_seen_down(sandbox, each, report)]
    problem = _describe_problem(sandbox, report, down, answers=report.responsive is not False)
    problem = _add_over_budget(problem, _explain_over_budget(services, sandbox))
    return _build_base(sandbox, state) | {"healthy": False if problem else report.responsive, "problem": problem}


def _describe_hold(report: protocol.SupervisorStatus | None) -> str:
    return "stopped at its disk limit" if report and report.breach and report.breach.stopped else ""


def _explain_over_budget(services: Services, sandbox: Sandbox) -> str:
    if not sandbox.record.budget.has_cap:
        return ""
    from portside.supervisor.client import spending

    return spending.explain_over_budget(services, sandbox)


def _add_over_budget(problem: str, explanation: str) -> str:
    return ", ".join(filter(None, [problem, explanation and "over budget"]))


def _is_seen_down(sandbox: Sandbox, channel: PlannedChannel, report: protocol.SupervisorStatus) -> bool:
    claimed = ChannelHealth(channel.id not in report.disconnected)
    return not claimed.connected or bool(_find_error(sandbox, channel.id, report, claimed))


def _find_error(
    sandbox: Sandbox, channel_id: str, report: protocol.SupervisorStatus, health: ChannelHealth | None
) -> Failure | None:
    """Return what the proxy or the watchdog has seen go wrong with an active channel."""
    seen = report.events
    event = observe.find_refused_poll(seen, channel_id) or observe.find_last_event(seen, channel_id)
    failure = find_channel_error(sandbox, channel_id, event, health)
    connected = bool(health and health.connected)
    if error := observe.find_recent_5xx(seen, channel_id, transient=bool(failure) or not connected):
        return error
    if not failure and connected and channel_id in report.unpolled:
        return Failure("The agent has stopped fetching messages.", f"Run `portside restart {sandbox.name}`.")
    return failure


def _describe_problem(sandbox: Sandbox, report: protocol.SupervisorStatus, down: list[str], *, answers: bool) -> str:
    """Return a few words on why a running sandbox is unhealthy, or "" if it is healthy."""
    if report.agent in ("restarting", "held"):
        return "agent restarting"
    if not answers:
        return "agent not answering"
    problems = [f"{', '.join(down)} not connected"] if down else []
    if model := observe.find_model_problem(sandbox, report.events):
        fault = "model has no credit" if model.id == "model.no-credit" else "model failing"
        problems.append(f"{fault}, on a fallback" if model.fallback else fault)
    if report.apply_error:
        problems.append("change not in force")
    if report.is_outdated:
        problems.append(_OUTDATED_PROBLEM)
    return ", ".join(problems)


def list_channels(sandbox: Sandbox) -> list[Document]:
    return [_build_channel_row(sandbox, channel) for channel in sandbox.plan.channels]


def _is_supported(sandbox: Sandbox, channel: PlannedChannel) -> bool:
    """Only an import brings a channel that the agent lacks, so no other sandbox pays for loading its agent."""
    if channel.id not in channels.load_manifests():
        return False
    if IMPORTED not in sandbox.session.steps:
        return True
    return bool((agent := agents.find(sandbox.agent)) and channel.id in agent.channels)


def _build_channel_row(sandbox: Sandbox, channel: PlannedChannel) -> Document:
    bot, manifest = sandbox.record.bots.get(channel.id), channels.load_manifests().get(channel.id)
    needed = {item.variable for item in manifest.secrets} if manifest else set()
    if is_unpaired(sandbox, channel.id):
        credentials = "not paired"
    elif needed - {binding.variable for binding in channel.bindings if binding.available}:
        credentials = "missing"
    else:
        credentials = "checked" if bot and bot.verified else "not checked"
    state = "unfinished" if not channel.configured else "active" if _is_supported(sandbox, channel) else "unsupported"
    return {
        "id": channel.id,
        "state": "stopped" if channel.disabled else state,
        "bot": (bot.label or bot.identity) if bot else "",
        "credentials": credentials,
        "settings": {setting.variable or setting.input_id: setting.value for setting in channel.settings},
    }


def build_status(services: Services, sandbox: Sandbox, request: socket.socket | None) -> Document:
    """Return the document of `status`. `request` is from `request_health`, and its answer is awaited last."""
    from portside.flows.core import usage

    record, agent = sandbox.record, agents.find(sandbox.agent)
    state, report = observe.get_state(services, sandbox)
    rows = list_channels(sandbox)
    model_row = record.model and _build_model_row(sandbox, record.model, report)
    usage_today = usage.build_today(services, sandbox)
    health = observe.await_health(services, sandbox, request) if report and report.agent == "running" else None
    for row in rows:
        claimed = health.get(row["id"]) if health else None
        failure = _find_error(sandbox, row["id"], report, claimed) if report and row["state"] == "active" else None
        asked = row["state"] == "active" and (health is not None or failure is not None)
        row["connected"] = bool(claimed and claimed.connected and not failure) if asked else None
        problem = failure.text if failure else claimed.error[:300] if claimed else ""
        row["problem"] = problem if row["connected"] is False else ""
        if row["state"] == "active" and is_unpaired(sandbox, row["id"]):
            errors = (failure, not_paired_error(sandbox.name, channels.get_manifest(row["id"])))
            row["connected"], row["problem"] = False, " ".join(error.text for error in errors if error)
    down = [row["id"] for row in rows if row["state"] == "active" and not row["connected"]]
    answers = health is not None
    problem = _describe_problem(sandbox, report, down, answers=answers) if report and state == "running" else ""
    problem, detail = problem or _describe_hold(report), _describe_state(sandbox, state, report, answers=answers)
    if report and (breach := report.breach) and breach.is_recent(now := time.time()):
        detail = f"{'' if breach.stopped else detail} {breach.describe(sandbox.name, now)}".lstrip()
    if over_budget := _explain_over_budget(services, sandbox):
        problem = _add_over_budget(problem, over_budget) if state == "running" else problem
        detail = f"{detail} {over_budget}".lstrip()
    if report and report.is_outdated:
        detail = f"{detail} {describe_outdated(sandbox.name, report)} Run `portside restart {sandbox.name}`.".lstrip()
    return _build_base(sandbox, state) | {
        "healthy": state == "running" and not problem,
        "problem": problem,
        "detail": detail,
        "model": model_row,
        "furtherModels": [
            _build_model_row(sandbox, each, report) | {"name": each.endpoint_name, "role": each.role}
            for each in record.further_models
        ],
        "usageToday": usage_today,
        "channels": rows,
        "network": record.network,
        "browser": _describe_browser(services, sandbox),
        "shares": [_build_share_row(services, sandbox, share) for share in record.shares],
        "autostart": record.autostart,
        "overrides": str(services.folder(sandbox) / agent.overrides_file) if agent else None,
        "snapshots": [
            {"id": each.number, "agentVersion": each.agent_version, "taken": each.taken_at, "before": each.trigger}
            for each in record.snapshots
        ],
    }


def _build_model_row(sandbox: Sandbox, model: ModelChoice, report: protocol.SupervisorStatus | None) -> Document:
    problem = observe.find_model_problem(sandbox, report.events if report else [], model)
    return {
        "provider": model.provider,
        "id": model.model,
        "url": model.url,
        "checked": model.verified,
        "contextWindow": model.effective_window,
        "problem": f"{problem.summary} {problem.remedy}" if problem else "",
    }


def _describe_browser(services: Services, sandbox: Sandbox) -> str:
    if not sandbox.record.browser:
        return "off"
    from portside.launch import browser

    return browser.describe_state(services, sandbox)


def _build_share_row(services: Services, sandbox: Sandbox, share: Share) -> Document:
    from portside.launch import shares

    inside, problem = shares.get_guest_path(share), shares.find_mount_error(services, sandbox, share)
    return {"path": share.path, "inside": inside, "writable": share.writable, "problem": problem}


def _describe_state(sandbox: Sandbox, state: str, report: protocol.SupervisorStatus | None, *, answers: bool) -> str:
    name = sandbox.name
    if state == "unfinished":
        return f"Continue with `portside onboard {name} --resume`."
    if report and report.agent == "unknown":
        return f"Its engine is unreachable, so it may still be running. {report.reason} See `portside doctor {name}`."
    if sandbox.job:
        return f"A {sandbox.job.kind} is under way. If it was cut off, `portside start {name}` finishes or undoes it."
    if report is None:
        gone = f"{sandbox.engine} no longer runs it" if sandbox.has_image else "its supervisor is gone"
        lost = f"It should be running, but {gone}. " if sandbox.record.running else ""
        return f"{lost}`portside start {name}` {'builds and ' if state == 'unbuilt' else ''}starts it."
    if report.apply_error:
        return ("" if state == "failed" else "The latest change is not yet in force. ") + report.apply_error
    if report.agent in ("failed", "restarting"):
        again = f"It is tried again every few minutes, and `portside start {name}` tries again now"
        step = again if state == "failed" else "It is being restarted"
        return f"{to_sentence(report.reason)} {step}. See `portside logs {name}`."
    if answers:
        return "" if sandbox.plan.active else f"No channel is active. Talk to it with `portside chat {name}`."
    if report.responsive is None:
        return "The agent does not answer yet."
    return f"The agent has stopped answering, and is restarted if that lasts. `portside restart {name}` does so now."


def list_agents(services: Services) -> list[Document]:
    from portside.agents.cache import AgentCache

    return [
        {
            "id": agent.id,
            "name": agent.name,
            "version": agent.pinned_version,
            "installed": agent.is_installed(AgentCache(services.cache), agent.pinned_version, ()),
            "memoryMb": agent.memory_mb,
            "channels": [key for key in channels.load_manifests() if key in agent.channels],
        }
        for agent in map(agents.get, agents.list_ids())
    ]
