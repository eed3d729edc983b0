"""Converts a candidate to a sandbox, with the notes and warnings for the report."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from portside import agents, channels, codec, engines, schema
from portside.domain.lifecycle import State
from portside.domain.sandbox import IMPORTED, OnboardingSession, Sandbox, SandboxRecord
from portside.errors import UsageError
from portside.flows.credentials import bots, channel_secrets
from portside.legacy import summary
from portside.legacy.choices import ImportChoices, apply_choices, list_losses
from portside.legacy.importers.base import ImportCandidate, ImportNote
from portside.legacy.report import ImportItem, ImportReport, Verdict
from portside.parsing.tokens import MAX_SECRET_BYTES, is_reference
from portside.parsing.values import ANYONE, split_ids
from portside.plan.types import Plan, PlannedChannel, find_inconsistency, hash_text

# Raise the number in a release that imports the same install differently. Hashes of 0.3.0 have no prefix.
HASH_PREFIX = "2:"
_NO_CHOICES = ImportChoices()


@dataclass(frozen=True)
class PlannedImport:
    candidate: ImportCandidate
    sandbox: Sandbox
    # The secrets that the sandbox refers to, by hash.
    secrets: dict[str, str]
    report: ImportReport
    choices: ImportChoices

    def add_notes(self, notes: Iterable[ImportNote]) -> None:
        """Add to the report, and keep its verdict true."""
        name, report = self.sandbox.name, self.report
        for note in notes:
            report.add(name, note)
        if report.has_losses:
            report.verdicts[name] = replace(report.verdicts[name], whole=False)


def hash_candidate(candidate: ImportCandidate) -> str:
    """Hash all the settings that an import brings, to tell later whether the source has changed.

    The agent's files are left out, since an old bot that still runs changes them with every message.
    """
    brought = (
        _build_plan(candidate, candidate.name, candidate.channels),
        (candidate.model, *candidate.further_models),
        (candidate.tool_keys, candidate.unbound_keys, candidate.mcp_servers),
        (sorted(candidate.public_hosts), sorted(candidate.private_hosts), candidate.had_web),
        (candidate.overrides, candidate.unfinished),
    )
    return HASH_PREFIX + hash_text(json.dumps(codec.encode(brought), sort_keys=True))


def _build_plan(candidate: ImportCandidate, name: str, planned: tuple[PlannedChannel, ...]) -> Plan:
    return Plan(name, candidate.agent, channels=tuple(sorted(planned, key=lambda channel: channel.id)))


def convert_candidate(
    candidate: ImportCandidate, sandbox_id: str, name: str, choices: ImportChoices = _NO_CHOICES
) -> PlannedImport:
    # An install that ran under `op run` has references in its files, so the first start asks for those secrets.
    usable = (each for each in candidate.secrets if len(each.encode()) <= MAX_SECRET_BYTES and not is_reference(each))
    held = {hash_text(secret): secret for secret in usable}
    planned = tuple(
        replace(channel, bindings=tuple(replace(each, available=each.hash in held) for each in channel.bindings))
        for channel in candidate.channels
    )
    plan = _build_plan(candidate, name, planned)
    if fault := schema.find_error("plan", document := plan.to_json()) or find_inconsistency(document):
        raise UsageError(f"It makes no valid plan: {fault}.", "Fix it in the old install, then import again.")
    state = State.ONBOARDING_NO_ENGINE if candidate.unfinished else State.UNBUILT_NO_ENGINE
    record = SandboxRecord(
        state=state,
        model=candidate.model,
        further_models=candidate.further_models,
        allowed_hosts=candidate.public_hosts,
        mcp_servers=candidate.mcp_servers,
    )
    # With no plan in the registry, `onboard --resume` asks for a first channel.
    registered = plan if plan.channels or not candidate.unfinished else None
    session = OnboardingSession(plan, (IMPORTED,))
    sandbox = Sandbox(sandbox_id, name, candidate.agent, engines.DEFAULT, session, registered, record)
    sandbox = apply_choices(candidate, sandbox, choices)
    for channel in plan.channels:
        if manifest := channels.load_manifests().get(channel.id):
            bound = {item.id: channel.find_binding(item.variable) for item in manifest.secrets}
            secrets = {key: held[each.hash] for key, each in bound.items() if each and each.hash in held}
            sandbox = bots.record_bot(sandbox, manifest, channel.values | secrets, None, same_secrets=False)
    needed = sandbox.secret_hashes()
    secrets = {digest: held[digest] for digest in held if digest in needed}
    result = PlannedImport(candidate, sandbox, secrets, _start_report(candidate, sandbox, secrets), choices)
    result.add_notes((*candidate.notes, *list_losses(candidate, sandbox), *_list_notes(candidate, sandbox)))
    return result


def judge(candidate: ImportCandidate, sandbox: Sandbox, holds: Callable[[str], bool]) -> Verdict:
    """Return the verdict as far as the sandbox shows it. A note of a loss overrules `whole`."""
    runs = agents.find(sandbox.agent) and all(summary.can_run(sandbox, each) for each in sandbox.plan.active)
    return Verdict(sandbox.name, bool(runs), tuple(summary.list_needs(candidate, sandbox, holds)))


def _start_report(candidate: ImportCandidate, sandbox: Sandbox, secrets: dict[str, str]) -> ImportReport:
    name, contents = sandbox.name, summary.list_contents(candidate, sandbox)
    items = [ImportItem(name, None, "imported", "; ".join(f"{label}: {text}" for label, text in contents))]
    for channel in sandbox.plan.channels:
        items.append(ImportItem(name, channel.id, "imported", summary.describe_channel(candidate, sandbox, channel)))
    verdict = replace(judge(candidate, sandbox, secrets.__contains__), contents=contents)
    return ImportReport(items, verdicts={name: verdict})


def _list_notes(candidate: ImportCandidate, sandbox: Sandbox) -> Iterator[ImportNote]:
    if any(len(secret.encode()) > MAX_SECRET_BYTES for secret in candidate.secrets):
        yield ImportNote("failed", "A secret is over the limit of 16 KiB, so it is left out. `start` asks for it.")
    if sandbox.name != candidate.name:
        why = "is taken" if sandbox.name.startswith(f"{candidate.name}-") else "is not a valid name here"
        yield ImportNote("warning", f"Its old name, {candidate.name[:80]!r}, {why}, so it is now {sandbox.name}.")
    if candidate.had_web and sandbox.record.network == "strict":
        text = "It could reach any site, and its network is now strict: pages and downloads from other hosts fail."
        yield ImportNote("warning", f"{text} To let it browse, run `portside network mode {sandbox.name} open`.")
    if agents.find(sandbox.agent) is None:
        yield ImportNote("warning", f"Portside cannot run the agent {sandbox.agent}. The sandbox is kept as it is.")
    explained = {note.channel for note in candidate.notes if note.kind == "skipped"}
    for channel in sandbox.plan.channels:
        if summary.is_supported(sandbox, channel):
            yield from (ImportNote("warning", text, channel.id) for text in _list_warnings(sandbox.name, channel))
        elif not (channel.disabled and channel.id in explained):
            yield ImportNote("warning", "It is kept in the plan, but Portside cannot run it on this agent.", channel.id)


def _list_warnings(name: str, channel: PlannedChannel) -> Iterator[str]:
    manifest, values = channels.get_manifest(channel.id), channel.values
    command = f"portside channels set {name} {channel.id}"
    if absent := summary.list_absent_settings(channel):
        if manifest.auth_mode == "host-qr":
            remedy = f"Scan again with `portside channels rotate {name} {channel.id}`."
        else:
            remedy = f"Give it with `{command} {' '.join(f'{variable}=...' for variable in absent)}`."
        yield f"It cannot run without {' and '.join(absent)}. {remedy}"
    if channel.active and (warning := channel_secrets.describe_no_allowlist(name, channel)):
        yield warning
    if channel.active and manifest.allowlist and ANYONE in split_ids(values.get(manifest.allowlist.id, "")):
        yield "Anyone who finds the bot can use the agent, and your model key."
