"""Finds each cause of a channel's silence, from its settings, its provider, the proxy and the agent."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from portside import channels
from portside.channels.base import ChannelProblem, Verification
from portside.doctor.checks import channel_settings
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix, has_error, report_failure
from portside.doctor.pool import PoolTask
from portside.errors import CredentialRejected
from portside.flows.core.context import Context
from portside.flows.core.wait import find_channel_error, not_paired_error
from portside.launch import channel_values
from portside.plan.manifest import ChannelManifest
from portside.plan.types import PlannedChannel
from portside.supervisor.client import observe

# Longer than a poller waits before it tries again, so that two pollers that take turns never look fixed.
_POLL_CONFLICT_SECONDS = 90
# Calls about groups come after the deadline of the other calls, so they get little time.
_GROUP_CALL_SECONDS = 2.0


def verify_credentials(target: CheckContext, channel: PlannedChannel) -> Verification | None:
    if channel_settings.check_supported(target, channel) or not target.can_connect():
        return None
    if any(channel_settings.find_blockers(target, channels.get_manifest(channel.id), channel)):
        return None
    return channels.get_adapter(channel.id).verify(target.build_http(), _load_values(target, channel))


def _load_values(target: CheckContext, channel: PlannedChannel) -> dict[str, str]:
    values = channel_values.read_values(target.services, target.sandbox, channel)
    return channel_values.reveal_values(channels.get_manifest(channel.id), values)


def check_channel(
    target: CheckContext,
    channel: PlannedChannel,
    call: PoolTask[Verification | None] | None,
    conflicts: Collection[str],
) -> Iterator[Finding]:
    """Check a channel. `conflicts` has the ids of its conflicts, whose consequences are not reported again."""
    if not channel.active:
        yield _report_inactive(target, channel)
        return
    if unsupported := channel_settings.check_supported(target, channel):
        yield unsupported
        return
    manifest = channels.get_manifest(channel.id)
    blockers = list(channel_settings.find_blockers(target, manifest, channel))
    found = [*blockers, *channel_settings.check_optional(target, manifest, channel)]
    if "conflict.port" not in conflicts:
        found += channel_settings.check_port(target, manifest, channel)
    yield from found
    if blockers:
        return
    verification, error = target.await_call(call)
    explained = has_error(found) or bool(conflicts)
    for finding in _check_connection(target, channel, verification, error, explained=explained):
        follows = finding.id == "channel.second-poller" and "conflict.matching-token" in conflicts
        if not follows and not (found and finding.severity == "ok"):
            yield finding
    if verification:
        yield from _check_groups(target, channel, verification)


def _check_groups(target: CheckContext, channel: PlannedChannel, verified: Verification) -> list[Finding]:
    events = [each for each in reversed(target.events) if (each.kind, each.owner) == ("group", channel.id)]
    http, groups = replace(target.build_http(), timeout=_GROUP_CALL_SECONDS), [each.detail for each in events]
    values = _load_values(target, channel)
    problems = channels.get_adapter(channel.id).check_groups(http, values, verified, groups, channel.groups)
    return [_report_problem(target, channel, problem) for problem in problems]


def _report_inactive(target: CheckContext, channel: PlannedChannel) -> Finding:
    if channel.disabled:
        remedy = f"`portside channels start {target.name} {channel.id}` starts it."
        return Finding("channel.stopped", "unchecked", "The channel is stopped.", remedy)
    if target.sandbox.is_onboarding:
        return Finding("channel.unchecked", "unchecked", "Onboarding has not finished setting up this channel.")
    remedy = f"Run `portside channels add {target.name} {channel.id}`."
    return Finding("channel.unfinished", "error", "The channel's setup is unfinished.", remedy)


def _check_connection(
    target: CheckContext,
    channel: PlannedChannel,
    verified: Verification | None,
    error: Exception | None,
    *,
    explained: bool,
) -> list[Finding]:
    manifest = channels.get_manifest(channel.id)
    rotate = f" Then run `portside channels rotate {target.name} {channel.id}`."
    failed_call = [] if verified else [_report_call_error(target, manifest, error, rotate)]
    found = _check_pairing(target, manifest)
    if has_error(failed_call):
        return found + failed_call
    found += [_report_problem(target, channel, problem) for problem in (verified.problems if verified else ())]
    if not any(finding.id == "channel.webhook-set" for finding in found):
        found += _check_poll_conflict(target, manifest, webhook_ruled_out=verified is not None)
    if has_error(found) or (found and not target.status):
        return found
    health = target.health.get(channel.id) if target.health else None
    connected = bool(health and health.connected)
    if target.status and not (verified and (connected or target.health is None)):
        # The agent may use hosts and calls that verification does not.
        events = [each for each in target.events if each.kind != "port" and each.status != 409]
        event = observe.find_last_event(events, channel.id)
        if trouble := find_channel_error(target.sandbox, channel.id, event, health):
            return [_report_call_error(target, manifest, trouble)]
    if target.health is not None and not connected:
        if explained:
            return []
        detail = f"It says: {health.error[:300]}" if health and health.error else ""
        message = f"{'The provider answers, but the' if verified else 'The'} agent has not connected."
        remedy = f"See `portside logs {target.name}`. To restart the agent: portside restart {target.name}"
        return [Finding("channel.not-connected", "error", message, remedy, detail=detail)]
    if target.status and channel.id in target.status.unpolled:
        message = "The agent says that it is connected, but it has stopped fetching messages."
        return [Finding("channel.not-connected", "error", message, f"Run `portside restart {target.name}`.")]
    return found or ([_report_healthy(manifest, verified, connected=connected)] if verified else failed_call)


def _report_healthy(manifest: ChannelManifest, verification: Verification, *, connected: bool) -> Finding:
    if manifest.webhook_path:
        return Finding("channel.ok", "ok", "Its credentials work. Its public address was not checked.")
    if connected:
        return Finding("channel.ok", "ok", f"{verification.label or manifest.name} is connected.")
    if manifest.pairs_in_sandbox:
        return Finding("channel.unchecked", "unchecked", "The pairing can be checked only while the agent runs.")
    return Finding("channel.ok", "ok", f"The token of {verification.label} works.")


def _report_call_error(
    target: CheckContext, manifest: ChannelManifest, error: Exception | None, then: str = ""
) -> Finding:
    """Report a failed call. `then` is added to the remedy for a rejected token."""
    if isinstance(error, CredentialRejected):
        return report_failure("channel.token-rejected", error, error.remedy + then)
    return target.report_no_answer("channel", manifest.name, error)


def _check_pairing(target: CheckContext, manifest: ChannelManifest) -> list[Finding]:
    if observe.is_unpaired(target.sandbox, manifest.id):
        failure = not_paired_error(target.name, manifest)
        # Before the first start, nobody could have paired the channel.
        return [report_failure("channel.unpaired", failure, severity="error" if target.is_built else "unchecked")]
    health = target.health.get(manifest.id) if target.health else None
    ended = find_channel_error(target.sandbox, manifest.id, None, health)
    return [report_failure("channel.unpaired", ended)] if ended else []


def _report_problem(target: CheckContext, channel: PlannedChannel, problem: ChannelProblem) -> Finding:
    def repair(context: Context) -> str:
        from portside.flows.deploy import lifecycle

        channels.get_adapter(channel.id).repair(target.build_http(), _load_values(target, channel), problem)
        if target.status is None or target.status.agent != "running":
            return problem.repair_message
        # The agent may have given up on the channel, or be in a long pause before its next try.
        lifecycle.reconnect(context, target.name, channel.id)
        return f"{problem.repair_message} Restarted the agent."

    if problem.id == "channel.unreachable":
        # The provider did answer, but the answer is inconclusive.
        return Finding("channel.unchecked", "unchecked", problem.summary, problem.remedy)
    offer = f"`portside doctor {target.name} --fix` offers the repair. " if problem.repair_prompt else ""
    fix = Fix(repair, problem.repair_prompt) if problem.repair_prompt else None
    remedy = offer + problem.remedy
    return Finding(problem.id, problem.severity, problem.summary, remedy, fix=fix, blocking=problem.blocking)


def _check_poll_conflict(target: CheckContext, manifest: ChannelManifest, *, webhook_ruled_out: bool) -> list[Finding]:
    """Look for HTTP 409 in the agent's own polls, since a poll by doctor would itself cause a conflict."""
    refusals = [each for each in target.events if (each.owner, each.status) == (manifest.id, 409)]
    if not refusals or manifest.webhook_path:
        return []
    last, name = refusals[-1], target.name
    # An agent that has given up stops polling, so its last event stays a 409.
    is_latest = target.status is not None and observe.find_last_event(target.events, manifest.id) == last
    if "webhook" in last.detail.lower():
        message = f"{manifest.name} refuses the agent's polls, because the bot has a webhook."
        finding = Finding("channel.webhook-set", "error", message, f"Run `portside doctor {name} --fix`.")
        return [finding] if is_latest and not webhook_ruled_out else []
    age = max(0, time.time() - last.last_seen)
    if age > _POLL_CONFLICT_SECONDS and not is_latest:
        return []
    when = f"{age:.0f} s" if age < 120 else f"{age / 60:.0f} min"
    message = f"Another program is reading this bot's messages. It last cut the agent off {when} ago."
    remedy = f"Stop that program, or reissue the token and run `portside channels rotate {name} {manifest.id}`. "
    remedy += f"If the agent has given up, `portside restart {name}` restarts it."
    return [Finding("channel.second-poller", "error", message, remedy)]
