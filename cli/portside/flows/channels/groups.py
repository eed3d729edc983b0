"""`groups allow` and `groups remove`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from shlex import quote

from portside import agents, channels
from portside.domain import groups
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, ProviderFailure, UsageError
from portside.flows.channels import invites
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.credentials import channel_secrets
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.launch import channel_values
from portside.parsing.groups import clean_group_id, clean_members
from portside.parsing.values import ANYONE
from portside.plan.accounts import list_siblings
from portside.plan.change import require_channel
from portside.plan.groups import OTHER_GROUPS, allow_group, find_rule, remove_group
from portside.plan.manifest import ChannelManifest
from portside.plan.types import GroupRule

TOOLS_WARNING = "A group's members can use the agent's tools, with its shell, files, memory and keys."
_CODE_SECONDS = 3600
# As in schemas/plan.json.
_MAX_RULES = 1024


def require_support(channel_id: str) -> ChannelManifest:
    manifest = channels.get_manifest(channel_id)
    if manifest.groups is None:
        others = ", ".join(each.id for each in channels.load_manifests().values() if each.groups)
        reason = channels.get_adapter(manifest.id).no_groups_reason
        raise UsageError(f"{manifest.name} takes no group rules. {reason}", f"These channels do: {others}.")
    return manifest


def allow(
    context: Context, name: str, channel_id: str, group: str, members: str | None, mention: bool | None
) -> tuple[bool, str]:
    """List a group, or change the given parts of its rule. Return whether that changed anything, and a summary."""
    manifest = require_support(channel_id)
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel, group_id = require_channel(sandbox.plan, manifest.id), clean_group_id(manifest, group, sandbox.name)
        rule = find_rule(channel.groups, group_id) or GroupRule(group_id)
        if members is not None:
            rule = replace(rule, members=clean_members(manifest, members, sandbox.name))
        if mention is not None:
            rule = replace(rule, mention=mention)
        changed = apply_with_rollback(change, with_rule(context, sandbox, manifest, rule))
    return changed, _report(context, sandbox, change.sandbox, manifest, rule)


def with_rule(context: Context, sandbox: Sandbox, manifest: ChannelManifest, rule: GroupRule) -> Sandbox:
    """Return the sandbox, uncommitted, with this clean rule for a group."""
    channel = require_channel(sandbox.plan, manifest.id)
    if {rule.id, *(each.id for each in channel.groups)} & set(rule.members) - {ANYONE}:
        remedy = f"Take it out, and list a group with `portside groups allow {sandbox.name} {manifest.id} GROUP`."
        raise UsageError("--members holds the id of a group, and that list is for people.", remedy)
    if len({rule.id, *(each.id for each in channel.groups)}) > _MAX_RULES:
        remedy = "Remove some, or put one rule for all other groups in their place."
        raise UsageError(f"{manifest.id} on {sandbox.name} already lists {_MAX_RULES} groups.", remedy)
    context.prompter.warn(TOOLS_WARNING)
    return sandbox.with_plan(allow_group(sandbox.plan, channel, rule))


def create_code(
    context: Context, name: str, channel_id: str, members: str | None, mention: bool | None
) -> invites.CreatedInvite:
    """Open a one-time code that lists the group where the owner presents it. It replaces any earlier such code."""
    manifest = require_support(channel_id)
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel, target = require_channel(sandbox.plan, manifest.id), f"{sandbox.name} {manifest.id}"
        rule = GroupRule("", clean_members(manifest, members or "", sandbox.name), mention)
        if advice := channels.get_adapter(manifest.id).group_id_advice:
            summary = f"Portside cannot read {manifest.name}'s messages, so it needs the group's id."
            raise UsageError(
                summary, f"{advice.format(sandbox=sandbox.name)} Then run `portside groups allow {target} ID`."
            )
        values = invites.require_live(context, sandbox, manifest)
        if not set(groups.get_allowlist(manifest, channel.values)) - {ANYONE}:
            assert manifest.allowlist
            remedy = f"Put yourself first: `portside channels set {target} {manifest.allowlist.variable}=YOUR_ID`"
            raise Failure(f"{sandbox.name} has no owner on {manifest.name} to present the code.", remedy)
        created = invites.issue(change, manifest, values, _CODE_SECONDS, rule)
    context.prompter.warn(TOOLS_WARNING)
    return created


def report_presented(context: Context, before: Sandbox, after: Sandbox, channel_id: str) -> str:
    """Return a summary of what a spent code changed."""
    was, now = (channel.groups if (channel := each.plan.channel(channel_id)) else () for each in (before, after))
    if rule := next((each for each in now if each not in was), None):
        return _report(context, before, after, channels.get_manifest(channel_id), rule)
    return "No rule changed: that group already had this rule, or another command ended the code."


def _report(context: Context, before: Sandbox, after: Sandbox, manifest: ChannelManifest, rule: GroupRule) -> str:
    """Warn about the new rule, and return a summary of it."""
    warn_about_rules(context, after, manifest, [rule])
    channel = require_channel(after.plan, manifest.id)
    place = "every group with no rule of its own" if rule.id == OTHER_GROUPS else rule.id
    answered = groups.list_answered(
        rule, groups.get_allowlist(manifest, channel.values), is_open=groups.is_open(manifest, channel.values)
    )
    who = "everybody" if ANYONE in answered else ", ".join(answered) or "nobody"
    needs_mention = groups.needs_mention(manifest, channel.values, rule) or _hears_only_mentions(after, manifest)
    needs_mention = needs_mention or bool(manifest.groups and manifest.groups.mentions_only)
    when = "when it is mentioned" if needs_mention else "with no mention needed"
    summary = f"In {place} on {manifest.id}, {after.name} answers {who}, {when}."
    if groups.find_obstacle(manifest, channel.values, rule, after.name):
        summary = f"The rule for {place} on {manifest.id} is saved."
    if rule.id != OTHER_GROUPS and not require_channel(before.plan, manifest.id).groups:
        command = f"portside groups allow {after.name} {manifest.id} '*'"
        summary += f"\nOther groups are now ignored. `{command}` opens them to admitted people again."
    return summary


def warn_about_rules(context: Context, sandbox: Sandbox, manifest: ChannelManifest, rules: Sequence[GroupRule]) -> None:
    """Warn of whatever keeps these saved rules from working as they read."""
    values, warn = require_channel(sandbox.plan, manifest.id).values, context.prompter.warn
    obstacles = {rule: groups.find_obstacle(manifest, values, rule, sandbox.name) for rule in rules}
    for obstacle in dict.fromkeys(filter(None, obstacles.values())):
        warn(*obstacle)
    if working := [rule for rule in rules if not obstacles[rule]]:
        _warn_of_provider(context, sandbox, manifest, working)
    if groups.is_open(manifest, values) and not all(rule.members for rule in rules):
        warn("The group policy is open, so everybody there is answered.", "List the group's members to narrow that.")
    if _hears_only_mentions(sandbox, manifest) and not all(groups.needs_mention(manifest, values, r) for r in rules):
        summary = f"{agents.get(sandbox.agent).name} receives only the {manifest.name} messages that mention the bot."
        warn(summary, "Mention the bot in that group.")


def _hears_only_mentions(sandbox: Sandbox, manifest: ChannelManifest) -> bool:
    agent = agents.find(sandbox.agent)
    return bool(agent and manifest.channel_id in agent.mention_only_channels)


def _warn_of_provider(context: Context, sandbox: Sandbox, manifest: ChannelManifest, rules: list[GroupRule]) -> None:
    """Warn of a setting at the provider that keeps the bot silent. The rule is saved, so an outage is no error."""
    values = channel_values.read_live_channels(context.services, sandbox).get(manifest.id)
    with suppress(ProviderFailure):
        if values and (verified := channel_secrets.verify(context, sandbox, manifest, values)):
            http, revealed = shell_env.make_http(context, sandbox), channel_values.reveal_values(manifest, values)
            for problem in channels.get_adapter(manifest.id).check_groups(http, revealed, verified, (), rules):
                if problem.severity != "ok":
                    context.prompter.warn(problem.summary, problem.remedy)


def remove(context: Context, name: str, channel_id: str, group: str) -> tuple[bool, str]:
    """Remove a group's rule, with no rollback. Return whether there was one, and what now applies there."""
    manifest = require_support(channel_id)
    with transaction(context, name) as change:
        sandbox = change.sandbox
        channel = require_channel(sandbox.plan, manifest.id)
        # An import may have stored an id of another form.
        group_id = group if find_rule(channel.groups, group) else clean_group_id(manifest, group, sandbox.name)
        subject = f"{group_id} on {manifest.id}"
        if not find_rule(channel.groups, group_id):
            for other in (
                each.id for each in list_siblings(sandbox.plan, channel.id) if find_rule(each.groups, group_id)
            ):
                remedy = f"Run `portside groups remove {sandbox.name} {other} {quote(group_id)}`."
                raise UsageError(f"That group is listed on {other}, and not on {channel.id}.", remedy)
            change.reload()
            return False, f"{subject} has no rule: nothing to change."
        if len(channel.groups) == 1:
            who = "everybody is" if groups.is_open(manifest, channel.values) else "admitted people are"
            effect = f"With no group listed, {who} answered in every group that the channel's variables allow."
            if context.prompter.interactive and not context.assume_yes:
                context.prompter.warn(f"This is the last listed group. {effect}")
                context.confirm("Remove it?", default=False)
        elif group_id != OTHER_GROUPS and find_rule(channel.groups, OTHER_GROUPS):
            effect = "The rule for '*' now applies there."
        elif group_id != OTHER_GROUPS and manifest.groups and manifest.groups.nests:
            effect = "The bot no longer answers there, except where another listed group covers it."
        else:
            effect = "The bot now answers only in the listed groups."
        change.commit_and_reload(sandbox.with_plan(remove_group(sandbox.plan, channel, group_id)))
        return True, f"{subject} is no longer listed. {effect}"
