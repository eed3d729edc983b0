"""Binding a channel's secrets to a sandbox, and proving them."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from portside import agents, channels
from portside.channels.base import Proof
from portside.errors import (
    BadInput,
    Conflict,
    Failure,
    MissingInput,
    ProviderFailure,
    RateLimited,
    Rejected,
    Unreachable,
)
from portside.flows import host
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.given import as_stored, clean_input, given_inputs
from portside.plan.change import bind_secrets, require_channel
from portside.plan.manifest import Input, Manifest
from portside.plan.sandbox import Bot, Sandbox
from portside.plan.tokens import visible
from portside.plan.types import Plan, PlannedChannel, hash_of
from portside.plan.values import split_ids
from portside.redact import remember
from portside.supervisor import wiring


def ask_input(context: Context, manifest: Manifest, item: Input, known_hash: str | None = None) -> str:
    """Ask until the answer is well formed. A token with the known hash is right, whatever it looks like."""
    prompter, question = context.prompter, f"{manifest.name} {item.label}"
    prompter.say(item.help)
    while True:
        raw = prompter.secret(question) if item.secret else prompter.text(question, item.default)
        if item.secret and hash_of(visible(raw)) == known_hash:
            return visible(raw)
        try:
            if value := clean_input(manifest, item, raw):
                return value
            prompter.warn("This needs an answer.", f"It looks like {item.shape}." if item.shape else "")
        except BadInput as refusal:
            # Whoever is asked has not met the variable, and has only just read the help.
            message = refusal.message.replace(f" of {item.variable}", "").replace(item.variable, "That")
            prompter.warn(message, refusal.remedy.removesuffix(item.help).strip())


def prove(context: Context, sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str]) -> Proof | None:
    """None under --no-verify."""
    if not context.verify:
        return None
    with context.prompter.working(f"Checking with {manifest.name}"):
        return channels.behaviour(manifest.id).prove(host.http_for(context, sandbox), manifest.with_defaults(values))


def prove_scan(context: Context, sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str]) -> Proof | None:
    """The provider has only just issued these, so a check that fails is no reason to scan again."""
    try:
        return prove(context, sandbox, manifest, values)
    except ProviderFailure as failure:
        context.prompter.warn(f"The scan is saved, but its check failed. {failure.message}")
        return None


def completed(context: Context, sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str]) -> dict[str, str]:
    http = host.http_for(context, sandbox) if context.verify else None
    derived = channels.behaviour(manifest.id).completed(http, manifest.with_defaults(values))
    return {key: value for key, value in derived.items() if value}


def settle_problems(
    context: Context, sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str], proof: Proof | None
) -> None:
    """Report what keeps the bot silent. Nothing is changed at the provider without consent."""
    prompter = context.prompter
    for problem in proof.problems if proof else ():
        if problem.blocking and not problem.offer:
            raise ProviderFailure(problem.message, problem.remedy)
        if problem.blocking:
            context.consent(problem.message, problem.offer, problem.remedy)
        else:
            prompter.warn(problem.message, problem.remedy)
            agreed = context.assume_yes or (
                prompter.interactive and problem.offer and prompter.confirm(problem.offer, True)
            )
            if not (problem.offer and agreed):
                continue
        channels.behaviour(manifest.id).repair(host.http_for(context, sandbox), manifest.with_defaults(values), problem)


def identity_of(manifest: Manifest, values: Mapping[str, str], proof: Proof | None) -> str:
    if proof and proof.identity:
        return proof.identity
    found = (re.search(item.identity, values.get(item.id, "")) for item in manifest.inputs if item.identity)
    return next((match[1] for match in found if match), "")


def is_another_bot(sandbox: Sandbox, manifest: Manifest, identity: str) -> bool:
    known = sandbox.record.bots.get(manifest.id)
    return bool(known and known.identity and identity and known.identity != identity)


def with_bot(
    sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str], proof: Proof | None, *, same_secrets: bool
) -> Sandbox:
    """Record whose credentials these are. Another bot gets new placeholders, and none of the old one's files."""
    known = sandbox.record.bots.get(manifest.id)
    identity = identity_of(manifest, values, proof)
    if known and (same_secrets or (identity and identity == known.identity)):
        checked = bool(proof) or (same_secrets and known.checked)
        bot = Bot(known.seed, identity or known.identity, (proof.label if proof else "") or known.label, checked)
        return sandbox.with_bot(manifest.id, bot)
    if is_another_bot(sandbox, manifest, identity):
        sandbox = without_files(sandbox, manifest.id)
    return sandbox.with_bot(manifest.id, Bot(secrets.token_hex(8), identity, proof.label if proof else "", bool(proof)))


def moved_server(manifest: Manifest, old: Mapping[str, str], new: Mapping[str, str]) -> Input | None:
    """The server of the user's own that `new` changes. Secrets that were given for the old one stay away from it."""
    own = (item for item in manifest.settings if item.server == "own" and item.id in old and item.id in new)
    return next((item for item in own if old[item.id] != new[item.id]), None)


def refuse_move(sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str]) -> None:
    channel = require_channel(sandbox.plan, manifest.id)
    if channel.bindings and (server := moved_server(manifest, channel.values, values)):
        variables = " and ".join(item.variable for item in (server, *manifest.secrets))
        raise BadInput(
            f"The stored token is for {channel.values[server.id]}, and is not sent to another {server.label}.",
            f"Set {variables}, then run `portside channels rotate {sandbox.name} {manifest.id}`.",
        )


def without_files(sandbox: Sandbox, channel_id: str) -> Sandbox:
    agent = agents.find(sandbox.agent)
    paths = agent.channel_paths(channel_id) if agent else ()
    return sandbox.with_record(leftovers=tuple(dict.fromkeys((*sandbox.record.leftovers, *paths))))


def without_dropped_files(sandbox: Sandbox, earlier: Plan) -> Sandbox:
    """Of the channels that an earlier plan had, and its own has not."""
    for channel in earlier.channels:
        if sandbox.plan.channel(channel.id) is None:
            sandbox = without_files(sandbox, channel.id)
    return sandbox


def report_unused_exports(context: Context, sandbox: Sandbox) -> None:
    for channel in sandbox.plan.channels:
        for binding in channel.bindings:
            exported = as_stored(channel.id, binding.variable, context.value(binding.variable))
            if exported and binding.available and hash_of(exported) != binding.hash:
                context.prompter.warn(
                    f"{binding.variable} is not the token that {sandbox.name} has, so it is not used.",
                    f"To switch to it: portside channels rotate {sandbox.name} {channel.id}",
                )


def missing_secrets(context: Context, sandbox: Sandbox, only: str | None = None) -> list[tuple[Manifest, Input]]:
    """An import may know only a token's hash, and a file may have been lost."""
    return [
        (channels.manifest(channel.id), item)
        for channel in wiring.supported(sandbox)
        if only in (None, channel.id)
        for item in channels.manifest(channel.id).secrets
        if item.id not in wiring.stored_values(context.site, sandbox, channel)
    ]


def not_exported(context: Context, sandbox: Sandbox, only: str | None = None) -> list[str]:
    return [
        f"{item.variable} ({manifest.name} {item.label}{_or_scan(sandbox, manifest)})"
        for manifest, item in missing_secrets(context, sandbox, only)
        if not context.value(item.variable)
    ]


def _or_scan(sandbox: Sandbox, manifest: Manifest) -> str:
    """Nobody ever sees a token that came from a scan."""
    scan = f", or scan again with `portside channels rotate {sandbox.name} {manifest.id}`"
    return scan if manifest.auth_mode == "host-qr" else ""


def supply_missing(change: Change, sandbox: Sandbox, only: str | None = None) -> Sandbox:
    """Ask once for each secret that is not in the store. They are committed as they come, and nothing else is."""
    context = change.context
    if not context.prompter.interactive and (absent := not_exported(context, sandbox, only)):
        raise MissingInput(absent)
    missing = missing_secrets(context, sandbox, only)
    for manifest in {manifest.id: manifest for manifest, _ in missing}.values():
        given: dict[str, str] = {}
        try:
            _gather(context, sandbox, manifest, [item for each, item in missing if each is manifest], given)
        finally:
            # Whatever stops this command, nobody should have to paste these again.
            if given and change.sandbox.plan.channel(manifest.id):
                with suppress(Conflict):
                    _save(change, manifest, given)
        sandbox = _with_secrets(change, sandbox, manifest, given)
    return replace(sandbox, revision=change.sandbox.revision)


def _gather(context: Context, sandbox: Sandbox, manifest: Manifest, items: list[Input], given: dict[str, str]) -> None:
    """Fill `given`, which never keeps a secret that the provider rejected."""
    channel = require_channel(sandbox.plan, manifest.id)
    stored, exported = wiring.stored_values(context.site, sandbox, channel), {item.id for item in items}
    while True:
        for item in items:
            if item.id not in given:
                given[item.id] = _obtain(context, sandbox, manifest, item, exported=item.id in exported)
        values = manifest.with_defaults(stored | given)
        try:
            if all(values[item.id] for item in manifest.inputs if item.required):
                prove(context, sandbox, manifest, values)
            return
        except Rejected as refusal:
            faulty = [item for item in items if refusal.input_id in ("", item.id)]
            if not faulty:
                return
            for item in faulty:
                del given[item.id]
                exported.discard(item.id)
            if not context.prompter.interactive:
                raise
            context.prompter.warn(refusal.message, refusal.remedy)


def _obtain(context: Context, sandbox: Sandbox, manifest: Manifest, item: Input, *, exported: bool) -> str:
    """From the environment or the user, saying whether it is the one that the plan knew."""
    known = _known_hash(sandbox, manifest, item)
    secret = visible(context.value(item.variable)) if exported else ""
    if not secret:
        if scan := _or_scan(sandbox, manifest):
            context.prompter.say(f"Paste the {manifest.name} {item.label}{scan} after Ctrl-C.")
        secret = ask_input(context, manifest, item, known)
    elif hash_of(secret) != known:
        secret = given_inputs(context, manifest, [item])[item.id]
    if known:
        verdict = "the same token as" if hash_of(secret) == known else "a different token from"
        context.prompter.say(f"{item.variable} is {verdict} before.")
    return remember(secret)


def _known_hash(sandbox: Sandbox, manifest: Manifest, item: Input) -> str | None:
    binding = require_channel(sandbox.plan, manifest.id).binding(item.variable)
    return binding.hash if binding else None


def _with_secrets(change: Change, sandbox: Sandbox, manifest: Manifest, given: Mapping[str, str]) -> Sandbox:
    hashes = {item: change.keep(given[item.id]) for item in manifest.secrets if item.id in given}
    same = all(_known_hash(sandbox, manifest, item) in (None, digest) for item, digest in hashes.items())
    sandbox = sandbox.with_plan(bind_secrets(sandbox.plan, manifest, given, sandbox.plan.workflow))
    values = {**require_channel(sandbox.plan, manifest.id).values, **given}
    return with_bot(sandbox, manifest, values, None, same_secrets=same)


def _save(change: Change, manifest: Manifest, given: Mapping[str, str]) -> None:
    """A conflict that an import brought along is no reason to lose its token. A new one is refused."""
    saved = _with_secrets(change, change.sandbox, manifest, given)
    change.commit(saved, exclusive=[manifest.id] if saved.plan.hashes() - change.sandbox.plan.hashes() else [])


def nobody_admitted(sandbox_name: str, channel: PlannedChannel) -> str:
    """What to say of a channel that has no allowlist, as an import may not. Otherwise empty."""
    manifest = channels.manifest(channel.id)
    allowlist = manifest.allowlist
    # A pairing admits whoever scanned.
    if allowlist is None or manifest.owner_from == "pairing" or split_ids(channel.values.get(allowlist.id, "")):
        return ""
    return (
        f"With no allowlist, nobody will be answered on {manifest.name}. "
        f"Admit yourself with `portside channels set {sandbox_name} {channel.id} {allowlist.variable}=ID`."
    )


def is_routed_alike(before: Sandbox, target: Sandbox) -> bool:
    """Return True if `before` has run, and `target` reaches the internet by the same proxy and CA."""
    old, new = (replace(each.record.surroundings, timezone="") for each in (before, target))
    return before.record.phase == "built" and old == new


def is_reached_alike(before: Sandbox, target: Sandbox, channel_id: str) -> bool:
    """Return True if a failure to reach this channel's provider cannot be the fault of the change to `target`."""
    old, new = before.plan.channel(channel_id), target.plan.channel(channel_id)
    if not (old and new and is_routed_alike(before, target)):
        return False
    return old.bindings == new.bindings and not moved_server(channels.manifest(channel_id), old.values, new.values)


def prove_channels(change: Change, sandbox: Sandbox, *, only: str | None = None, strict: bool = True) -> Sandbox:
    """Prove each active channel, and refuse a bot that another sandbox has. Unless strict, a failure only warns.

    So does an outage of a provider that the sandbox already uses, which says nothing against the change.
    """
    context = change.context
    runnable = wiring.live_channels(context.site, sandbox) if agents.find(sandbox.agent) else {}
    live = {key: values for key, values in runnable.items() if only in (None, key)}
    proofs = {}
    for channel_id, values in live.items():
        manifest = channels.manifest(channel_id)
        try:
            proofs[channel_id] = prove(context, sandbox, manifest, values)
        except ProviderFailure as failure:
            rotate = f"Give a new one with `portside channels rotate {sandbox.name} {channel_id}`, or stop the channel."
            remedy = rotate if isinstance(failure, Rejected) else failure.remedy
            down = isinstance(failure, Unreachable | RateLimited)
            if down and is_reached_alike(change.sandbox, sandbox, channel_id):
                remedy = f"Going on without checking {manifest.name}."
            elif strict:
                raise Failure(failure.message, remedy) from None
            context.prompter.warn(failure.message, remedy)
        sandbox = with_bot(sandbox, manifest, values, proofs.get(channel_id), same_secrets=True)
    change.refuse_conflicts(sandbox, [channel.id for channel in sandbox.plan.active if only in (None, channel.id)])
    for channel_id, proof in proofs.items():
        settle_problems(context, sandbox, channels.manifest(channel_id), live[channel_id], proof)
    return sandbox
