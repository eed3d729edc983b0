"""Enrols one channel: its inputs, their proof, and its owner."""

from collections.abc import Mapping
from dataclasses import replace

from portside import channels
from portside.agents.base import Agent
from portside.channels.base import Verification
from portside.domain.sandbox import Sandbox
from portside.errors import Conflict, CredentialRejected, MissingInput, ProviderFailure, UsageError
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.inputs import read_inputs
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import channel_secrets
from portside.launch import channel_setup
from portside.parsing.values import ANYONE, split_ids
from portside.plan.compile import compile_channel, with_channel
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.redact import register_secret


def require_supported(agent: Agent, channel_id: str) -> ChannelManifest:
    manifest = channels.get_manifest(channel_id)
    if manifest.id not in agent.channels:
        usable = ", ".join(key for key in channels.load_manifests() if key in agent.channels)
        raise UsageError(f"{agent.name} {agent.pinned_version} has no {manifest.name} channel.", f"It has: {usable}.")
    return manifest


def collect_answers(context: Context, sandbox: Sandbox, manifest: ChannelManifest) -> dict[str, str]:
    """A variable replaces a saved setting, but never a saved secret: that is `rotate`'s job."""
    channel = sandbox.plan.channel(manifest.id)
    saved = channel_setup.read_values(context.services, sandbox, channel) if channel else {}
    bot, given = sandbox.record.bots.get(manifest.id), read_inputs(context, manifest, manifest.settings)
    # An address that never took the token may be a slip, and mending it costs no second paste.
    if bot and bot.verified and channel_secrets.find_changed_server(manifest, saved, given):
        saved = {item.id: saved[item.id] for item in manifest.settings if item.id in saved}
    wanted = [item for item in manifest.inputs if not (item.secret and item.id in saved)]
    return saved | read_inputs(context, manifest, wanted)


def list_missing_inputs(context: Context, manifest: ChannelManifest, answers: Mapping[str, str]) -> list[str]:
    """What only a terminal could still supply."""
    can_scan = context.verify and context.prompter.can_show_code
    if _needs_scan(manifest, answers) and can_scan:
        return []
    needed = [i for i in manifest.inputs if i.required and i.id not in answers]
    lines = [f"{item.variable} ({manifest.name} {item.label})" for item in needed]
    if _needs_scan(manifest, answers) and context.verify:
        return [f"--qr-file (to scan the {manifest.name} code), or {' and '.join(item.variable for item in needed)}"]
    allowlist = _find_unset_allowlist(manifest, answers)
    learnt = {"nonce": can_scan, "provider": context.verify}.get(manifest.owner_from)
    if allowlist and not learnt:
        scan = ", or --qr-file to scan a code" if context.verify and manifest.owner_from == "nonce" else ""
        lines.append(f"{allowlist.variable} (who may talk to the bot{scan})")
    return lines


def _needs_scan(manifest: ChannelManifest, answers: Mapping[str, str]) -> bool:
    return manifest.auth_mode == "host-qr" and any(item.id not in answers for item in manifest.secrets)


def _find_unset_allowlist(manifest: ChannelManifest, answers: Mapping[str, str]) -> ChannelInput | None:
    """A pairing admits whoever scanned, so it needs no list."""
    allowlist = manifest.allowlist
    return allowlist if allowlist and allowlist.id not in answers and manifest.owner_from != "pairing" else None


def scan_qr(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, answers: Mapping[str, str]
) -> dict[str, str]:
    """The inputs that a scan on the host gives."""
    http = host.make_http(context, sandbox)
    values = dict(channels.get_adapter(manifest.id).pair(http, manifest.with_defaults(answers), context.prompter))
    return values | {item.id: register_secret(values[item.id]) for item in manifest.secrets}


def apply_answers(
    change: SandboxTransaction,
    sandbox: Sandbox,
    manifest: ChannelManifest,
    answers: Mapping[str, str],
    *,
    configured: bool,
) -> Sandbox:
    for item in manifest.secrets:
        if item.id in answers:
            change.put_secret(answers[item.id])
    before = sandbox.plan.channel(manifest.id)
    channel = replace(
        compile_channel(manifest, answers, configured=configured), disabled=bool(before and before.disabled)
    )
    unfinished = sandbox.is_onboarding
    plan = with_channel(sandbox.plan, channel, sandbox.plan.workflow if unfinished else "add-channel")
    return sandbox.with_plan(plan, register=False)


def enroll_channel(change: SandboxTransaction, manifest: ChannelManifest) -> Sandbox:
    """The sandbox with the channel configured, for the caller to commit. What was pasted or scanned is saved."""
    context, prompter = change.context, change.context.prompter
    answers = collect_answers(context, change.sandbox, manifest)
    if not prompter.interactive and (needed := list_missing_inputs(context, manifest, answers)):
        raise MissingInput(needed)
    behaviour = channels.get_adapter(manifest.id)
    if any(item.required and item.id not in answers for item in manifest.inputs):
        for line in behaviour.describe_setup(change.sandbox.name):
            prompter.say(line)
    proof = _ask_and_verify(change, manifest, answers)
    prompter.done(f"{manifest.name}: {proof.label or 'reachable'}" if proof else f"{manifest.name}: saved, not checked")
    channel_secrets.resolve_problems(context, change.sandbox, manifest, answers, proof)
    if allowlist := _find_unset_allowlist(manifest, answers):
        change.commit(_build_draft(change, manifest, answers, proof, configured=False))
        if proof and manifest.owner_from != "question":
            http, values = host.make_http(context, change.sandbox), manifest.with_defaults(answers)
            answers[allowlist.id] = behaviour.discover_owner(http, values, proof, prompter)
            prompter.done(f"Owner: {answers[allowlist.id]}. Nobody else is answered.")
        else:
            prompter.say("Only the people whom you name now are answered. The first is the owner.")
            answers[allowlist.id] = channel_secrets.ask_input(context, manifest, allowlist)
        change.commit(_build_draft(change, manifest, answers, proof, configured=False))
    warn_if_open(context, manifest, answers)
    for line in behaviour.list_next_steps(manifest.with_defaults(answers), proof):
        prompter.say(line)
    return _build_draft(change, manifest, answers, proof, configured=True)


def warn_if_open(context: Context, manifest: ChannelManifest, answers: Mapping[str, str]) -> None:
    if manifest.allowlist and ANYONE in split_ids(answers.get(manifest.allowlist.id, "")):
        context.prompter.warn(f"Anyone who finds the bot on {manifest.name} can use the agent, and your model key.")


def _build_draft(
    change: SandboxTransaction,
    manifest: ChannelManifest,
    answers: Mapping[str, str],
    verification: Verification | None,
    *,
    configured: bool,
) -> Sandbox:
    sandbox = apply_answers(change, host.capture_env(change, change.sandbox), manifest, answers, configured=configured)
    before, after = change.sandbox.plan.channel(manifest.id), sandbox.plan.channel(manifest.id)
    same = bool(before and after and before.bindings == after.bindings)
    return channel_secrets.record_bot(sandbox, manifest, answers, verification, same_secrets=same)


def _ask_and_verify(
    change: SandboxTransaction, manifest: ChannelManifest, answers: dict[str, str]
) -> Verification | None:
    """Complete `answers` with secrets that the provider takes and that no other sandbox has active."""
    context, prompter = change.context, change.context.prompter
    tried: set[str] = set()
    while True:
        if scanning := _needs_scan(manifest, answers) and context.verify:
            answers |= scan_qr(context, change.sandbox, manifest, answers)
            change.commit(_build_draft(change, manifest, answers, None, configured=False))
        for item in manifest.inputs:
            if item.required and item.id not in answers:
                answers[item.id] = channel_secrets.ask_input(context, manifest, item)
                _save_draft(change, manifest, answers)
        try:
            answers |= channel_secrets.derive_settings(context, change.sandbox, manifest, answers)
            prove = channel_secrets.verify_scan if scanning else channel_secrets.verify
            proof = prove(context, change.sandbox, manifest, answers)
            change.refuse_conflicts(_build_draft(change, manifest, answers, proof, configured=True), [manifest.id])
        except (CredentialRejected, Conflict) as refusal:
            faulty = [i for i in manifest.inputs if i.id == getattr(refusal, "input_id", "")] or manifest.secrets
            tried |= {answers.pop(item.id, "") for item in faulty}
            if isinstance(refusal, CredentialRejected):
                _save_draft(change, manifest, answers)
            # A saved answer that has gone bad must not hide a good one in the environment.
            exported = read_inputs(context, manifest, faulty)
            untried = len(exported) == len(faulty) and not tried.issuperset(exported.values())
            if untried:
                answers |= exported
            elif not prompter.interactive:
                raise
            prompter.warn(refusal.message, "Trying the one in the environment." if untried else refusal.remedy)
            if not untried:
                answers |= _ask_servers_again(context, manifest, answers)
            # The loop asks only for what is required, and a default would be refused again.
            for item in faulty:
                if not item.required and item.id not in answers:
                    answers[item.id] = channel_secrets.ask_input(context, manifest, item)
        except ProviderFailure as failure:
            # The fault is not in the secrets, so nobody should have to paste them again.
            if prompter.interactive:
                change.commit(_build_draft(change, manifest, answers, None, configured=False))
            if not (prompter.interactive and any(item.server == "own" for item in manifest.settings)):
                raise
            prompter.warn(failure.message, failure.remedy)
            answers |= _ask_servers_again(context, manifest, answers)
        else:
            return proof


def _ask_servers_again(context: Context, manifest: ChannelManifest, answers: Mapping[str, str]) -> dict[str, str]:
    """A wrong address looks like an outage or a bad token."""
    hint = "If the address was wrong, give the right one. Enter keeps it."
    return {
        item.id: channel_secrets.ask_input(context, manifest, replace(item, default=answers[item.id], help=hint))
        for item in manifest.settings
        if item.server == "own" and item.id in answers
    }


def _save_draft(change: SandboxTransaction, manifest: ChannelManifest, answers: Mapping[str, str]) -> None:
    """Onboarding saves as it goes. `channels add` saves nothing unproved, so that a refusal changes nothing."""
    if change.sandbox.plan.channel(manifest.id):
        change.commit(apply_answers(change, change.sandbox, manifest, answers, configured=False))
