"""Chooses the plan that `onboard --resume` and `rebuild` use, and checks and applies a staged one."""

from portside import agents, channels
from portside.domain.credentials import CredentialRef, list_credentials, mark_available
from portside.domain.resolve import STAGING_VARIABLE, ResolvedPlan, resolve
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import MissingInput, UsageError
from portside.flows.core.channel_support import require_supported
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, bots, channel_secrets
from portside.launch import channel_values
from portside.parsing.groups import is_clean_rule
from portside.plan.accounts import list_siblings
from portside.plan.change import describe_changes
from portside.plan.types import Plan, PlannedChannel, to_own_variable

_SOURCES = {
    "environment": f"environment ({STAGING_VARIABLE})",
    "registry": "registry (the saved one)",
    "session": "session (the answers so far)",
}


def resolve_plan(context: Context, sandbox: Sandbox, staged: Plan | None) -> ResolvedPlan:
    """Pick the plan, check a staged one against the manifests, and say which it is. Nothing is written."""
    resolution = resolve(sandbox, staged)
    if resolution.warning:
        context.prompter.warn(resolution.warning)
    if resolution.source == "environment":
        for channel in resolution.plan.channels:
            _check_channel(channel, sandbox.plan)
            if channel.id != channel.channel_id and not sandbox.plan.channel(channel.id):
                require_supported(agents.get(sandbox.agent), channel.id)
    context.prompter.say(f"Using the plan from the {_SOURCES[resolution.source]}.")
    for line in describe_changes(sandbox.plan, resolution.plan):
        context.prompter.say(f"  {line}")
    # The flags of a resumed onboarding may still change its model.
    planned = sandbox.with_plan(resolution.plan)
    acquire.warn_unused_exports(context, planned, "channel" if sandbox.is_onboarding else None)
    return resolution


def _check_channel(channel: PlannedChannel, before: Plan) -> None:
    """Check what a staged channel changes. Stored values pass, since an import keeps some that the rules refuse."""

    def malformed(problem: str) -> UsageError:
        remedy = "Correct it, or unset the variable."
        return UsageError(f"The plan in {STAGING_VARIABLE} is malformed: {problem}", remedy)

    manifest, stored = channels.load_manifests().get(channel.id), before.channel(channel.id)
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
        except UsageError as error:
            raise malformed(error.summary) from None
    for rule in set(channel.groups) - set(stored.groups if stored else ()):
        if not is_clean_rule(manifest, rule):
            raise malformed(f"it gives {channel.id} a group rule that `portside groups allow` would refuse.")
    for holder in filter(None, [stored, *list_siblings(before, channel.id)]):
        server = channel_secrets.find_changed_server(manifest, holder.values, channel.values)
        if server and {each.hash for each in holder.bindings} & {each.hash for each in channel.bindings} - {None}:
            raise malformed(f"it would send the stored {manifest.name} token to another {server.label}.")
    for binding in set(channel.bindings) - set(stored.bindings if stored else ()):
        if binding.variable not in {item.variable for item in manifest.secrets}:
            raise malformed(f"{manifest.name} has no credential {binding.variable}.")


def _find_secrets(context: Context, staged: Sandbox) -> dict[CredentialRef, Secret]:
    """Return the stored or exported secret of each hash in the staged plan, or else an empty one."""
    return {
        ref: context.services.get_credential(staged, ref.hash) or acquire.match_exported(context, staged, ref)
        for ref in list_credentials(staged)
        if ref.hash and ref.owner.kind == "channel"
    }


def list_missing_secrets(context: Context, sandbox: Sandbox, plan: Plan) -> list[str]:
    """Return the variable of each new hash in the plan that matches no stored or exported secret."""
    found, known = _find_secrets(context, sandbox.with_plan(plan)), sandbox.secret_hashes()
    missing = [ref for ref, secret in found.items() if not secret and ref.hash not in known]
    variables = (to_own_variable(ref.variable, ref.owner.id) for ref in missing)
    return [f"{variable} (the token whose hash the staged plan has)" for variable in variables]


def apply_plan(change: SandboxTransaction, sandbox: Sandbox, resolution: ResolvedPlan) -> Sandbox:
    """Return the sandbox with the resolved plan. Nothing is committed."""
    context, before = change.context, sandbox.plan
    if resolution.source != "environment":
        return sandbox
    if needed := list_missing_secrets(context, sandbox, resolution.plan):
        raise MissingInput(needed)
    sandbox = sandbox.with_plan(resolution.plan)
    secrets = filter(None, _find_secrets(context, sandbox).values())
    sandbox = mark_available(sandbox, {change.put_secret(secret) for secret in secrets})
    # The rebuild of a built sandbox may still be undone, so it deletes these files itself once it has succeeded.
    if not sandbox.is_built:
        sandbox = bots.queue_dropped_files(sandbox, before)
    for channel in sandbox.plan.channels:
        if manifest := channels.load_manifests().get(channel.id):
            stored = before.channel(channel.id)
            same = stored is not None and {b.hash for b in stored.bindings} == {b.hash for b in channel.bindings}
            values = channel_values.read_values(context.services, sandbox, channel)
            sandbox = bots.record_bot(sandbox, manifest, values, None, same_secrets=same)
    return sandbox
