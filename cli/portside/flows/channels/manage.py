"""`channels add|remove|start|stop|set`. Each returns whether it changed anything."""

from collections.abc import Mapping, Sequence

from portside import agents, channels
from portside.domain.credentials import Owner
from portside.domain.groups import find_obstacle
from portside.domain.invites import drop_invites
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, MissingInput, UsageError
from portside.flows.core import shell_env
from portside.flows.core.channel_support import require_supported
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input, focus_on_account
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import acquire, bots, channel_secrets, enroll, pairing
from portside.flows.deploy.apply import apply_with_rollback, may_be_running
from portside.flows.deploy.upgrade import transaction
from portside.flows.notifications import subscriptions
from portside.plan.accounts import check_own_variables
from portside.plan.change import remove_channel, require_channel, set_values, start_channel, stop_channel
from portside.plan.manifest import ChannelManifest
from portside.plan.types import split_account
from portside.supervisor.client.observe import is_unpaired


def _resolve_id(sandbox: Sandbox, raw: str) -> str:
    """Return the channel's id. An imported channel that has no manifest can still be stopped or removed."""
    return raw if sandbox.plan.channel(raw) else channels.get_manifest(raw).id


def _warn_unused_exports(context: Context, sandbox: Sandbox, channel_id: str) -> None:
    """With a further account, warn only of its own variables, since the usual ones may be meant for either."""
    is_further = bool(split_account(channel_id)[1])
    acquire.warn_unused_exports(context, sandbox, Owner("channel", channel_id) if is_further else "channel")


def add(context: Context, name: str, channel_id: str) -> bool:
    context = focus_on_account(context, channels.get_manifest(channel_id))
    with transaction(context, name) as change:
        manifest = require_supported(agents.get(change.sandbox.agent), channel_id)
        check_own_variables(change.sandbox.plan, manifest.id)
        present = change.sandbox.plan.channel(manifest.id)
        if may_be_running(change) and not (present and present.disabled):
            if needed := pairing.list_missing_inputs(context, change.sandbox, [manifest.id]):
                raise MissingInput(needed)
            if present and present.configured and is_unpaired(change.sandbox, manifest.id):
                silent = wait_for_channels(context, change.sandbox, (), 0)
                require_connected(context, list(pairing.pair_pending(change, [manifest.id], silent).values()))
                return not is_unpaired(change.sandbox, manifest.id)
        if present and present.configured:
            _warn_unused_exports(context, change.sandbox, manifest.id)
            if manifest.id == present.channel_id and f"{manifest.id}:work" in agents.get(change.sandbox.agent).channels:
                command = f"portside channels add {change.sandbox.name} {manifest.id}:NAME"
                context.prompter.say(f"For a second bot beside this one, run `{command}`.")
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
        return _apply_without_rollback(change, with_stopped(change.sandbox, channel_id))


def remove(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel_id = _resolve_id(sandbox, channel_id)
        if sandbox.plan.channel(channel_id) is None:
            return _apply_without_rollback(change, sandbox)
        context.confirm(f"Remove {channel_id} from {sandbox.name}, with its token and pairing?", default=False)
        return _apply_without_rollback(change, without_channel(sandbox, channel_id))


def without_channel(sandbox: Sandbox, channel_id: str) -> Sandbox:
    """Return the sandbox, uncommitted, without the channel, its invites and its files."""
    removed = drop_invites(sandbox.with_plan(remove_channel(sandbox.plan, channel_id)), channel_id)
    return bots.queue_deletion(removed, [channel_id])


def with_stopped(sandbox: Sandbox, channel_id: str) -> Sandbox:
    return drop_invites(sandbox.with_plan(stop_channel(sandbox.plan, channel_id)), channel_id)


def _apply_without_rollback(change: SandboxTransaction, target: Sandbox) -> bool:
    if changed := change.commit_and_reload(target):
        subscriptions.warn_if_silenced(change.context, change.sandbox)
    return changed


def start(context: Context, name: str, channel_id: str) -> bool:
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel_id = _resolve_id(sandbox, channel_id)
        channel = require_channel(sandbox.plan, channel_id)
        if not (channel.configured or channel.disabled):
            command = (
                f"onboard {sandbox.name} --resume"
                if sandbox.is_onboarding
                else f"channels add {sandbox.name} {channel_id}"
            )
            raise Failure(f"The setup of {channel_id} on {sandbox.name} is unfinished.", f"Run `portside {command}`.")
        if not channel.disabled:
            return False
        _warn_unused_exports(context, sandbox, channel_id)
        if manifest := channels.load_manifests().get(channel_id):
            change.context = focus_on_account(context, manifest)
        target = with_started(change, sandbox, channel_id)
        return apply_with_rollback(change, target, [channel_id], exclusive=[channel_id])


def with_started(change: SandboxTransaction, sandbox: Sandbox, channel_id: str) -> Sandbox:
    """Return the sandbox, uncommitted, with a stopped channel verified and active again."""
    target = shell_env.capture_env(change, sandbox.with_plan(start_channel(sandbox.plan, channel_id)))
    if sandbox.is_built:
        target = acquire.supply_missing(change, target, Owner("channel", channel_id))
    target = channel_secrets.verify_channels(change, target, only=channel_id)
    # What people wrote while the channel was stopped on purpose is not delivered.
    stale = agent.backfill_paths(channel_id) if (agent := agents.find(sandbox.agent)) else ()
    return target.with_record(pending_deletions=(*target.record.pending_deletions, *stale))


def set_settings(context: Context, name: str, channel_id: str, assignments: Sequence[str]) -> bool:
    manifest = channels.get_manifest(channel_id)
    values = dict(_parse_assignment(name, manifest, assignment) for assignment in assignments)
    with transaction(context, name) as change:
        target = with_settings(context, change.sandbox, manifest, values)
        claimed = any((item.exclusive or item.kind == "port") and item.id in values for item in manifest.settings)
        return apply_with_rollback(change, target, exclusive=[manifest.id] if claimed else [])


def with_settings(context: Context, sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]) -> Sandbox:
    """Return the sandbox, uncommitted, with these clean settings of a channel."""
    target = sandbox.with_plan(set_values(sandbox.plan, manifest, values))
    channel = require_channel(sandbox.plan, manifest.id)
    if channel.bindings and (server := channel_secrets.find_changed_server(manifest, channel.values, values)):
        variables = " and ".join(item.variable for item in (server, *manifest.secrets))
        summary = f"The stored token is for {channel.values[server.id]}, and is not sent to another {server.label}."
        remedy = f"Set {variables}, then run `portside channels rotate {sandbox.name} {manifest.id}`."
        raise UsageError(summary, remedy)
    enroll.warn_if_open(context, manifest, values)
    updated = require_channel(target.plan, manifest.id).values
    for obstacle in filter(None, (find_obstacle(manifest, updated, rule, sandbox.name) for rule in channel.groups)):
        context.prompter.warn(*obstacle)
    if manifest.admits_by_pairing:
        # Whoever scanned may be admitted without a list, so the channel says who is answered.
        settings = manifest.with_defaults(require_channel(target.plan, manifest.id).values)
        for line in channels.get_adapter(manifest.id).list_next_steps(settings, None):
            context.prompter.say(line)
    elif manifest.allowlist and values.get(manifest.allowlist.id) == "":
        context.prompter.warn(f"With nobody allowed, the bot answers nobody on {manifest.name}.")
    return target


def _parse_assignment(name: str, manifest: ChannelManifest, assignment: str) -> tuple[str, str]:
    key, equals, raw = assignment.partition("=")
    by_key = {each.lower(): i for i in manifest.inputs for each in (i.id, i.variable, manifest.get_variable(i))}
    item = by_key.get(key.strip().lower())
    if item and item.secret:
        remedy = f"Use `portside channels rotate {name} {manifest.id}`."
        raise UsageError("A secret is not taken from the command line, where others can see it.", remedy)
    if item is None or not equals:
        keys = ", ".join(item.variable for item in manifest.settings)
        raise UsageError(f"That is not KEY=VALUE with a setting of {manifest.name}.", f"The keys are: {keys}.")
    value = clean_input(manifest, item, raw)
    if item.required and not value:
        raise UsageError(f"{item.variable} cannot be empty.", item.help)
    return item.id, value
