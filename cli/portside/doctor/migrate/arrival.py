"""A candidate as the sandbox that it becomes, and what its user needs to hear about that."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from portside import agents, channels, engines, models, schema
from portside.doctor.importers.base import Candidate, Remark
from portside.doctor.migrate.report import Item, Report
from portside.errors import BadInput
from portside.flows import credentials
from portside.flows.onboarding import IMPORTED
from portside.plan.sandbox import Record, Sandbox, Session
from portside.plan.tokens import LARGEST_SECRET
from portside.plan.types import Plan, PlannedChannel, contradiction, hash_of
from portside.plan.values import ANYONE, split_ids


@dataclass(frozen=True)
class Arrival:
    candidate: Candidate
    sandbox: Sandbox
    # Those that the sandbox refers to, by hash.
    secrets: dict[str, str]
    report: Report


def digest_of(candidate: Candidate) -> str:
    """Differs once the source's settings do. Receipts are older than tool keys, so those stay out of it."""
    model = asdict(candidate.model) if candidate.model else None
    planned = _plan(candidate, candidate.name, candidate.channels).to_json()
    return hash_of(json.dumps([planned, model, candidate.overrides, candidate.unfinished], sort_keys=True))


def _plan(candidate: Candidate, name: str, planned: tuple[PlannedChannel, ...]) -> Plan:
    return Plan(name, candidate.agent, channels=tuple(sorted(planned, key=lambda channel: channel.id)))


def arrival_of(candidate: Candidate, sandbox_id: str, name: str) -> Arrival:
    report = Report()
    held = {hash_of(secret): secret for secret in candidate.secrets if len(secret.encode()) <= LARGEST_SECRET}
    planned = tuple(
        replace(channel, bindings=tuple(replace(each, available=each.hash in held) for each in channel.bindings))
        for channel in candidate.channels
    )
    plan = _plan(candidate, name, planned)
    if fault := schema.fault("plan", document := plan.to_json()) or contradiction(document):
        raise BadInput(f"It makes no valid plan: {fault}.", "Mend it in the old install, then import again.")
    record = Record(
        phase="unfinished" if candidate.unfinished else "unbuilt",
        model=candidate.model,
        tool_keys=candidate.tool_keys,
        footing="any",
    )
    # With no plan in the registry, `onboard --resume` asks for a first channel.
    registered = plan if plan.channels or not candidate.unfinished else None
    sandbox = Sandbox(
        sandbox_id, name, candidate.agent, engines.DEFAULT, Session(plan, (IMPORTED,)), registered, record
    )
    for channel in plan.channels:
        if manifest := channels.manifests().get(channel.id):
            bound = {item.id: channel.binding(item.variable) for item in manifest.secrets}
            secrets = {key: held[each.hash] for key, each in bound.items() if each and each.hash in held}
            sandbox = credentials.with_bot(sandbox, manifest, channel.values | secrets, None, same_secrets=False)

    report.items.append(Item(name, None, "imported", _sandbox_note(candidate, sandbox)))
    report.items += [Item(name, channel.id, "imported", _channel_note(channel)) for channel in plan.channels]
    for remark in (*candidate.remarks, *_remarks(candidate, sandbox)):
        report.add(name, remark)
    needed = sandbox.hashes()
    return Arrival(candidate, sandbox, {digest: held[digest] for digest in held if digest in needed}, report)


def _sandbox_note(candidate: Candidate, sandbox: Sandbox) -> str:
    model = candidate.model
    parts = [
        sandbox.agent,
        f"{model.model or 'a model'} at {model.url or models.provider(model.provider).name}" if model else "no model",
        f"tool keys {', '.join(key.variable for key in candidate.tool_keys)}" if candidate.tool_keys else "",
        "settings as overrides" if candidate.overrides else "",
        candidate.brings,
        f"unfinished: `portside onboard {sandbox.name} --resume` completes it" if candidate.unfinished else "",
    ]
    return "; ".join(filter(None, parts))


def _channel_note(channel: PlannedChannel) -> str:
    absent = [binding.variable for binding in channel.bindings if not binding.available]
    parts = [
        "stopped" if channel.disabled else "",
        f"needs {' and '.join(absent)}" if absent else "with its token" if channel.bindings else "",
    ]
    return "; ".join(filter(None, parts)) or "with its settings"


def _remarks(candidate: Candidate, sandbox: Sandbox) -> Iterator[Remark]:
    if any(len(secret.encode()) > LARGEST_SECRET for secret in candidate.secrets):
        yield Remark("failed", "A secret is over the limit of 16 KiB, so it is left out. `start` asks for it.")
    if sandbox.name != candidate.name:
        why = "is taken" if sandbox.name.startswith(f"{candidate.name}-") else "is not a valid name here"
        yield Remark("warning", f"Its old name, {candidate.name[:80]!r}, {why}, so it is now {sandbox.name}.")
    agent = agents.find(sandbox.agent)
    if agent is None:
        yield Remark("warning", f"Portside cannot run the agent {sandbox.agent}. The sandbox is kept as it is.")
    for channel in sandbox.plan.channels:
        if channel.id not in channels.manifests() or (agent and channel.id not in agent.channels):
            yield Remark("warning", "It is kept in the plan, but Portside cannot run it on this agent.", channel.id)
        else:
            yield from (Remark("warning", text, channel.id) for text in _gaps(channel))


def _gaps(channel: PlannedChannel) -> Iterator[str]:
    manifest, values = channels.manifest(channel.id), channel.values
    mend = f"portside channels set NAME {channel.id}"
    if absent := [item.variable for item in manifest.settings if item.required and item.id not in values]:
        if manifest.auth_mode == "host-qr":
            remedy = f"Scan again with `portside channels rotate NAME {channel.id}`."
        else:
            remedy = f"Give it with `{mend} {' '.join(f'{variable}=...' for variable in absent)}`."
        yield f"It cannot run without {' and '.join(absent)}. {remedy}"
    if silence := credentials.nobody_admitted("NAME", channel):
        yield silence
    if manifest.allowlist and ANYONE in split_ids(values.get(manifest.allowlist.id, "")):
        yield "Anyone who finds the bot can use the agent, and your model key."
