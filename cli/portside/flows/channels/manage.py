"""`channels add|remove|start|stop|rotate|set`. Each returns whether it changed anything."""

from collections.abc import Sequence

from portside import agents, channels
from portside.channels.base import Verification
from portside.domain.invites import drop_invites
from portside.domain.sandbox import Sandbox
from portside.errors import CredentialRejected, Failure, MissingInput, UsageError
from portside.flows.channels import rescan
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input, read_inputs
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import channel_secrets, enroll, pairing
from portside.flows.deploy.apply import apply_with_rollback, may_be_running
from portside.flows.deploy.upgrade import transaction
from portside.flows.notifications import subscriptions
from portside.launch import channel_setup
from portside.plan.change import bind_secrets, remove_channel, require_channel, set_values, start_channel, stop_channel
from portside.plan.manifest import ChannelManifest
from portside.supervisor.client.observe import is_unpaired


def _resolve_id(sandbox: Sandbox, raw: str) -> str:
    """An imported channel that has no manifest can still be stopped or removed."""
    return raw if sandbox.plan.channel(raw) else channels.get_manifest(raw).id


def add(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        manifest = enroll.require_supported(agents.get(change.sandbox.agent), channel_id)
        present = change.sandbox.plan.channel(manifest.id)
        if may_be_running(change) and not (present and present.disabled):
            if needed := pairing.list_missing_inputs(context, change.sandbox, [manifest.id]):
                raise MissingInput(needed)
            if present and present.configured and is_unpaired(change.sandbox, manifest.id):
                silent = wait_for_channels(context, change.sandbox, (), 0)
                require_connected(context, list(pairing.pair_pending(change, [manifest.id], silent).values()))
                return not is_unpaired(change.sandbox, manifest.id)
        if present and present.configured:
            channel_secrets.warn_unused_env(context, change.sandbox)
            if present.disabled:
                context.prompter.warn(f"It is stopped: `portside channels start {change.sandbox.name} {manifest.id}`.")
            return False
        target = drop_invites(enroll.enroll_channel(change, manifest), manifest.id)
        if manifest.pairs_in_sandbox and not may_be_running(change):
            context.prompter.say(f"`portside start {target.name}` shows the code to scan.")
        return apply_with_rollback(change, target.with_plan(target.plan), [manifest.id], exclusive=[manifest.id])


def stop(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        channel_id = _resolve_id(change.sandbox, channel_id)
        stopped = change.sandbox.with_plan(stop_channel(change.sandbox.plan, channel_id))
        return _apply_without_rollback(change, drop_invites(stopped, channel_id))


def remove(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel_id = _resolve_id(sandbox, channel_id)
        if sandbox.plan.channel(channel_id) is None:
            return _apply_without_rollback(change, sandbox)
        context.confirm(f"Remove {channel_id} from {sandbox.name}, with its token and pairing?", default=False)
        removed = drop_invites(sandbox.with_plan(remove_channel(sandbox.plan, channel_id)), channel_id)
        return _apply_without_rollback(change, channel_secrets.queue_deletion(removed, channel_id))


def _apply_without_rollback(change: SandboxTransaction, target: Sandbox) -> bool:
    """Taking a channel away is never undone. A repeat reloads too, in case the first was killed before it could."""
    changed = change.commit(target)
    change.reload()
    if changed:
        subscriptions.warn_if_silenced(change.context, change.sandbox)
    return changed


def start(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel_id = _resolve_id(sandbox, channel_id)
        if not require_channel(sandbox.plan, channel_id).disabled:
            return False
        channel_secrets.warn_unused_env(context, sandbox)
        target = host.capture_env(change, sandbox.with_plan(start_channel(sandbox.plan, channel_id)))
        if sandbox.is_built:
            target = channel_secrets.supply_missing(change, target, only=channel_id)
        target = channel_secrets.verify_channels(change, target, only=channel_id)
        return apply_with_rollback(change, target, [channel_id], exclusive=[channel_id])


def rotate(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        sandbox, manifest = change.sandbox, channels.get_manifest(channel_id)
        channel = require_channel(sandbox.plan, manifest.id)
        if manifest.pairs_in_sandbox:
            _pair_again(change, manifest)
            return True
        stored = channel_setup.read_values(context.services, sandbox, channel)
        if rescan.is_needed(context, manifest, stored):
            return rescan.rotate(change, manifest, stored)
        values, proof = _collect_secrets(change, manifest, stored)
        if values == stored:
            return False
        for item in manifest.secrets:
            change.put_secret(values[item.id])
        plan = set_values(sandbox.plan, manifest, values)
        target = sandbox.with_plan(bind_secrets(plan, manifest, values, "add-channel"))
        target = channel_secrets.record_bot(
            host.capture_env(change, target), manifest, values, proof, same_secrets=False
        )
        change.refuse_conflicts(target, [manifest.id])
        old, new = sandbox.record.bots.get(manifest.id), target.record.bots[manifest.id]
        if old and channel_secrets.is_another_bot(sandbox, manifest, new.identity):
            context.require_consent(
                f"This token is for another bot: {new.label or new.identity}, not {old.label or old.identity}. "
                "The old bot will stop answering, and people will have to write to the new one.",
                "Switch to the new bot?",
            )
        if old is None or old.seed != new.seed:
            target = drop_invites(target, manifest.id)
        if channel.active:
            channel_secrets.resolve_problems(context, sandbox, manifest, values, proof)
        return apply_with_rollback(change, target, [manifest.id], exclusive=[manifest.id])


def _pair_again(change: SandboxTransaction, manifest: ChannelManifest) -> None:
    context, sandbox = change.context, change.sandbox
    if require_channel(sandbox.plan, manifest.id) not in channel_setup.list_supported(sandbox):
        raise Failure(
            f"{manifest.name} is paired by the running agent, which does not have it active.",
            f"Run `portside channels start {sandbox.name} {manifest.id}` first.",
        )
    if not may_be_running(change):
        raise Failure(
            f"{manifest.name} is paired inside the sandbox, and {sandbox.name} is not running.",
            f"Run `portside start {sandbox.name}` first.",
        )
    if not context.prompter.can_show_code:
        raise MissingInput([f"--qr-file (to scan the {manifest.name} code)"])
    wait_for_channels(context, sandbox, (), 0)
    pairing.pair(change, manifest, force=True)


def _collect_secrets(
    change: SandboxTransaction, manifest: ChannelManifest, stored: dict[str, str]
) -> tuple[dict[str, str], Verification | None]:
    context = change.context
    fresh = read_inputs(context, manifest, [item for item in manifest.inputs if item.required])
    # A new token may be for another server, and one from a scan elsewhere comes with that scan's owner.
    beside = [item for item in manifest.settings if item.server or manifest.auth_mode == "host-qr"]
    if given := read_inputs(context, manifest, beside):
        stored = stored | given
        stored |= channel_secrets.derive_settings(context, change.sandbox, manifest, stored)
        fresh = {key: value for key, value in fresh.items() if key not in given}
    if not any(item.id in fresh for item in manifest.secrets):
        fresh = {}
    if context.prompter.interactive and fresh.items() <= stored.items():
        fresh = {}
    if not context.prompter.interactive:
        needed = [item for item in manifest.secrets if item.id not in (stored | fresh if fresh else {})]
        if needed:
            raise MissingInput(f"{item.variable} (the new {manifest.name} {item.label})" for item in needed)
    asked = [item for item in manifest.secrets if not fresh or item.id not in stored | fresh]
    while True:
        fresh |= {item.id: channel_secrets.ask_input(context, manifest, item) for item in asked}
        try:
            return stored | fresh, channel_secrets.verify(context, change.sandbox, manifest, stored | fresh)
        except CredentialRejected as refusal:
            if not context.prompter.interactive:
                raise
            context.prompter.warn(refusal.message, refusal.remedy)
            asked = [item for item in manifest.secrets if refusal.input_id in ("", item.id)] or manifest.secrets


def set_settings(context: Context, name: str, channel_id: str, assignments: Sequence[str]) -> bool:
    manifest = channels.get_manifest(channel_id)
    values = dict(_parse_assignment(name, manifest, assignment) for assignment in assignments)
    with transaction(context, name) as change:
        sandbox = change.sandbox
        target = sandbox.with_plan(set_values(sandbox.plan, manifest, values))
        channel_secrets.refuse_server_change(sandbox, manifest, values)
        enroll.warn_if_open(context, manifest, values)
        if manifest.owner_from == "pairing":
            # Whoever scanned may be admitted without a list, so the channel says who is answered.
            settings = manifest.with_defaults(require_channel(target.plan, manifest.id).values)
            for line in channels.get_adapter(manifest.id).list_next_steps(settings, None):
                context.prompter.say(line)
        elif manifest.allowlist and values.get(manifest.allowlist.id) == "":
            context.prompter.warn(f"With nobody allowed, the bot answers nobody on {manifest.name}.")
        claimed = any((item.exclusive or item.kind == "port") and item.id in values for item in manifest.settings)
        return apply_with_rollback(change, target, exclusive=[manifest.id] if claimed else [])


def _parse_assignment(name: str, manifest: ChannelManifest, assignment: str) -> tuple[str, str]:
    key, equals, raw = assignment.partition("=")
    item = next((i for i in manifest.inputs if key.strip().lower() in (i.id.lower(), i.variable.lower())), None)
    if item and item.secret:
        raise UsageError(
            "A secret is not taken from the command line, where others can see it.",
            f"Use `portside channels rotate {name} {manifest.id}`.",
        )
    if item is None or not equals:
        keys = ", ".join(item.variable for item in manifest.settings)
        raise UsageError(f"That is not KEY=VALUE with a setting of {manifest.name}.", f"The keys are: {keys}.")
    value = clean_input(manifest, item, raw)
    if item.required and not value:
        raise UsageError(f"{item.variable} cannot be empty.", item.help)
    return item.id, value
