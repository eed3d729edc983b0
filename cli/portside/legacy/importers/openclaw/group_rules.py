"""Converts an account's groups to rules, and to the overrides that take away whatever a rule admits beyond them."""

from dataclasses import replace
from typing import Any

from portside.agents.mapping import Block
from portside.agents.openclaw.channels import OpenClawMapping, get_mappings
from portside.domain.groups import list_answered
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.access import get_allow_from, list_owners, parse_senders
from portside.legacy.importers.openclaw.accounts import ChannelAccount
from portside.legacy.importers.openclaw.groups import Group, Groups, join_senders, read_groups
from portside.legacy.importers.values import NO_GROUP, omit
from portside.legacy.people import includes
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE
from portside.plan.groups import OTHER_GROUPS
from portside.plan.types import GroupRule

InputValues = dict[str, Any]
_NO_TEAM = "none"
# These plugins take `dm.enabled`, with which an allowlist opens no direct messages.
_CAN_CLOSE_DMS = ("slack", "discord", "matrix")


def convert_groups(account: ChannelAccount, values: InputValues) -> tuple[GroupRule, ...]:
    """Return the account's rules. What they need besides goes into `values`, and the account's block and limits."""
    mapping, groups = get_mappings()[account.id], read_groups(account)
    if not mapping.groups_key:
        _limit_without_rules(account, groups, values[mapping.allowlist])
        return ()
    _report_open_topics(account, groups)
    if not values[mapping.allowlist] and account.key in _CAN_CLOSE_DMS and _list_open(groups):
        _admit_without_dms(account, values, mapping)
    if not mapping.members_key and values.get("mode") != "self-chat":
        groups = _close_without_owner(account, groups, values[mapping.allowlist])
    allowed, answered = values[mapping.allowlist], _list_open(groups)
    others = answered.get(OTHER_GROUPS)
    is_open = False
    if account.key == "telegram":
        # Only under an open policy does a rule admit its members while the allowlist is empty.
        is_open = not allowed or (others is not None and others.senders == [ANYONE])
        values["groupPolicy"] = "disabled" if not answered else "open" if is_open else "allowlist"
    if account.key == "discord" and not others:
        values["serverId"] = list(answered)
    mention = True
    if account.key in ("telegram", "discord"):
        mention = others.mention if others else not answered or any(each.mention for each in answered.values())
        values["requireMention"] = mention

    rules = {}
    for key, group in answered.items():
        members = join_senders(group.senders, *(each.senders for each in group.nested.values()))
        is_usual = set(members) == set([ANYONE] if is_open else join_senders(allowed))
        rules[key] = GroupRule(
            key, () if is_usual else tuple(members), None if group.mention == mention else group.mention
        )
    account.block = omit(account.block, "rooms", "requireMention") | {
        mapping.groups_key: {key: _list_settings(mapping, group) for key, group in answered.items()}
    }
    limits = {
        key: _limit_group(mapping, answered[key], list_answered(rule, allowed, is_open=is_open))
        for key, rule in rules.items()
    }
    closed = {key: mapping.render_closed_group() for key in groups if others and key not in answered}
    account.limits[mapping.groups_key] = limits | closed
    return _finish_rules(account, values, rules, allowed)


def _list_open(groups: Groups) -> Groups:
    return {key: group for key, group in groups.items() if group.senders}


def _list_settings(mapping: OpenClawMapping, group: Group) -> Block:
    nested = {key: each.settings for key, each in group.nested.items()}
    return group.settings | ({mapping.nested_key: nested} if nested else {})


def _limit_group(mapping: OpenClawMapping, group: Group, admitted: list[str]) -> Block:
    """Return the override for a group whose rule has `admitted` the owner too, or the senders of one topic."""
    limit: Block = {}
    if mapping.members_key and set(join_senders(admitted)) != set(group.senders):
        limit[mapping.members_key] = group.senders
    for key, nested in group.nested.items():
        own: Block = {} if nested.senders else {"enabled": False}
        # A topic takes what it does not say from the topic `*`, so beside that one it says everything.
        parents = (group, group.nested.get(OTHER_GROUPS, group))
        if nested.senders and any(set(nested.senders) != set(parent.senders) for parent in parents):
            own |= {mapping.members_key: nested.senders} | ({} if parents[1].senders else {"enabled": True})
        if any(nested.mention != parent.mention for parent in parents):
            own["requireMention"] = nested.mention
        limit.setdefault(mapping.nested_key, {})[key] = own
    return limit


def _finish_rules(
    account: ChannelAccount, values: InputValues, rules: dict[str, GroupRule], allowed: list[str]
) -> tuple[GroupRule, ...]:
    """Return the rules as a plan holds them, and report a setting that keeps them from admitting anybody."""
    command, item = f"portside channels set {NAME_SLOT} {account.id}", account.manifest.allowlist
    assert item
    if values.get("mode") == "self-chat":
        if rules:
            account.report.skip(
                "On your own number the agent no longer answers in groups, where it would speak under your name. "
                f"To change that: `{command} WHATSAPP_MODE=bot`."
            )
    elif rules and not allowed and values.get("groupPolicy") != "open":
        account.report.skip(
            "Nobody is answered in groups for now: they need an owner, and nobody could send direct messages. "
            f"Their rules are kept, and apply after `{command} {item.variable}=YOUR_ID`."
        )
    elif not rules and allowed and (no_group := NO_GROUP.get(account.manifest.channel_id)):
        account.report.warn(f"No group was answered. The rule for {no_group}, which is no group's id, keeps it so.")
        return (GroupRule(no_group),)
    guests = join_senders(*([each for each in rule.members if each != ANYONE] for rule in rules.values()))
    if not includes(allowed, guests):
        account.report.warn("Members of a group who are not on the allowlist are answered, but get no slash commands.")
    is_default = list(rules.values()) == [GroupRule(OTHER_GROUPS)]
    return () if is_default else tuple(rules[key] for key in sorted(rules))


def _report_open_topics(account: ChannelAccount, groups: Groups) -> None:
    for key, group in groups.items():
        if not group.senders and (topics := _list_open(group.nested)):
            account.report.skip(
                f"The group {key} was closed but for the topics {', '.join(topics)}, and is now closed altogether. "
                f"To open it: `portside groups allow {NAME_SLOT} {account.id} {key}`."
            )


def _admit_without_dms(account: ChannelAccount, values: InputValues, mapping: OpenClawMapping) -> None:
    """Put the people who could give commands on the empty allowlist, which the rules need, and keep DMs closed."""
    listed = [each for each in parse_senders(account, get_allow_from(account)) if each != ANYONE]
    if people := list_owners(account)[:1] or listed:
        values[mapping.allowlist] = people
        account.limits["dm"] = {"enabled": False}
        account.report.warn("Nobody's direct messages were answered. `dm.enabled` in the overrides keeps it so.")


def _close_without_owner(account: ChannelAccount, groups: Groups, allowed: list[str]) -> Groups:
    """Close the groups that did not answer the owner, on a channel where no override can keep the owner out."""
    owner = [each for each in allowed if each != ANYONE][:1]
    closed = {key: group for key, group in _list_open(groups).items() if not includes(group.senders, owner)}
    for key, group in closed.items():
        account.report.skip(
            f"The group {key} is now closed, since its rule would also admit the owner, {owner[0]}. To open it: "
            f"`portside groups allow {NAME_SLOT} {account.id} '{key}' --members {','.join(group.senders)}`."
        )
    return omit(groups, *closed)


def _limit_without_rules(account: ChannelAccount, groups: Groups, allowed: list[str]) -> None:
    """On a channel that takes no rules, a group answers the whole allowlist, or else an override closes it."""
    groups, command = dict(groups), f"portside config edit {NAME_SLOT}"
    for key, group in _list_open(groups).items():
        where = "groups" if key == OTHER_GROUPS else key
        if not includes(group.senders, allowed):
            groups[key] = replace(group, senders=[])
            account.report.skip(
                f"Nobody is answered in {where} now. Only some of the allowlist were, and this channel takes no group "
                f"rules. To answer all of it there, take the limit out with `{command}`."
            )
        elif not includes(allowed, group.senders):
            lost = ", ".join(each for each in group.senders if each not in allowed)
            account.report.skip(
                f"No longer answered in {where}: {lost.replace(ANYONE, 'whoever is not on the allowlist')}. This "
                f"channel takes no group rules, so add them with `portside channels set {NAME_SLOT} {account.id}`."
            )
    if allowed and account.key == "msteams":
        _limit_teams(account, is_closed=not _list_open(groups))
    elif allowed and account.key == "googlechat":
        _limit_spaces(account, {OTHER_GROUPS: Group([])} | groups)


def _limit_teams(account: ChannelAccount, *, is_closed: bool) -> None:
    """Keep every entry of `teams`, since that map and each team's `channels` are allowlists."""
    teams = {_NO_TEAM: {}} if is_closed else get_dict(account.block, "teams")
    account.block["teams"], account.limits["teams"] = teams, {}
    for team in teams:
        listed = get_dict(teams, team, "channels")
        account.limits["teams"][team] = {"channels": {name: {} for name in listed}} if listed else {}


def _limit_spaces(account: ChannelAccount, spaces: Groups) -> None:
    account.block["groups"] = {key: space.settings for key, space in spaces.items()}
    account.limits["groups"] = {key: {"enabled": bool(space.senders)} for key, space in spaces.items()}
    for key, space in _list_open(spaces).items():
        if key != OTHER_GROUPS:
            account.limits["groups"][key]["requireMention"] = space.mention
        elif not space.mention:
            account.report.skip("A space that is not listed by its id now needs a mention. List it in the overrides.")
