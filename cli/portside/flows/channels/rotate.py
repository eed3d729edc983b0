"""`channels rotate`: gives a channel new secrets, from variables, prompts or a scan."""

import time
from dataclasses import replace
from functools import partial

from portside import channels
from portside.channels.base import Verification
from portside.domain.credentials import CredentialRef, Owner, with_credential
from portside.domain.invites import drop_invites
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret, Values, get_secrets, get_settings
from portside.errors import Failure, MissingInput
from portside.flows.channels import manage
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.inputs import focus_on_account
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import acquire, bots, channel_secrets, enroll, kinds, pairing
from portside.flows.deploy.apply import apply_with_rollback, may_be_running
from portside.flows.deploy.upgrade import transaction
from portside.launch import channel_values
from portside.parsing.values import ANYONE
from portside.plan.change import require_channel, set_values
from portside.plan.groups import OTHER_GROUPS
from portside.plan.manifest import ChannelManifest


def rotate(context: Context, name: str, channel_id: str) -> bool:
    """Return True if anything changed. An unfinished channel is then finished, so that its new token is in use."""
    changed = _replace_secrets(context, name, channel_id)
    sandbox = context.services.store.get(name)
    if sandbox.is_onboarding or require_channel(sandbox.plan, channels.get_manifest(channel_id).id).configured:
        return changed
    return manage.add(context, name, channel_id) or changed


def _replace_secrets(context: Context, name: str, channel_id: str) -> bool:
    manifest = channels.get_manifest(channel_id)
    context = focus_on_account(context, manifest)
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel = require_channel(sandbox.plan, manifest.id)
        if manifest.pairs_in_sandbox:
            _pair_again(change, manifest)
            return True
        stored = channel_values.read_values(context.services, sandbox, channel)
        exported = enroll.read_exported(context, sandbox, manifest, manifest.secrets)
        # A new token in a variable needs no scan.
        needs_scan = manifest.auth_mode == "host-qr" and context.verify and exported.items() <= stored.items()
        # With no way to show a code, an unchanged token is only checked.
        if exported and not context.prompter.can_show_code:
            needs_scan = False
        if needs_scan and not enroll.prefers_paste(context, manifest):
            return _scan_again(change, manifest, stored)
        values, result = _collect_secrets(change, manifest, stored)
        if values == stored:
            return False
        target = with_secrets(change, sandbox, manifest, values, result)
        return apply_with_rollback(change, target, [manifest.id], exclusive=[manifest.id])


def with_secrets(
    change: SandboxTransaction, sandbox: Sandbox, manifest: ChannelManifest, values: Values, result: Verification | None
) -> Sandbox:
    """Return the sandbox, uncommitted, with a channel's new values. A switch to another bot needs consent."""
    context, target = change.context, _apply_values(change, sandbox, manifest, values, result)
    change.refuse_conflicts(target, [manifest.id])
    old, new = sandbox.record.bots.get(manifest.id), target.record.bots[manifest.id]
    if old and bots.is_another_bot(sandbox, manifest, new.identity):
        context.require_consent(
            f"This token is for another bot: {new.label or new.identity}, not {old.label or old.identity}. "
            "The old bot will stop answering, and people will have to write to the new one.",
            "Switch to the new bot?",
        )
        _warn_of_kept_ids(context, sandbox, target, manifest)
    if old is None or old.seed != new.seed:
        target = drop_invites(target, manifest.id)
    if require_channel(sandbox.plan, manifest.id).active:
        channel_secrets.resolve_problems(context, sandbox, manifest, values, result)
    return target


def _warn_of_kept_ids(context: Context, before: Sandbox, after: Sandbox, manifest: ChannelManifest) -> None:
    """Warn of the ids that another bot inherits. The rules are kept, since with none it would answer in every group."""
    if manifest.auth_mode != "host-qr":
        return
    old, new = (require_channel(each.plan, manifest.id) for each in (before, after))
    target, reason = f"{after.name} {manifest.id}", f"{manifest.name} may give the new bot other ids"
    if any(rule.id != OTHER_GROUPS or set(rule.members) - {ANYONE} for rule in new.groups):
        context.prompter.warn(
            f"The group rules are the old bot's, and {reason} for groups and members.",
            f"See `portside groups list {after.name}`, and list each again: `portside groups allow {target}`.",
        )
    item = manifest.allowlist
    if item and old.values.get(item.id, "") == new.values.get(item.id, "") not in ("", ANYONE):
        remedy = f"If it ignores you, run `portside channels set {target} {item.variable}=ID`."
        context.prompter.warn(f"The allowlist is the old bot's, and {reason} for people.", remedy)


def _apply_values(
    change: SandboxTransaction, sandbox: Sandbox, manifest: ChannelManifest, values: Values, result: Verification | None
) -> Sandbox:
    target, secrets = shell_env.capture_env(change, sandbox), get_secrets(values)
    target = target.with_plan(set_values(target.plan, manifest, get_settings(values)))
    for item in manifest.secrets:
        ref = CredentialRef(Owner("channel", manifest.id), item.variable, change.put_secret(secrets[item.id]))
        target = with_credential(target, ref)
    if target.plan != sandbox.plan:
        target = target.with_plan(replace(target.plan, workflow="add-channel"))
    return bots.record_bot(target, manifest, values, result, same_secrets=False)


def _collect_secrets(
    change: SandboxTransaction, manifest: ChannelManifest, stored: dict[str, str | Secret]
) -> tuple[Values, Verification | None]:
    context, sandbox = change.context, change.sandbox
    # A new token may be for another server, and one from a scan elsewhere comes with that scan's owner.
    related = [item for item in manifest.settings if item.server or manifest.auth_mode == "host-qr"]
    if exported := enroll.read_exported(context, sandbox, manifest, related):
        stored = stored | exported
        stored |= channel_secrets.derive_settings(context, sandbox, manifest, stored)
    others = [item for item in manifest.inputs if item.required and item not in related]
    fresh = enroll.read_exported(context, sandbox, manifest, others)
    if get_secrets(fresh) and not (context.prompter.interactive and fresh.items() <= stored.items()):
        values = stored | fresh
    else:
        values = {**get_settings(stored)}
    specs = [replace(kinds.describe_input(sandbox, manifest, item), required=item.secret) for item in manifest.inputs]
    if not context.prompter.interactive and (needed := [s for s in specs if s.required and s.id not in values]):
        raise MissingInput(f"{spec.variables[0]} (the new {spec.label})" for spec in needed)
    verify = partial(channel_secrets.verify, context, sandbox, manifest, values)
    return values, acquire.ask_until_verified(context, specs, values, verify, ignore=stored.values())


def _scan_again(change: SandboxTransaction, manifest: ChannelManifest, stored: dict[str, str | Secret]) -> bool:
    """Pair on the host again. A scan may end the old token, so it is never rolled back."""
    context = change.context
    if not context.prompter.can_show_code:
        raise MissingInput(enroll.list_missing_inputs(context, manifest, {}))
    before = shell_env.capture_env(change, change.sandbox)
    values = stored | enroll.scan_qr(context, before, manifest, stored)
    if values == stored:
        return False
    since = time.time()
    change.commit(_apply_values(change, change.sandbox, manifest, values, None), [manifest.id])
    if bots.is_another_bot(before, manifest, change.sandbox.record.bots[manifest.id].identity):
        context.prompter.warn("That scan made another bot, and the old one stops answering.")
        _warn_of_kept_ids(context, before, change.sandbox, manifest)
    result = channel_secrets.verify_scan(context, change.sandbox, manifest, values)
    change.commit(bots.record_bot(change.sandbox, manifest, values, result, same_secrets=True))
    if change.reload() and manifest.id in channel_values.read_live_channels(context.services, change.sandbox):
        require_connected(context, list(wait_for_channels(context, change.sandbox, [manifest.id], since).values()))
    return True


def _pair_again(change: SandboxTransaction, manifest: ChannelManifest) -> None:
    context, sandbox = change.context, change.sandbox
    if require_channel(sandbox.plan, manifest.id) not in channel_values.list_supported(sandbox):
        remedy = f"Run `portside channels start {sandbox.name} {manifest.id}` first."
        raise Failure(f"{manifest.name} is paired by the running agent, which does not have it active.", remedy)
    if not may_be_running(change):
        remedy = f"Run `portside start {sandbox.name}` first."
        raise Failure(f"{manifest.name} is paired inside the sandbox, and {sandbox.name} is not running.", remedy)
    if not context.prompter.can_show_code:
        raise MissingInput([f"--qr-file (to scan the {manifest.name} code)"])
    wait_for_channels(context, sandbox, (), 0)
    pairing.pair(change, manifest, force=True)
