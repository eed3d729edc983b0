"""Verifies a channel's secrets with its provider, and never sends a stored one to a changed server address."""

from dataclasses import replace

from portside import agents, channels
from portside.channels.base import Verification
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Values
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited, Unreachable
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials.bots import record_bot
from portside.launch.channel_values import read_live_channels, reveal_values
from portside.parsing.values import split_ids
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.plan.types import PlannedChannel


def verify(context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Values) -> Verification | None:
    """Ask the provider whose credentials these are. Return None under --no-verify."""
    if not context.verify:
        return None
    adapter = channels.get_adapter(manifest.id)
    with context.prompter.working(f"Checking with {manifest.name}"):
        return adapter.verify(shell_env.make_http(context, sandbox), reveal_values(manifest, values))


def verify_scan(context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Values) -> Verification | None:
    """Verify what a scan gave. The provider has only just issued it, so a failure only warns."""
    try:
        return verify(context, sandbox, manifest, values)
    except ProviderFailure as failure:
        context.prompter.warn(f"The scan is saved, but its check failed. {failure.summary}", detail=failure.detail)
        return None


def derive_settings(context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Values) -> dict[str, str]:
    http = shell_env.make_http(context, sandbox) if context.verify else None
    derived = channels.get_adapter(manifest.id).derive_settings(http, reveal_values(manifest, values))
    return {key: value for key, value in derived.items() if value}


def resolve_problems(
    context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Values, result: Verification | None
) -> None:
    """Report what keeps the bot silent. Nothing is changed at the provider without consent."""
    prompter, adapter = context.prompter, channels.get_adapter(manifest.id)
    for problem in result.problems if result else ():
        question = problem.repair_prompt
        if problem.blocking and not question:
            raise ProviderFailure(problem.summary, problem.remedy)
        if problem.blocking:
            context.require_consent(problem.summary, question, problem.remedy)
        else:
            prompter.warn(problem.summary, problem.remedy)
            if not (question and (context.assume_yes or (prompter.interactive and prompter.confirm(question, True)))):
                continue
        adapter.repair(shell_env.make_http(context, sandbox), reveal_values(manifest, values), problem)


def verify_channels(
    change: SandboxTransaction, sandbox: Sandbox, *, only: str | None = None, strict: bool = True
) -> Sandbox:
    """Verify each active channel, and refuse a bot that another sandbox has. Unless `strict`, a failure only warns.

    An outage of a provider that the sandbox already uses only warns too, since it is not the change's fault.
    """
    context, results = change.context, {}
    runnable = read_live_channels(context.services, sandbox) if agents.find(sandbox.agent) else {}
    live = {key: values for key, values in runnable.items() if only in (None, key)}
    for channel_id, values in live.items():
        manifest = channels.get_manifest(channel_id)
        try:
            results[channel_id] = verify(context, sandbox, manifest, values)
        except ProviderFailure as failure:
            rotate = f"Give a new one with `portside channels rotate {sandbox.name} {channel_id}`, or stop the channel."
            remedy = rotate if isinstance(failure, CredentialRejected) else failure.remedy
            down = isinstance(failure, Unreachable | RateLimited)
            if down and has_same_connection(change.sandbox, sandbox, channel_id):
                remedy = f"Going on without checking {manifest.name}."
            elif strict:
                raise Failure(failure.summary, remedy, detail=failure.detail) from None
            context.warn(failure.reword(remedy=remedy))
        sandbox = record_bot(sandbox, manifest, values, results.get(channel_id), same_secrets=True)
    change.refuse_conflicts(sandbox, [channel.id for channel in sandbox.plan.active if only in (None, channel.id)])
    for channel_id, result in results.items():
        resolve_problems(context, sandbox, channels.get_manifest(channel_id), live[channel_id], result)
    return sandbox


def find_changed_server(manifest: ChannelManifest, old: Values, new: Values) -> ChannelInput | None:
    """Return the input for the user's own server if `new` changes it. The old server's secrets must not go there."""
    own = (item for item in manifest.settings if item.server == "own" and item.id in old and item.id in new)
    return next((item for item in own if old[item.id] != new[item.id]), None)


def has_same_proxy(before: Sandbox, target: Sandbox) -> bool:
    """Return True if `before` has run, and `target` reaches the internet by the same proxy and CA."""
    old, new = (replace(each.record.host_env, timezone="") for each in (before, target))
    return before.is_built and old == new


def has_same_connection(before: Sandbox, target: Sandbox, channel_id: str) -> bool:
    """Return True if a failure to reach this channel's provider cannot be the fault of the change to `target`."""
    old, new = before.plan.channel(channel_id), target.plan.channel(channel_id)
    if not (old and new and has_same_proxy(before, target) and old.bindings == new.bindings):
        return False
    return not find_changed_server(channels.get_manifest(channel_id), old.values, new.values)


def describe_no_allowlist(sandbox_name: str, channel: PlannedChannel) -> str:
    """Return the warning for a channel that has no allowlist, as an imported one may not, or an empty string."""
    manifest = channels.get_manifest(channel.id)
    allowlist = manifest.allowlist
    if allowlist is None or manifest.admits_by_pairing or split_ids(channel.values.get(allowlist.id, "")):
        return ""
    return (
        f"With no allowlist, nobody will be answered on {manifest.name}. "
        f"Admit yourself with `portside channels set {sandbox_name} {channel.id} {allowlist.variable}=ID`."
    )
