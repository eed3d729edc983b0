"""Binding a channel's secrets to a sandbox, and proving them."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from portside import agents, channels
from portside.channels.base import Verification
from portside.domain.sandbox import BotIdentity, Sandbox
from portside.errors import (
    Conflict,
    CredentialRejected,
    Failure,
    MissingInput,
    ProviderFailure,
    RateLimited,
    Unreachable,
    UsageError,
)
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input, normalise_secret, read_inputs
from portside.flows.core.transaction import SandboxTransaction
from portside.launch import channel_setup
from portside.parsing.tokens import strip_invisible
from portside.parsing.values import split_ids
from portside.plan.change import bind_secrets, require_channel
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.plan.types import Plan, PlannedChannel, hash_text
from portside.redact import register_secret


def ask_input(context: Context, manifest: ChannelManifest, item: ChannelInput, known_hash: str | None = None) -> str:
    """Ask until the answer is well formed. A token with the known hash is right, whatever it looks like."""
    prompter, question = context.prompter, f"{manifest.name} {item.label}"
    prompter.say(item.help)
    while True:
        raw = prompter.secret(question) if item.secret else prompter.text(question, item.default)
        if item.secret and hash_text(strip_invisible(raw)) == known_hash:
            return strip_invisible(raw)
        try:
            if value := clean_input(manifest, item, raw):
                return value
            prompter.warn("This needs an answer.", f"It looks like {item.shape}." if item.shape else "")
        except UsageError as refusal:
            # Whoever is asked has not met the variable, and has only just read the help.
            message = refusal.message.replace(f" of {item.variable}", "").replace(item.variable, "That")
            prompter.warn(message, refusal.remedy.removesuffix(item.help).strip())


def verify(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]
) -> Verification | None:
    """None under --no-verify."""
    if not context.verify:
        return None
    with context.prompter.working(f"Checking with {manifest.name}"):
        return channels.get_adapter(manifest.id).verify(
            host.make_http(context, sandbox), manifest.with_defaults(values)
        )


def verify_scan(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]
) -> Verification | None:
    """The provider has only just issued these, so a check that fails is no reason to scan again."""
    try:
        return verify(context, sandbox, manifest, values)
    except ProviderFailure as failure:
        context.prompter.warn(f"The scan is saved, but its check failed. {failure.message}")
        return None


def derive_settings(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]
) -> dict[str, str]:
    http = host.make_http(context, sandbox) if context.verify else None
    derived = channels.get_adapter(manifest.id).derive_settings(http, manifest.with_defaults(values))
    return {key: value for key, value in derived.items() if value}


def resolve_problems(
    context: Context,
    sandbox: Sandbox,
    manifest: ChannelManifest,
    values: Mapping[str, str],
    verification: Verification | None,
) -> None:
    """Report what keeps the bot silent. Nothing is changed at the provider without consent."""
    prompter = context.prompter
    for problem in verification.problems if verification else ():
        if problem.blocking and not problem.repair_prompt:
            raise ProviderFailure(problem.message, problem.remedy)
        if problem.blocking:
            context.require_consent(problem.message, problem.repair_prompt, problem.remedy)
        else:
            prompter.warn(problem.message, problem.remedy)
            agreed = context.assume_yes or (
                prompter.interactive and problem.repair_prompt and prompter.confirm(problem.repair_prompt, True)
            )
            if not (problem.repair_prompt and agreed):
                continue
        channels.get_adapter(manifest.id).repair(
            host.make_http(context, sandbox), manifest.with_defaults(values), problem
        )


def find_identity(manifest: ChannelManifest, values: Mapping[str, str], verification: Verification | None) -> str:
    if verification and verification.identity:
        return verification.identity
    found = (re.search(item.identity, values.get(item.id, "")) for item in manifest.inputs if item.identity)
    return next((match[1] for match in found if match), "")


def is_another_bot(sandbox: Sandbox, manifest: ChannelManifest, identity: str) -> bool:
    known = sandbox.record.bots.get(manifest.id)
    return bool(known and known.identity and identity and known.identity != identity)


def record_bot(
    sandbox: Sandbox,
    manifest: ChannelManifest,
    values: Mapping[str, str],
    verification: Verification | None,
    *,
    same_secrets: bool,
) -> Sandbox:
    """Record whose credentials these are. Another bot gets new placeholders, and none of the old one's files."""
    known = sandbox.record.bots.get(manifest.id)
    identity = find_identity(manifest, values, verification)
    if known and (same_secrets or (identity and identity == known.identity)):
        checked = bool(verification) or (same_secrets and known.verified)
        bot = BotIdentity(
            known.seed, identity or known.identity, (verification.label if verification else "") or known.label, checked
        )
        return sandbox.with_bot(manifest.id, bot)
    if is_another_bot(sandbox, manifest, identity):
        sandbox = queue_deletion(sandbox, manifest.id)
    return sandbox.with_bot(
        manifest.id,
        BotIdentity(secrets.token_hex(8), identity, verification.label if verification else "", bool(verification)),
    )


def find_changed_server(
    manifest: ChannelManifest, old: Mapping[str, str], new: Mapping[str, str]
) -> ChannelInput | None:
    """The server of the user's own that `new` changes. Secrets that were given for the old one stay away from it."""
    own = (item for item in manifest.settings if item.server == "own" and item.id in old and item.id in new)
    return next((item for item in own if old[item.id] != new[item.id]), None)


def refuse_server_change(sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]) -> None:
    channel = require_channel(sandbox.plan, manifest.id)
    if channel.bindings and (server := find_changed_server(manifest, channel.values, values)):
        variables = " and ".join(item.variable for item in (server, *manifest.secrets))
        raise UsageError(
            f"The stored token is for {channel.values[server.id]}, and is not sent to another {server.label}.",
            f"Set {variables}, then run `portside channels rotate {sandbox.name} {manifest.id}`.",
        )


def queue_deletion(sandbox: Sandbox, channel_id: str) -> Sandbox:
    agent = agents.find(sandbox.agent)
    paths = agent.channel_paths(channel_id) if agent else ()
    return sandbox.with_record(pending_deletions=tuple(dict.fromkeys((*sandbox.record.pending_deletions, *paths))))


def queue_dropped_files(sandbox: Sandbox, earlier: Plan) -> Sandbox:
    """Of the channels that an earlier plan had, and its own has not."""
    for channel in earlier.channels:
        if sandbox.plan.channel(channel.id) is None:
            sandbox = queue_deletion(sandbox, channel.id)
    return sandbox


def warn_unused_env(context: Context, sandbox: Sandbox) -> None:
    for channel in sandbox.plan.channels:
        for binding in channel.bindings:
            exported = normalise_secret(channel.id, binding.variable, context.get_env(binding.variable))
            if exported and binding.available and hash_text(exported) != binding.hash:
                context.prompter.warn(
                    f"{binding.variable} is not the token that {sandbox.name} has, so it is not used.",
                    f"To switch to it: portside channels rotate {sandbox.name} {channel.id}",
                )


def list_missing(
    context: Context, sandbox: Sandbox, only: str | None = None
) -> list[tuple[ChannelManifest, ChannelInput]]:
    """An import may know only a token's hash, and a file may have been lost."""
    return [
        (channels.get_manifest(channel.id), item)
        for channel in channel_setup.list_supported(sandbox)
        if only in (None, channel.id)
        for item in channels.get_manifest(channel.id).secrets
        if item.id not in channel_setup.read_values(context.services, sandbox, channel)
    ]


def list_missing_inputs(context: Context, sandbox: Sandbox, only: str | None = None) -> list[str]:
    return [
        f"{item.variable} ({manifest.name} {item.label}{_format_scan_hint(sandbox, manifest)})"
        for manifest, item in list_missing(context, sandbox, only)
        if not context.get_env(item.variable)
    ]


def _format_scan_hint(sandbox: Sandbox, manifest: ChannelManifest) -> str:
    """Nobody ever sees a token that came from a scan."""
    scan = f", or scan again with `portside channels rotate {sandbox.name} {manifest.id}`"
    return scan if manifest.auth_mode == "host-qr" else ""


def supply_missing(change: SandboxTransaction, sandbox: Sandbox, only: str | None = None) -> Sandbox:
    """Ask once for each secret that is not in the store. They are committed as they come, and nothing else is."""
    context = change.context
    if not context.prompter.interactive and (absent := list_missing_inputs(context, sandbox, only)):
        raise MissingInput(absent)
    missing = list_missing(context, sandbox, only)
    for manifest in {manifest.id: manifest for manifest, _ in missing}.values():
        given: dict[str, str] = {}
        try:
            _collect_secrets(context, sandbox, manifest, [item for each, item in missing if each is manifest], given)
        finally:
            # Whatever stops this command, nobody should have to paste these again.
            if given and change.sandbox.plan.channel(manifest.id):
                with suppress(Conflict):
                    _commit_secrets(change, manifest, given)
        sandbox = _bind_secrets(change, sandbox, manifest, given)
    return sandbox


def _collect_secrets(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, items: list[ChannelInput], collected: dict[str, str]
) -> None:
    """Fill `given`, which never keeps a secret that the provider rejected."""
    channel = require_channel(sandbox.plan, manifest.id)
    stored, exported = channel_setup.read_values(context.services, sandbox, channel), {item.id for item in items}
    while True:
        for item in items:
            if item.id not in collected:
                collected[item.id] = _obtain_secret(context, sandbox, manifest, item, from_env=item.id in exported)
        values = manifest.with_defaults(stored | collected)
        try:
            if all(values[item.id] for item in manifest.inputs if item.required):
                verify(context, sandbox, manifest, values)
            return
        except CredentialRejected as refusal:
            faulty = [item for item in items if refusal.input_id in ("", item.id)]
            if not faulty:
                return
            for item in faulty:
                del collected[item.id]
                exported.discard(item.id)
            if not context.prompter.interactive:
                raise
            context.prompter.warn(refusal.message, refusal.remedy)


def _obtain_secret(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, item: ChannelInput, *, from_env: bool
) -> str:
    """From the environment or the user, saying whether it is the one that the plan knew."""
    known = _get_known_hash(sandbox, manifest, item)
    secret = strip_invisible(context.get_env(item.variable)) if from_env else ""
    if not secret:
        if scan := _format_scan_hint(sandbox, manifest):
            context.prompter.say(f"Paste the {manifest.name} {item.label}{scan} after Ctrl-C.")
        secret = ask_input(context, manifest, item, known)
    elif hash_text(secret) != known:
        secret = read_inputs(context, manifest, [item])[item.id]
    if known:
        verdict = "the same token as" if hash_text(secret) == known else "a different token from"
        context.prompter.say(f"{item.variable} is {verdict} before.")
    return register_secret(secret)


def _get_known_hash(sandbox: Sandbox, manifest: ChannelManifest, item: ChannelInput) -> str | None:
    binding = require_channel(sandbox.plan, manifest.id).find_binding(item.variable)
    return binding.hash if binding else None


def _bind_secrets(
    change: SandboxTransaction, sandbox: Sandbox, manifest: ChannelManifest, inputs: Mapping[str, str]
) -> Sandbox:
    hashes = {item: change.put_secret(inputs[item.id]) for item in manifest.secrets if item.id in inputs}
    same = all(_get_known_hash(sandbox, manifest, item) in (None, digest) for item, digest in hashes.items())
    sandbox = sandbox.with_plan(bind_secrets(sandbox.plan, manifest, inputs, sandbox.plan.workflow))
    values = {**require_channel(sandbox.plan, manifest.id).values, **inputs}
    return record_bot(sandbox, manifest, values, None, same_secrets=same)


def _commit_secrets(change: SandboxTransaction, manifest: ChannelManifest, inputs: Mapping[str, str]) -> None:
    """A conflict that an import brought along is no reason to lose its token. A new one is refused."""
    saved = _bind_secrets(change, change.sandbox, manifest, inputs)
    change.commit(
        saved, exclusive=[manifest.id] if saved.plan.secret_hashes() - change.sandbox.plan.secret_hashes() else []
    )


def describe_no_allowlist(sandbox_name: str, channel: PlannedChannel) -> str:
    """What to say of a channel that has no allowlist, as an import may not. Otherwise empty."""
    manifest = channels.get_manifest(channel.id)
    allowlist = manifest.allowlist
    # A pairing admits whoever scanned.
    if allowlist is None or manifest.owner_from == "pairing" or split_ids(channel.values.get(allowlist.id, "")):
        return ""
    return (
        f"With no allowlist, nobody will be answered on {manifest.name}. "
        f"Admit yourself with `portside channels set {sandbox_name} {channel.id} {allowlist.variable}=ID`."
    )


def has_same_proxy(before: Sandbox, target: Sandbox) -> bool:
    """Return True if `before` has run, and `target` reaches the internet by the same proxy and CA."""
    old, new = (replace(each.record.host_env, timezone="") for each in (before, target))
    return before.is_built and old == new


def has_same_connection(before: Sandbox, target: Sandbox, channel_id: str) -> bool:
    """Return True if a failure to reach this channel's provider cannot be the fault of the change to `target`."""
    old, new = before.plan.channel(channel_id), target.plan.channel(channel_id)
    if not (old and new and has_same_proxy(before, target)):
        return False
    return old.bindings == new.bindings and not find_changed_server(
        channels.get_manifest(channel_id), old.values, new.values
    )


def verify_channels(
    change: SandboxTransaction, sandbox: Sandbox, *, only: str | None = None, strict: bool = True
) -> Sandbox:
    """Prove each active channel, and refuse a bot that another sandbox has. Unless strict, a failure only warns.

    So does an outage of a provider that the sandbox already uses, which says nothing against the change.
    """
    context = change.context
    runnable = channel_setup.read_live_channels(context.services, sandbox) if agents.find(sandbox.agent) else {}
    live = {key: values for key, values in runnable.items() if only in (None, key)}
    proofs = {}
    for channel_id, values in live.items():
        manifest = channels.get_manifest(channel_id)
        try:
            proofs[channel_id] = verify(context, sandbox, manifest, values)
        except ProviderFailure as failure:
            rotate = f"Give a new one with `portside channels rotate {sandbox.name} {channel_id}`, or stop the channel."
            remedy = rotate if isinstance(failure, CredentialRejected) else failure.remedy
            down = isinstance(failure, Unreachable | RateLimited)
            if down and has_same_connection(change.sandbox, sandbox, channel_id):
                remedy = f"Going on without checking {manifest.name}."
            elif strict:
                raise Failure(failure.message, remedy) from None
            context.prompter.warn(failure.message, remedy)
        sandbox = record_bot(sandbox, manifest, values, proofs.get(channel_id), same_secrets=True)
    change.refuse_conflicts(sandbox, [channel.id for channel in sandbox.plan.active if only in (None, channel.id)])
    for channel_id, proof in proofs.items():
        resolve_problems(context, sandbox, channels.get_manifest(channel_id), live[channel_id], proof)
    return sandbox
