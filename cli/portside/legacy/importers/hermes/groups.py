"""Converts Hermes's lists of chats, channels and rooms to group rules, which answer the same people there."""

import re
from dataclasses import dataclass, field
from typing import Any

from portside import channels
from portside.agents.nested import deep_merge
from portside.domain.groups import get_allowlist
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.hermes.platform import HermesPlatform, intersect, is_truthy, split_list
from portside.legacy.importers.values import NO_GROUP
from portside.legacy.people import includes
from portside.parsing.values import ANYONE
from portside.plan.groups import OTHER_GROUPS
from portside.plan.types import GroupRule, PlannedChannel


@dataclass(frozen=True)
class GroupAccess:
    rules: tuple[GroupRule, ...] = ()
    # The channel's inputs that go with the rules.
    values: dict[str, str] = field(default_factory=dict)


def _keep_ids(platform: HermesPlatform, entries: list[str]) -> list[str]:
    support = channels.get_manifest(platform.channel_id).groups
    assert support
    return [entry for entry in entries if re.fullmatch(support.pattern, entry)]


def _format_command(platform: HermesPlatform) -> str:
    return f"portside groups allow {NAME_SLOT} {platform.channel_id}"


def _confine(platform: HermesPlatform, setting: str, listed: list[str], no_group: str) -> list[str]:
    """Return the only groups that are answered, or `*`. If no entry is an id, return `no_group`, which none has."""
    if not listed:
        return [OTHER_GROUPS]
    ids = _keep_ids(platform, listed)
    if not ids:
        platform.warn(f"{setting} holds no id, so no group is answered. `{_format_command(platform)}` lists one.")
    return ids or [no_group]


def _build_rules(members: dict[str, tuple[str, ...]], free: list[str]) -> tuple[GroupRule, ...]:
    """Return the rules for the groups that have members. Those in `free` need no mention, if they are answered."""
    if OTHER_GROUPS in members:
        members = dict.fromkeys(free, members[OTHER_GROUPS]) | members
    rules = tuple(GroupRule(group, members[group], False if group in free else None) for group in sorted(members))
    return () if rules == (GroupRule(OTHER_GROUPS),) else rules


def convert_answered(
    platform: HermesPlatform, values: dict[str, str], answered: dict[str, list[str]], mentions: dict[str, bool]
) -> GroupAccess:
    """Return rules for the people who were `answered` in each group. A group that no rule can keep so is closed."""
    manifest = channels.get_manifest(platform.channel_id)

    def keep_people(people: list[str]) -> list[str]:
        ids = (each for each in people if each == ANYONE or re.fullmatch(platform.id_pattern, each))
        return [each for each in ids if not platform.install.contains_secret(each)]

    allowlist = keep_people(get_allowlist(manifest, values))
    owner, rules = [each for each in allowlist if each != ANYONE][:1], {}
    places = [*answered.keys() & {OTHER_GROUPS}, *_keep_ids(platform, [key for key in answered if key != OTHER_GROUPS])]
    for group in places:
        if not (people := keep_people(answered[group])):
            continue
        if includes(people, owner):
            members = () if set(people) == set(allowlist) else (ANYONE,) if ANYONE in people else tuple(people)
            rules[group] = GroupRule(group, members, mentions.get(group))
        else:
            platform.skip(
                f"The group {group} is now closed, since its rule would also admit the owner, {owner[0]}. To open it: "
                f"`{_format_command(platform)} '{group}' --members {','.join(people)}`."
            )
    if len(rules) < len(places) and OTHER_GROUPS in rules:
        del rules[OTHER_GROUPS]
        platform.skip(
            "Only a group that is listed by id is now answered, since a rule for the others would open the closed "
            f"ones too. `{_format_command(platform)}` lists one."
        )
    if rules and not allowlist:
        platform.skip(
            "Nobody is answered in groups for now: they need an owner, and nobody could send direct messages."
        )
    if not rules:
        no_group = NO_GROUP[manifest.id]
        platform.warn(f"No group is answered. The rule for {no_group}, which is no group's id, keeps it so.")
        return GroupAccess((GroupRule(no_group),))
    kept = tuple(rules[group] for group in sorted(rules))
    return GroupAccess(() if kept == (GroupRule(OTHER_GROUPS),) else kept)


def read_telegram_groups(platform: HermesPlatform, values: dict[str, str]) -> GroupAccess:
    listed = platform.get_exported("group_allowed_users", "group_allow_from")
    # Hermes takes a negative id among the users for a chat.
    chats = [*platform.get_exported("group_allowed_chats"), *(entry for entry in listed if entry.startswith("-"))]
    people = [entry for entry in listed if entry == ANYONE or re.fullmatch(platform.id_pattern, entry)]
    allowlist = [
        entry for entry in split_list(values["allowedIds"]) if re.fullmatch(rf"\*|{platform.id_pattern}", entry)
    ]

    def list_members(chat: str) -> tuple[str, ...]:
        anyone = [ANYONE] if {chat, OTHER_GROUPS} & set(chats) else []
        members = intersect(list(dict.fromkeys([*allowlist, *people, *anyone])), platform.read_gate())
        members = [entry for entry in members if re.fullmatch(rf"\*|{platform.id_pattern}", entry)]
        if set(members) <= set(allowlist) or ANYONE in allowlist:
            return ()
        return (ANYONE,) if ANYONE in members else tuple(members)

    allowed = platform.get_configured("allowed_chats")
    if is_truthy(platform.get_config("guest_mode") or platform.get_variable("guest_mode")) and allowed:
        command = f"{_format_command(platform)} '*' --mention"
        platform.skip(f"guest_mode is left out, so a mention in an unlisted group gets no answer. Run `{command}`.")
    if allowed and not _keep_ids(platform, allowed):
        command = f"portside channels set {NAME_SLOT} telegram TELEGRAM_GROUP_POLICY=allowlist"
        platform.warn(f"allowed_chats holds no group's id, so no group is answered, as before. `{command}` opens them.")
        return GroupAccess(values={"groupPolicy": "disabled"})
    places = _keep_ids(platform, allowed) or [OTHER_GROUPS, *_keep_ids(platform, chats)]
    members = {chat: list_members(chat) for chat in places}
    if members.get(OTHER_GROUPS) == (ANYONE,):
        members, is_open = {OTHER_GROUPS: ()}, True
    elif is_open := not allowlist and any(members.values()):
        # With an empty allowlist, members are answered only under this policy, where a rule with none admits anybody.
        members = {chat: listed for chat, listed in members.items() if listed}
    if any(members.values()):
        platform.warn("A group's members are answered there, but only those on the allowlist may use commands.")
    free = _keep_ids(platform, platform.get_listed("free_response_chats")) if values["requireMention"] == "1" else []
    return GroupAccess(_build_rules(members, free), {"groupPolicy": "open" if is_open else "allowlist"})


def read_slack_groups(platform: HermesPlatform, values: dict[str, str]) -> GroupAccess:
    # Hermes takes `*` here for a channel's id.
    places = _confine(platform, "allowed_channels", platform.get_listed("allowed_channels"), "C0")
    free = _keep_ids(platform, platform.get_configured("free_response_channels"))
    if not is_truthy(platform.get_config("require_mention") or platform.get_variable("require_mention") or "true"):
        free = places
    rules = _build_rules({OTHER_GROUPS: ()}, intersect(free, places))
    return GroupAccess(rules, {"allowedChannels": ",".join(place for place in places if place != OTHER_GROUPS)})


def read_discord_groups(platform: HermesPlatform, values: dict[str, str]) -> GroupAccess:
    listed = platform.get_listed("allowed_channels")
    listed = [] if OTHER_GROUPS in listed else listed
    if names := [entry for entry in listed if not entry.isdecimal()]:
        platform.skip(
            f"A rule needs a channel's id, so these are no longer answered: {', '.join(names)}. "
            f"List each with `{_format_command(platform)}`."
        )
    free = _keep_ids(platform, platform.get_configured("free_response_channels"))
    places = _confine(platform, "allowed_channels", listed, "1")
    return GroupAccess(_build_rules(dict.fromkeys(places, ()), free if values["requireMention"] == "1" else []))


def mark_discord_channels(settings: dict[str, Any], planned: list[PlannedChannel]) -> dict[str, Any]:
    """Add the override that keeps Discord's rules to channels. A rule also matches a server, which Hermes never did."""
    ids = [rule.id for each in planned if each.id == "discord" for rule in each.groups if rule.id != OTHER_GROUPS]
    return deep_merge(settings, {"platforms": {"discord": {"extra": {"never_servers": ids}}}}) if ids else settings


def read_matrix_groups(platform: HermesPlatform, values: dict[str, str]) -> GroupAccess:
    places = _confine(platform, "allowed_rooms", platform.get_listed("allowed_rooms"), "!none")
    free = _keep_ids(platform, platform.get_listed("free_response_rooms"))
    if not is_truthy(platform.get_config("require_mention") or platform.get_variable("require_mention") or "true"):
        free = places
    return GroupAccess(_build_rules(dict.fromkeys(places, ()), free))
