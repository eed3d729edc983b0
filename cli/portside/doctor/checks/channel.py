"""One verdict for each cause of a channel's silence: from its settings, its provider, the proxy and the agent."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from portside import channels
from portside.channels.base import Problem, Proof
from portside.doctor.checks import settings
from portside.doctor.checks.patient import CALL_FAILURES, Patient
from portside.doctor.crew import Pending
from portside.doctor.findings import Finding, Fix, error_of, has_error
from portside.errors import Rejected
from portside.flows import lifecycle
from portside.flows.context import Context
from portside.flows.readiness import not_paired, trouble_of
from portside.plan.manifest import Manifest
from portside.plan.types import PlannedChannel
from portside.supervisor import observe, wiring
from portside.supervisor.observe import is_unpaired

# Longer than a poller waits before it tries again, so two that take turns never look mended.
_RIVALRY_SECONDS = 90
# Questions about groups come after the deadline of the other calls, so they get little time.
_GROUP_CALL_SECONDS = 2.0


def ask_provider(patient: Patient, channel: PlannedChannel) -> Proof | None:
    if settings.unsupported(patient, channel) or not patient.may_call():
        return None
    if any(settings.obstacles(patient, channels.manifest(channel.id), channel)):
        return None
    return channels.behaviour(channel.id).prove(patient.http(), _values(patient, channel))


def _values(patient: Patient, channel: PlannedChannel) -> dict[str, str]:
    return channels.manifest(channel.id).with_defaults(wiring.stored_values(patient.site, patient.sandbox, channel))


def check_channel(
    patient: Patient, channel: PlannedChannel, call: Pending[Proof | None] | None, conflicts: Collection[str]
) -> Iterator[Finding]:
    """`conflicts` has the ids of the conflicts that it is in. What follows from those is not reported again."""
    if not channel.active:
        yield _inactive(patient, channel)
        return
    if unsupported := settings.unsupported(patient, channel):
        yield unsupported
        return
    manifest = channels.manifest(channel.id)
    obstacles = list(settings.obstacles(patient, manifest, channel))
    found = [*obstacles, *settings.lesser_faults(patient, manifest, channel)]
    if "conflict.port" not in conflicts:
        found += settings.port_fault(patient, manifest, channel)
    yield from found
    if not obstacles:
        for finding in _connection(patient, manifest, channel, call, explained=has_error(found) or bool(conflicts)):
            follows = finding.id == "channel.second-poller" and "conflict.matching-token" in conflicts
            if not follows and not (found and finding.severity == "ok"):
                yield finding
        yield from _group_findings(patient, channel, call)


def _group_findings(patient: Patient, channel: PlannedChannel, call: Pending[Proof | None] | None) -> list[Finding]:
    try:
        proof = call.get() if call else None
    except CALL_FAILURES:
        return []
    if proof is None:
        return []
    seen = [each for each in reversed(patient.sightings) if (each["kind"], each["owner"]) == ("group", channel.id)]
    http, groups = replace(patient.http(), timeout=_GROUP_CALL_SECONDS), [each["detail"] for each in seen]
    problems = channels.behaviour(channel.id).review_groups(http, _values(patient, channel), proof, groups)
    return [_problem(patient, channel, problem) for problem in problems]


def _inactive(patient: Patient, channel: PlannedChannel) -> Finding:
    if channel.disabled:
        remedy = f"`portside channels start {patient.name} {channel.id}` starts it."
        return Finding("channel.stopped", "unchecked", "It is stopped.", remedy)
    if patient.record.phase == "unfinished":
        return Finding("channel.unchecked", "unchecked", "Onboarding has not finished with it.")
    remedy = f"Run `portside channels add {patient.name} {channel.id}`."
    return Finding("channel.unfinished", "error", "Its enrolment is unfinished.", remedy)


def _connection(
    patient: Patient,
    manifest: Manifest,
    channel: PlannedChannel,
    call: Pending[Proof | None] | None,
    *,
    explained: bool,
) -> list[Finding]:
    proof, error = None, None
    try:
        proof = call.get() if call else None
    except CALL_FAILURES as failure:
        error = failure
    asked = [] if proof else [_failed(patient, manifest, error)]
    found = _unpaired(patient, manifest)
    if has_error(asked):
        return found + asked
    found += [_problem(patient, channel, problem) for problem in (proof.problems if proof else ())]
    if not any(finding.id == "channel.webhook-set" for finding in found):
        found += _rivalry(patient, manifest, webhook_ruled_out=proof is not None)
    if has_error(found) or (found and not patient.report):
        return found
    claimed = patient.health.get(channel.id) if patient.health else None
    connected = bool(claimed and claimed.connected)
    if patient.report and not (proof and (connected or patient.health is None)):
        # The agent may use hosts and calls that a proof does not.
        seen = [each for each in patient.sightings if each["kind"] != "port" and each["status"] != 409]
        if trouble := trouble_of(patient.sandbox, channel.id, observe.last_contact(seen, channel.id), claimed):
            return [_failed(patient, manifest, trouble)]
    if patient.health is not None and not connected:
        if explained:
            return []
        words = f" It says: {claimed.error[:300]}" if claimed and claimed.error else ""
        message = f"{'The provider answers, but the' if proof else 'The'} agent has not connected.{words}"
        remedy = f"See `portside logs {patient.name}`. To restart the agent: portside restart {patient.name}"
        return [Finding("channel.not-connected", "error", message, remedy)]
    if patient.report and channel.id in patient.report.unpolled:
        message = "The agent says that it is connected, but it has stopped fetching messages."
        return [Finding("channel.not-connected", "error", message, f"Run `portside restart {patient.name}`.")]
    return found or ([_well(manifest, proof, connected=connected)] if proof else asked)


def _well(manifest: Manifest, proof: Proof, *, connected: bool) -> Finding:
    if manifest.webhook_path:
        return Finding("channel.ok", "ok", "Its credentials work. Its public address was not checked.")
    if connected:
        return Finding("channel.ok", "ok", f"{proof.label or 'It'} is connected.")
    if manifest.pairs_inside:
        return Finding("channel.unchecked", "unchecked", "Only a running agent can try its pairing.")
    return Finding("channel.ok", "ok", f"The token of {proof.label} works.")


def _failed(patient: Patient, manifest: Manifest, error: Exception | None) -> Finding:
    if not isinstance(error, Rejected):
        return patient.no_answer("channel", manifest.name, error)
    rotate = f"portside channels rotate {patient.name} {manifest.id}"
    remedy = error.remedy if rotate in error.remedy else f"{error.remedy} Then run `{rotate}`."
    return Finding("channel.token-rejected", "error", error.message, remedy)


def _unpaired(patient: Patient, manifest: Manifest) -> list[Finding]:
    if is_unpaired(patient.sandbox, manifest.id):
        failure = not_paired(patient.name, manifest)
        # Before the first start, nobody could have paired it.
        return [Finding("channel.unpaired", "error" if patient.built else "unchecked", failure.message, failure.remedy)]
    claimed = patient.health.get(manifest.id) if patient.health else None
    ended = trouble_of(patient.sandbox, manifest.id, None, claimed)
    return [error_of("channel.unpaired", ended)] if ended else []


def _problem(patient: Patient, channel: PlannedChannel, problem: Problem) -> Finding:
    def repair(context: Context) -> str:
        channels.behaviour(channel.id).repair(patient.http(), _values(patient, channel), problem)
        if patient.report is None or patient.report.agent != "running":
            return problem.repaired
        # The agent may have given up on the channel, or be in a long pause before its next try.
        lifecycle.reconnect(context, patient.name, channel.id)
        return f"{problem.repaired} Restarted the agent."

    if problem.id == "channel.unreachable":
        # The provider did answer, with something that settles nothing.
        return Finding("channel.unchecked", "unchecked", problem.message, problem.remedy)
    offer = f"`portside doctor {patient.name} --fix` offers the repair. " if problem.offer else ""
    fix = Fix(repair, problem.offer) if problem.offer else None
    return Finding(
        problem.id, problem.severity, problem.message, offer + problem.remedy, fix=fix, blocking=problem.blocking
    )


def _rivalry(patient: Patient, manifest: Manifest, *, webhook_ruled_out: bool) -> list[Finding]:
    """From the 409s that the agent itself was given. A poll of our own would be a second poller."""
    refusals = [each for each in patient.sightings if (each["owner"], each["status"]) == (manifest.id, 409)]
    if not refusals or manifest.webhook_path:
        return []
    last, name = refusals[-1], patient.name
    # An agent that has given up gets no more of them, and nothing better either.
    stands = patient.report is not None and observe.last_contact(patient.sightings, manifest.id) == last
    if "webhook" in last["detail"].lower():
        message = f"{manifest.name} refuses the agent's polls, because the bot has a webhook."
        finding = Finding("channel.webhook-set", "error", message, f"Run `portside doctor {name} --fix`.")
        return [finding] if stands and not webhook_ruled_out else []
    age = max(0, time.time() - last["last_seen"])
    if age > _RIVALRY_SECONDS and not stands:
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
