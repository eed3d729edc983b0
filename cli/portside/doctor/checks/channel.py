"""One verdict for each cause of a channel's silence: from its settings, its provider, the proxy and the agent."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from portside import channels
from portside.channels.base import ChannelProblem, Verification
from portside.doctor.checks import channel_settings
from portside.doctor.checks.context import CALL_FAILURES, CheckContext
from portside.doctor.findings import Finding, Fix, has_error, report_error
from portside.doctor.pool import PoolTask
from portside.errors import CredentialRejected
from portside.flows.core.context import Context
from portside.flows.core.wait import find_channel_error, not_paired_error
from portside.flows.deploy import lifecycle
from portside.launch import channel_setup
from portside.plan.manifest import ChannelManifest
from portside.plan.types import PlannedChannel
from portside.supervisor.client import observe
from portside.supervisor.client.observe import is_unpaired

# Longer than a poller waits before it tries again, so two that take turns never look mended.
_POLL_CONFLICT_SECONDS = 90
# Questions about groups come after the deadline of the other calls, so they get little time.
_GROUP_CALL_SECONDS = 2.0


def verify_credentials(target: CheckContext, channel: PlannedChannel) -> Verification | None:
    if channel_settings.check_supported(target, channel) or not target.can_connect():
        return None
    if any(channel_settings.find_blockers(target, channels.get_manifest(channel.id), channel)):
        return None
    return channels.get_adapter(channel.id).verify(target.build_http(), _load_values(target, channel))


def _load_values(target: CheckContext, channel: PlannedChannel) -> dict[str, str]:
    return channels.get_manifest(channel.id).with_defaults(
        channel_setup.read_values(target.services, target.sandbox, channel)
    )


def check_channel(
    target: CheckContext,
    channel: PlannedChannel,
    call: PoolTask[Verification | None] | None,
    conflicts: Collection[str],
) -> Iterator[Finding]:
    """`conflicts` has the ids of the conflicts that it is in. What follows from those is not reported again."""
    if not channel.active:
        yield _report_inactive(target, channel)
        return
    if unsupported := channel_settings.check_supported(target, channel):
        yield unsupported
        return
    manifest = channels.get_manifest(channel.id)
    obstacles = list(channel_settings.find_blockers(target, manifest, channel))
    found = [*obstacles, *channel_settings.check_optional(target, manifest, channel)]
    if "conflict.port" not in conflicts:
        found += channel_settings.check_port(target, manifest, channel)
    yield from found
    if not obstacles:
        for finding in _check_connection(
            target, manifest, channel, call, explained=has_error(found) or bool(conflicts)
        ):
            follows = finding.id == "channel.second-poller" and "conflict.matching-token" in conflicts
            if not follows and not (found and finding.severity == "ok"):
                yield finding
        yield from _check_groups(target, channel, call)


def _check_groups(
    target: CheckContext, channel: PlannedChannel, call: PoolTask[Verification | None] | None
) -> list[Finding]:
    try:
        proof = call.get() if call else None
    except CALL_FAILURES:
        return []
    if proof is None:
        return []
    seen = [each for each in reversed(target.events) if (each.kind, each.owner) == ("group", channel.id)]
    http, groups = replace(target.build_http(), timeout=_GROUP_CALL_SECONDS), [each.detail for each in seen]
    problems = channels.get_adapter(channel.id).check_groups(http, _load_values(target, channel), proof, groups)
    return [_report_problem(target, channel, problem) for problem in problems]


def _report_inactive(target: CheckContext, channel: PlannedChannel) -> Finding:
    if channel.disabled:
        remedy = f"`portside channels start {target.name} {channel.id}` starts it."
        return Finding("channel.stopped", "unchecked", "It is stopped.", remedy)
    if target.sandbox.is_onboarding:
        return Finding("channel.unchecked", "unchecked", "Onboarding has not finished with it.")
    remedy = f"Run `portside channels add {target.name} {channel.id}`."
    return Finding("channel.unfinished", "error", "Its enrolment is unfinished.", remedy)


def _check_connection(
    target: CheckContext,
    manifest: ChannelManifest,
    channel: PlannedChannel,
    call: PoolTask[Verification | None] | None,
    *,
    explained: bool,
) -> list[Finding]:
    proof, error = None, None
    try:
        proof = call.get() if call else None
    except CALL_FAILURES as failure:
        error = failure
    asked = [] if proof else [_report_failure(target, manifest, error)]
    found = _check_pairing(target, manifest)
    if has_error(asked):
        return found + asked
    found += [_report_problem(target, channel, problem) for problem in (proof.problems if proof else ())]
    if not any(finding.id == "channel.webhook-set" for finding in found):
        found += _check_poll_conflict(target, manifest, webhook_ruled_out=proof is not None)
    if has_error(found) or (found and not target.status):
        return found
    claimed = target.health.get(channel.id) if target.health else None
    connected = bool(claimed and claimed.connected)
    if target.status and not (proof and (connected or target.health is None)):
        # The agent may use hosts and calls that a proof does not.
        seen = [each for each in target.events if each.kind != "port" and each.status != 409]
        if trouble := find_channel_error(
            target.sandbox, channel.id, observe.find_last_event(seen, channel.id), claimed
        ):
            return [_report_failure(target, manifest, trouble)]
    if target.health is not None and not connected:
        if explained:
            return []
        words = f" It says: {claimed.error[:300]}" if claimed and claimed.error else ""
        message = f"{'The provider answers, but the' if proof else 'The'} agent has not connected.{words}"
        remedy = f"See `portside logs {target.name}`. To restart the agent: portside restart {target.name}"
        return [Finding("channel.not-connected", "error", message, remedy)]
    if target.status and channel.id in target.status.unpolled:
        message = "The agent says that it is connected, but it has stopped fetching messages."
        return [Finding("channel.not-connected", "error", message, f"Run `portside restart {target.name}`.")]
    return found or ([_report_healthy(manifest, proof, connected=connected)] if proof else asked)


def _report_healthy(manifest: ChannelManifest, verification: Verification, *, connected: bool) -> Finding:
    if manifest.webhook_path:
        return Finding("channel.ok", "ok", "Its credentials work. Its public address was not checked.")
    if connected:
        return Finding("channel.ok", "ok", f"{verification.label or 'It'} is connected.")
    if manifest.pairs_in_sandbox:
        return Finding("channel.unchecked", "unchecked", "Only a running agent can try its pairing.")
    return Finding("channel.ok", "ok", f"The token of {verification.label} works.")


def _report_failure(target: CheckContext, manifest: ChannelManifest, error: Exception | None) -> Finding:
    if not isinstance(error, CredentialRejected):
        return target.report_no_answer("channel", manifest.name, error)
    rotate = f"portside channels rotate {target.name} {manifest.id}"
    remedy = error.remedy if rotate in error.remedy else f"{error.remedy} Then run `{rotate}`."
    return Finding("channel.token-rejected", "error", error.message, remedy)


def _check_pairing(target: CheckContext, manifest: ChannelManifest) -> list[Finding]:
    if is_unpaired(target.sandbox, manifest.id):
        failure = not_paired_error(target.name, manifest)
        # Before the first start, nobody could have paired it.
        return [
            Finding("channel.unpaired", "error" if target.is_built else "unchecked", failure.message, failure.remedy)
        ]
    claimed = target.health.get(manifest.id) if target.health else None
    ended = find_channel_error(target.sandbox, manifest.id, None, claimed)
    return [report_error("channel.unpaired", ended)] if ended else []


def _report_problem(target: CheckContext, channel: PlannedChannel, problem: ChannelProblem) -> Finding:
    def repair(context: Context) -> str:
        channels.get_adapter(channel.id).repair(target.build_http(), _load_values(target, channel), problem)
        if target.status is None or target.status.agent != "running":
            return problem.repair_message
        # The agent may have given up on the channel, or be in a long pause before its next try.
        lifecycle.reconnect(context, target.name, channel.id)
        return f"{problem.repair_message} Restarted the agent."

    if problem.id == "channel.unreachable":
        # The provider did answer, with something that settles nothing.
        return Finding("channel.unchecked", "unchecked", problem.message, problem.remedy)
    offer = f"`portside doctor {target.name} --fix` offers the repair. " if problem.repair_prompt else ""
    fix = Fix(repair, problem.repair_prompt) if problem.repair_prompt else None
    return Finding(
        problem.id, problem.severity, problem.message, offer + problem.remedy, fix=fix, blocking=problem.blocking
    )


def _check_poll_conflict(target: CheckContext, manifest: ChannelManifest, *, webhook_ruled_out: bool) -> list[Finding]:
    """From the 409s that the agent itself was given. A poll of our own would be a second poller."""
    refusals = [each for each in target.events if (each.owner, each.status) == (manifest.id, 409)]
    if not refusals or manifest.webhook_path:
        return []
    last, name = refusals[-1], target.name
    # An agent that has given up gets no more of them, and nothing better either.
    stands = target.status is not None and observe.find_last_event(target.events, manifest.id) == last
    if "webhook" in last.detail.lower():
        message = f"{manifest.name} refuses the agent's polls, because the bot has a webhook."
        finding = Finding("channel.webhook-set", "error", message, f"Run `portside doctor {name} --fix`.")
        return [finding] if stands and not webhook_ruled_out else []
    age = max(0, time.time() - last.last_seen)
    if age > _POLL_CONFLICT_SECONDS and not stands:
        return []
    when = f"{age:.0f} s" if age < 120 else f"{age / 60:.0f} min"
    return [
        Finding(
            "channel.second-poller",
            "error",
            f"Another program is reading this bot's messages. It last cut the agent off {when} ago.",
            f"Stop that program, or reissue the token and run `portside channels rotate {name} {manifest.id}`. "
            f"If the agent has given up, `portside restart {name}` restarts it.",
        )
    ]
