"""The one resolver of `onboard --resume` and `rebuild`, and what it takes to adopt a staged plan."""

from dataclasses import replace

from portside import channels
from portside.domain.resolve import STAGING_VARIABLE, ResolvedPlan, resolve
from portside.domain.sandbox import Sandbox
from portside.errors import MissingInput, UsageError
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input, normalise_secret
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import channel_secrets
from portside.launch import channel_setup
from portside.plan.change import describe_changes
from portside.plan.types import CredentialBinding, Plan, PlannedChannel, hash_text

_SOURCES = {"environment": f"environment ({STAGING_VARIABLE})", "registry": "registry", "session": "session"}


def resolve_plan(context: Context, sandbox: Sandbox, staged: Plan | None) -> ResolvedPlan:
    """Pick the plan, check a staged one against the manifests, and say which it is. Nothing is written."""
    resolution = resolve(sandbox, staged)
    if resolution.warning:
        context.prompter.warn(resolution.warning)
    if resolution.source == "environment":
        for channel in resolution.plan.channels:
            _check_channel(channel, sandbox.plan.channel(channel.id))
    context.prompter.say(f"Using the plan from the {_SOURCES[resolution.source]}.")
    for line in describe_changes(sandbox.plan, resolution.plan):
        context.prompter.say(f"  {line}")
    channel_secrets.warn_unused_env(context, sandbox.with_plan(resolution.plan))
    return resolution


def _check_channel(channel: PlannedChannel, stored: PlannedChannel | None) -> None:
    """What is stored already passes, since an import keeps values that today's rules would refuse."""

    def malformed(problem: str) -> UsageError:
        return UsageError(
            f"The plan in {STAGING_VARIABLE} is malformed: {problem}", "Correct it, or unset the variable."
        )

    manifest = channels.load_manifests().get(channel.id)
    if manifest is None:
        if stored is None or (channel.settings, channel.bindings) != (stored.settings, stored.bindings):
            raise malformed(f"Portside has no channel {channel.id}.")
        return
    inputs = {item.id: item for item in manifest.settings}
    for setting in set(channel.settings) - set(stored.settings if stored else ()):
        item = inputs.get(setting.input_id)
        if item is None or setting.variable not in ("", item.variable):
            raise malformed(f"it gives {channel.id} a setting that {manifest.name} does not have, or a secret.")
        try:
            clean_input(manifest, item, setting.value)
        except UsageError as refusal:
            raise malformed(refusal.message) from None
    server = channel_secrets.find_changed_server(manifest, stored.values, channel.values) if stored else None
    if stored and server and {each.hash for each in stored.bindings} & {each.hash for each in channel.bindings}:
        raise malformed(f"it would send the stored {manifest.name} token to another {server.label}.")
    for binding in set(channel.bindings) - set(stored.bindings if stored else ()):
        if binding.variable not in {item.variable for item in manifest.secrets}:
            raise malformed(f"{manifest.name} has no credential {binding.variable}.")


def _find_secret(context: Context, sandbox: Sandbox, channel_id: str, binding: CredentialBinding) -> str | None:
    exported = normalise_secret(channel_id, binding.variable, context.get_env(binding.variable))
    return context.services.get_secret(sandbox, binding.hash) or (
        exported if hash_text(exported) == binding.hash else None
    )


def list_missing_secrets(context: Context, sandbox: Sandbox, plan: Plan) -> list[str]:
    """The staged hashes that no secret has, stored or exported."""
    return [
        f"{binding.variable} (the token whose hash the staged plan has)"
        for channel in plan.channels
        for binding in channel.bindings
        if binding.hash and binding.hash not in sandbox.plan.secret_hashes()
        if not _find_secret(context, sandbox, channel.id, binding)
    ]


def apply_plan(change: SandboxTransaction, sandbox: Sandbox, resolution: ResolvedPlan) -> Sandbox:
    """The sandbox with the resolved plan. Nothing is committed."""
    context, before = change.context, sandbox.plan
    if resolution.source != "environment":
        return sandbox
    if needed := list_missing_secrets(context, sandbox, resolution.plan):
        raise MissingInput(needed)

    def kept(channel_id: str, binding: CredentialBinding) -> CredentialBinding:
        secret = _find_secret(context, sandbox, channel_id, binding)
        return replace(binding, available=bool(secret and change.put_secret(secret)))

    planned = tuple(
        replace(each, bindings=tuple(kept(each.id, binding) for binding in each.bindings))
        for each in resolution.plan.channels
    )
    sandbox = sandbox.with_plan(replace(resolution.plan, channels=planned))
    # A built sandbox's rebuild may yet be undone, so it deletes those files itself, once it has succeeded.
    if not sandbox.is_built:
        sandbox = channel_secrets.queue_dropped_files(sandbox, before)
    for channel in planned:
        if channel.id in channels.load_manifests():
            stored = before.channel(channel.id)
            same = stored is not None and {b.hash for b in stored.bindings} == {b.hash for b in channel.bindings}
            values = channel_setup.read_values(context.services, sandbox, channel)
            sandbox = channel_secrets.record_bot(
                sandbox, channels.get_manifest(channel.id), values, None, same_secrets=same
            )
    return sandbox
