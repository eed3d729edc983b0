"""The one resolver of `onboard --resume` and `rebuild`, and what it takes to adopt a staged plan."""

from dataclasses import replace

from portside import channels
from portside.errors import BadInput, MissingInput
from portside.flows import credentials
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.given import as_stored, clean_input
from portside.plan.change import differences
from portside.plan.resolve import STAGING_VARIABLE, Resolution, resolve
from portside.plan.sandbox import Sandbox
from portside.plan.types import Binding, Plan, PlannedChannel, hash_of
from portside.supervisor import wiring

_SOURCES = {"environment": f"environment ({STAGING_VARIABLE})", "registry": "registry", "session": "session"}


def resolved(context: Context, sandbox: Sandbox, staged: Plan | None) -> Resolution:
    """Pick the plan, check a staged one against the manifests, and say which it is. Nothing is written."""
    resolution = resolve(sandbox, staged)
    if resolution.warning:
        context.prompter.warn(resolution.warning)
    if resolution.source == "environment":
        for channel in resolution.plan.channels:
            _check_channel(channel, sandbox.plan.channel(channel.id))
    context.prompter.say(f"Using the plan from the {_SOURCES[resolution.source]}.")
    for line in differences(sandbox.plan, resolution.plan):
        context.prompter.say(f"  {line}")
    credentials.report_unused_exports(context, sandbox.with_plan(resolution.plan))
    return resolution


def _check_channel(channel: PlannedChannel, stored: PlannedChannel | None) -> None:
    """What is stored already passes, since an import keeps values that today's rules would refuse."""

    def malformed(problem: str) -> BadInput:
        return BadInput(f"The plan in {STAGING_VARIABLE} is malformed: {problem}", "Correct it, or unset the variable.")

    manifest = channels.manifests().get(channel.id)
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
        except BadInput as refusal:
            raise malformed(refusal.message) from None
    server = credentials.moved_server(manifest, stored.values, channel.values) if stored else None
    if stored and server and {each.hash for each in stored.bindings} & {each.hash for each in channel.bindings}:
        raise malformed(f"it would send the stored {manifest.name} token to another {server.label}.")
    for binding in set(channel.bindings) - set(stored.bindings if stored else ()):
        if binding.variable not in {item.variable for item in manifest.secrets}:
            raise malformed(f"{manifest.name} has no credential {binding.variable}.")


def _secret_for(context: Context, sandbox: Sandbox, channel_id: str, binding: Binding) -> str | None:
    exported = as_stored(channel_id, binding.variable, context.value(binding.variable))
    return context.site.secret(sandbox, binding.hash) or (exported if hash_of(exported) == binding.hash else None)


def unmatched(context: Context, sandbox: Sandbox, plan: Plan) -> list[str]:
    """The staged hashes that no secret has, stored or exported."""
    return [
        f"{binding.variable} (the token whose hash the staged plan has)"
        for channel in plan.channels
        for binding in channel.bindings
        if binding.hash and binding.hash not in sandbox.plan.hashes()
        if not _secret_for(context, sandbox, channel.id, binding)
    ]


def adopted(change: Change, sandbox: Sandbox, resolution: Resolution) -> Sandbox:
    """The sandbox with the resolved plan. Nothing is committed."""
    context, before = change.context, sandbox.plan
    if resolution.source != "environment":
        return sandbox
    if needed := unmatched(context, sandbox, resolution.plan):
        raise MissingInput(needed)

    def kept(channel_id: str, binding: Binding) -> Binding:
        secret = _secret_for(context, sandbox, channel_id, binding)
        return replace(binding, available=bool(secret and change.keep(secret)))

    planned = tuple(
        replace(each, bindings=tuple(kept(each.id, binding) for binding in each.bindings))
        for each in resolution.plan.channels
    )
    sandbox = sandbox.with_plan(replace(resolution.plan, channels=planned))
    # A built sandbox's rebuild may yet be undone, so it deletes those files itself, once it has succeeded.
    if sandbox.record.phase != "built":
        sandbox = credentials.without_dropped_files(sandbox, before)
    for channel in planned:
        if channel.id in channels.manifests():
            stored = before.channel(channel.id)
            same = stored is not None and {b.hash for b in stored.bindings} == {b.hash for b in channel.bindings}
            values = wiring.stored_values(context.site, sandbox, channel)
            sandbox = credentials.with_bot(sandbox, channels.manifest(channel.id), values, None, same_secrets=same)
    return sandbox
