"""Gives Hermes's own settings the group rules that guest/patch_groups.py enforces, and closes what they cannot express.

The bare Hermes answers its whole allowlist in every group that it listens in. Only on Telegram can it answer others.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from portside.agents.hermes.channels import HermesMapping
from portside.agents.nested import deep_merge
from portside.legacy.exporters.base import BareConfig
from portside.legacy.importers.hermes.platform import is_truthy, split_list
from portside.legacy.importers.values import NO_GROUP, to_list
from portside.legacy.people import includes, intersect_people
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE, split_ids
from portside.plan.groups import OTHER_GROUPS
from portside.plan.types import GroupRule
from portside.spec import ChannelInputs

# The people who are answered, by the group's id.
Members = dict[str, list[str]]


@dataclass(frozen=True)
class _Platform:
    # Its word for groups, in the names of its settings.
    places: str
    # An id that no group has, since an empty list means every group.
    nowhere: str
    takes_members: bool = False


_PLATFORMS = {
    "telegram": _Platform("chats", "0", takes_members=True),
    "slack": _Platform("channels", "C0"),
    "discord": _Platform("channels", "1"),
    "matrix": _Platform("rooms", "!none"),
    "dingtalk": _Platform("chats", NO_GROUP["dingtalk"]),
}


def translate(bare: BareConfig, mapping: HermesMapping, values: ChannelInputs) -> None:
    key, allowlist = mapping.key, mapping.get_allowlist(values)
    if key in _WRITERS and allowlist:
        members = {rule.id: mapping.list_members(values, rule) for rule in values.groups or [GroupRule(OTHER_GROUPS)]}
        _WRITERS[key](bare, key, members, allowlist, values)
        _note_lost(
            bare, key, members, {group: intersect_people(people, allowlist) for group, people in members.items()}
        )
    if not (platform := _PLATFORMS.get(key)):
        return
    variable = f"{key}_allowed_{platform.places}".upper()
    servers = split_ids(bare.variables.get(f"{key.upper()}_SERVER_IDS", ""))
    if allowlist and servers and ANYONE not in servers:
        bare.variables[variable] = platform.nowhere
        bare.notes.append(f"Hermes cannot keep to listed servers, so it answers in none. List channels in {variable}.")
        return
    members = {rule.id: mapping.list_members(values, rule) for rule in values.groups}
    if limit := split_ids(bare.variables.get(variable, "")):
        members = {group: each for group in limit if (each := members.get(group, members.get(OTHER_GROUPS)))}
    if not values.groups or not (allowlist or mapping.opens_groups(values)):
        return
    kept = _keep_expressible(bare, key, members, allowlist)
    bare.variables[variable] = "" if OTHER_GROUPS in kept else ",".join(kept) or platform.nowhere
    answered = _admit_members(bare, key, kept, allowlist) if platform.takes_members else dict.fromkeys(kept, allowlist)
    _note_lost(bare, key, kept, answered)
    if key == "discord" and kept.keys() - {OTHER_GROUPS}:
        bare.notes.append(f"Hermes takes only channels in {variable}. If it holds a server, list its channels there.")
    _set_mentions(bare, key, platform, values, list(kept))


def _note_lost(bare: BareConfig, key: str, members: Members, answered: Members) -> None:
    for group, people in members.items():
        if lost := [person for person in people if not includes(answered[group], [person])]:
            text = f"Hermes has no list of members for one group, so {key} {group} no longer answers"
            bare.notes.append(f"{text}: {', '.join(lost)}.")


def _set_extra(bare: BareConfig, key: str, settings: dict[str, Any]) -> None:
    for name in settings:
        _pop_setting(bare.document, key, name)
    bare.document = deep_merge(bare.document, {"platforms": {key: {"extra": settings}}})


def _write_feishu(bare: BareConfig, key: str, members: Members, allowlist: list[str], values: ChannelInputs) -> None:
    """Write `group_rules`, which take no `*`. The gateway keeps out those of their members who are not on its list."""
    mentions = {rule.id: rule.mention is not False for rule in values.groups}
    others = members.get(OTHER_GROUPS, [])
    is_open = includes(others, allowlist)
    if others and not is_open:
        bare.notes.append(f"Unlisted groups on {key} are closed, since Hermes would answer the whole allowlist there.")
    rules = {
        group: ({"policy": "open"} if ANYONE in people else {"policy": "allowlist", "allowlist": people})
        | {"require_mention": mentions[group]}
        for group, people in members.items()
        if group != OTHER_GROUPS
    }
    usual = {
        "default_group_policy": "open" if is_open else "disabled",
        "require_mention": mentions.get(OTHER_GROUPS, True),
    }
    _set_extra(bare, key, usual | {"group_rules": rules})


def _write_listed(bare: BareConfig, key: str, members: Members, allowlist: list[str], values: ChannelInputs) -> None:
    """List the groups for an adapter that has them in `group_allow_from`. The gateway answers its allowlist there."""
    kept = _keep_expressible(bare, key, members, allowlist)
    _set_extra(bare, key, {"group_policy": "allowlist" if kept else "disabled", "group_allow_from": list(kept)})


_WRITERS = {"feishu": _write_feishu, "qqbot": _write_listed, "wecom": _write_listed}


def _keep_expressible(bare: BareConfig, key: str, members: Members, allowlist: list[str]) -> Members:
    kept = {group: people for group, people in members.items() if includes(people, allowlist)}
    for group in (each for each in members if each not in kept):
        bare.notes.append(f"{key} {group} is closed, since Hermes would answer the whole allowlist there.")
    if len(kept) < len(members) and kept.pop(OTHER_GROUPS, []):
        bare.notes.append(f"Unlisted groups on {key} are closed too, since Hermes cannot leave one group out.")
    return kept


def _admit_members(bare: BareConfig, key: str, kept: Members, allowlist: list[str]) -> Members:
    """Open the groups that admit everybody, admit the members whom all others share, and return who is answered."""
    closed = [people for people in kept.values() if ANYONE not in people]
    opened = [group for group, people in kept.items() if ANYONE in people and not (closed and group == OTHER_GROUPS)]
    common = reduce(intersect_people, closed) if closed else []
    guests = [person for person in common if person not in allowlist]
    bare.variables[f"{key.upper()}_GROUP_ALLOWED_CHATS"] = ",".join(opened)
    bare.variables[f"{key.upper()}_GROUP_ALLOWED_USERS"] = ",".join(guests)
    if (opened or guests) and ANYONE not in allowlist:
        named = split_list(_pop_setting(bare.document, key, "group_allow_admin_from"))
        admins = [person for person in allowlist if person in named or not named]
        _pop_setting(bare.document, key, "group_user_allowed_commands")
        # An empty list would give the commands to everybody.
        bare.document[key] = get_dict(bare.document, key) | {"group_allow_admin_from": admins or ["0"]}
        bare.notes.append(f"A group's members on {key} get no commands, but Hermes lets them answer an approval there.")
    return {group: [ANYONE] if group in opened else [*allowlist, *guests] for group in kept}


def _set_mentions(bare: BareConfig, key: str, platform: _Platform, values: ChannelInputs, kept: list[str]) -> None:
    rules = {rule.id: rule.mention for rule in values.groups}
    mentions = {group: rules.get(group, rules.get(OTHER_GROUPS)) for group in kept}
    if all(mention is None for mention in mentions.values()):
        return
    required, free = f"{key}_require_mention".upper(), f"free_response_{platform.places}"
    own = _pop_setting(bare.document, key, "require_mention")
    default = is_truthy(own or bare.variables.get(required, "true"))
    listed = split_list(_pop_setting(bare.document, key, free))
    mentions = {group: None for group in listed if OTHER_GROUPS in kept and rules.get(OTHER_GROUPS) is None} | mentions
    needs = {group: default and group not in listed if rule is None else rule for group, rule in mentions.items()}
    is_required = any(needs.values()) or (default and OTHER_GROUPS not in needs)
    if is_required and needs.pop(OTHER_GROUPS, None) is False:
        bare.notes.append(f"Unlisted groups on {key} now need a mention, since Hermes cannot ask for one in only some.")
    bare.variables[required] = str(is_required).lower()
    if is_required:
        bare.variables[f"{key}_{free}".upper()] = ",".join(group for group, needed in needs.items() if not needed)


def _pop_setting(document: dict[str, Any], key: str, name: str) -> str:
    """Remove a platform's setting from each place where Hermes reads it, and return the value that applied, as text."""
    blocks = [get_dict(document, *parents, key) for parents in ((), ("platforms",), ("gateway", "platforms"))]
    found = [each.pop(name, None) for block in blocks for each in (block, get_dict(block, "extra"))]
    return next((",".join(map(str, to_list(value))) for value in found if value is not None), "")
