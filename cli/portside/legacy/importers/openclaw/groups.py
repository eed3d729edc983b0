"""Works out who OpenClaw answered in each group, and when. Each channel's plugin has its own rules for that."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from portside.agents.mapping import Block
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.access import get_allow_from, parse_senders
from portside.legacy.importers.openclaw.accounts import ChannelAccount
from portside.legacy.importers.values import omit, to_list, to_text
from portside.legacy.people import includes
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE
from portside.plan.groups import OTHER_GROUPS

# The keys of a group's entry that `Group` has a field for.
_ACCESS_KEYS = (
    *("enabled", "allow", "groupPolicy", "allowFrom", "users", "roles", "account"),
    *("requireMention", "autoReply", "topics", "channels"),
)
_POLICIES = ("allowlist", "open", "disabled")
_TOOL_KEYS = ("tools", "toolsBySender")
_CHAT_PREFIX = re.compile(r"^(?:(?:feishu|lark|wecom|chat|group|channel):)+", re.IGNORECASE)


@dataclass(frozen=True)
class Group:
    """A group, or a topic or channel in one."""

    # Who was answered: ids, `*` alone, or nobody.
    senders: list[str]
    mention: bool = True
    # The rest of its entry, such as a prompt or limits on tools.
    settings: Block = field(default_factory=dict)
    nested: dict[str, "Group"] = field(default_factory=dict)


# By id. A group that is not here follows `*`, and is closed if there is no `*`.
Groups = dict[str, Group]


def read_groups(account: ChannelAccount) -> Groups:
    if account.key not in _READERS:
        return {}
    policy = account.block.get("groupPolicy") or _get_default_policy(account)
    policy = "open" if (account.key, policy) == ("feishu", "allowall") else policy
    _report_unknown_policy(account, policy, "groups")
    return _READERS[account.key](account, policy == "open") if policy in ("open", "allowlist") else {}


def _report_unknown_policy(account: ChannelAccount, policy: object, where: str) -> None:
    if policy not in _POLICIES:
        command = f"groups allow {NAME_SLOT} {account.id}" if account.manifest.groups else f"config edit {NAME_SLOT}"
        if (account.key, where) == ("telegram", "groups"):
            command = f"channels set {NAME_SLOT} {account.id} TELEGRAM_GROUP_POLICY=allowlist"
        elif account.key == "telegram" and "topic" in where:
            command = f"config edit {NAME_SLOT}"
        account.report.skip(
            f"The groupPolicy for {where} is none of {', '.join(_POLICIES)}, so nobody is answered there. "
            f"Change that with `portside {command}`."
        )


def _get_default_policy(account: ChannelAccount) -> object:
    if account.key == "wecom":
        return "open"
    if account.key == "qqbot":
        listed = (*get_allow_from(account), *to_list(account.block.get("groupAllowFrom")))
        return "allowlist" if any(to_text(entry) != ANYONE for entry in listed) else "open"
    shared = get_dict(account.config.document, "channels", "defaults").get("groupPolicy")
    # Feishu's schema gives the channel a policy of its own, so it never takes the shared one to open groups.
    return "allowlist" if not shared or (account.key, shared) == ("feishu", "open") else shared


def join_senders(*lists: list[str]) -> list[str]:
    senders = list(dict.fromkeys(sender for each in lists for sender in each))
    return [ANYONE] if ANYONE in senders else senders


def _get_entries(parent: Block, key: str) -> dict[str, Block]:
    return {name: get_dict(entry) for name, entry in get_dict(parent, key).items()}


def _add_others(entries: dict[str, Block]) -> dict[str, Block]:
    """Return the entries with one for `*`, for an open policy that admits the groups which are not listed too."""
    return {OTHER_GROUPS: {}, **entries}


def _build_group(account: ChannelAccount, entry: Block, senders: Any, *parents: Block) -> Group:
    """Build a group that admits the written `senders`. An entry that is silent on mentions follows its `parents`."""
    is_off = entry.get("enabled") is False or entry.get("allow") is False
    mentions = (each.get("requireMention") for each in (entry, *parents))
    mention = next((each for each in mentions if isinstance(each, bool)), True)
    return Group([] if is_off else join_senders(parse_senders(account, senders)), mention, omit(entry, *_ACCESS_KEYS))


def _inherit_tools(entry: Block, others: Block) -> Block:
    return (
        entry if any(key in entry for key in _TOOL_KEYS) else entry | {k: others[k] for k in _TOOL_KEYS if k in others}
    )


def _keep_ids(account: ChannelAccount, groups: Groups, *, matches_names: bool) -> Groups:
    """Leave out the groups whose key is no id. If the plugin `matches_names`, such a key may have named a group."""
    support = account.manifest.groups
    assert support
    kept = {key: group for key, group in groups.items() if key == OTHER_GROUPS or re.fullmatch(support.pattern, key)}
    others, command = kept.get(OTHER_GROUPS), f"portside groups allow {NAME_SLOT} {account.id}"
    for name, group in omit(groups, *kept).items():
        if not matches_names:
            account.report.warn(f"{name!r} is not the id of a group, so OpenClaw ignored it, and it is left out.")
        elif group.senders and group != others:
            account.report.skip(
                f"The {support.noun} {name} is named, where Portside needs its id, so its rule is left out. "
                f"List it with `{command}`."
            )
        if matches_names and others and others.senders and _is_narrower(group, others):
            kept.pop(OTHER_GROUPS, None)
            account.report.skip(
                f"Only a {support.noun} that is listed by id is now answered, since {name} had limits that need its "
                f"id. To answer in all the others, {name} included: `{command} '*'`."
            )
    return kept


def _is_narrower(group: Group, others: Group) -> bool:
    limits_tools = any(key in group.settings for key in (*_TOOL_KEYS, "skills"))
    return (
        not includes(group.senders, others.senders)
        or group.mention > others.mention
        or limits_tools
        or bool(group.nested)
    )


def _read_telegram(account: ChannelAccount, is_open: bool) -> Groups:
    entries = _get_entries(account.block, "groups") or ({OTHER_GROUPS: {}} if is_open else {})
    others, shared = entries.get(OTHER_GROUPS, {}), account.block.get("groupAllowFrom", get_allow_from(account))

    def read(key: str, entry: Block, parent: Block) -> Group:
        merged = parent | entry
        policy = merged.get("groupPolicy") or ("open" if is_open else "allowlist")
        # With no list of senders, a group that is listed by its id admits all its members.
        senders = [ANYONE] if policy == "open" or (not shared and key != OTHER_GROUPS) else shared
        is_closed = policy not in ("open", "allowlist") or parent.get("enabled") is False
        return _build_group(account, entry, [] if is_closed else merged.get("allowFrom", senders), parent, others)

    groups = {}
    for key, entry in entries.items():
        topics = _get_entries(entry, "topics")
        for where, own in ((key, entry), *((f"the topic {topic} of {key}", own) for topic, own in topics.items())):
            _report_unknown_policy(account, own.get("groupPolicy") or "allowlist", where)
        nested = {topic: read(key, topics.get(ANYONE, {}) | own, entry) for topic, own in topics.items()}
        groups[key] = replace(read(key, _inherit_tools(entry, others), {}), nested=nested)
    return _keep_ids(account, groups, matches_names=False)


def _read_slack(account: ChannelAccount, is_open: bool) -> Groups:
    entries = _get_entries(account.block, "channels")
    others, groups = entries.get(OTHER_GROUPS, {}), {}
    for key, own in (_add_others(entries) if is_open else entries).items():
        entry = omit(others, *_TOOL_KEYS) | _inherit_tools(own, others)
        found = re.fullmatch(r"(?:team:\w+:)?(?:channel:)?([cg](?=\w*\d)[a-z0-9]+)", key, re.IGNORECASE)
        groups[found[1].upper() if found else key] = _build_group(
            account, entry, entry.get("users") or [ANYONE], account.block
        )
    return _keep_ids(account, groups, matches_names=True)


def _read_discord(account: ChannelAccount, is_open: bool) -> Groups:
    def read(where: str, entry: Block, parent: Block) -> Group:
        merged = parent | entry
        if merged.get("roles"):
            account.report.skip(
                f"People who were admitted by a role in the server {where} are no longer answered there. "
                f"List them with `portside groups allow {NAME_SLOT} {account.id} SERVER --members IDS`."
            )
        return _build_group(account, entry, merged.get("users") or ([] if merged.get("roles") else [ANYONE]), parent)

    groups = {}
    for key, entry in (_get_entries(account.block, "guilds") or ({OTHER_GROUPS: {}} if is_open else {})).items():
        group = read(key, entry, {})
        # A server that lists channels is answered in those alone, so they decide who its members are.
        if nested := {name: read(key, own, entry) for name, own in _get_entries(entry, "channels").items()}:
            senders = join_senders(*(each.senders for each in nested.values()))
            group = Group(senders, nested.get(OTHER_GROUPS, group).mention, group.settings, nested)
        groups[key] = group
    return _keep_ids(account, groups, matches_names=True)


def _read_matrix(account: ChannelAccount, is_open: bool) -> Groups:
    is_open = is_open and not account.block.get("allowlistOnly")
    entries = _get_entries(account.block, "groups") or _get_entries(account.block, "rooms")
    shared, groups = [] if is_open else to_list(account.block.get("groupAllowFrom")), {}
    for key, entry in (_add_others(entries) if is_open else entries).items():
        group = _build_group(account, entry, entry.get("users") or shared or [ANYONE])
        if isinstance(entry.get("autoReply"), bool):
            group = replace(group, mention=not entry["autoReply"])
        groups[re.sub(r"^(?:matrix:)?(?:room:|channel:)?", "", key.strip())] = group
    return _keep_ids(account, groups, matches_names=True)


def _get_group_senders(account: ChannelAccount, is_open: bool) -> Any:
    """Return the one list for all groups. Approval by pairing does not count there."""
    return [ANYONE] if is_open else account.block.get("groupAllowFrom") or get_allow_from(account)


def _read_whatsapp(account: ChannelAccount, is_open: bool) -> Groups:
    entries, senders = _get_entries(account.block, "groups") or {OTHER_GROUPS: {}}, _get_group_senders(account, is_open)
    others = entries.get(OTHER_GROUPS, {})
    groups = {key: _build_group(account, _inherit_tools(entries[key], others), senders, others) for key in entries}
    return _keep_ids(account, groups, matches_names=False)


def _read_teams(account: ChannelAccount, is_open: bool) -> Groups:
    return {OTHER_GROUPS: _build_group(account, {}, _get_group_senders(account, is_open))}


def _read_googlechat(account: ChannelAccount, is_open: bool) -> Groups:
    entries = _get_entries(account.block, "groups")
    entries = _add_others(entries) if is_open else entries
    shared = account.block.get("groupAllowFrom") or ([ANYONE] if is_open else [])
    return {key: _build_group(account, own, own.get("users") or shared, account.block) for key, own in entries.items()}


def _list_chats(account: ChannelAccount, is_open: bool) -> list[str]:
    """Return `groupAllowFrom` for a plugin that lists groups there, and not people."""
    listed = (_CHAT_PREFIX.sub("", to_text(entry)) for entry in to_list(account.block.get("groupAllowFrom")))
    return [OTHER_GROUPS] if is_open else list(filter(None, listed))


def _find_entry(entries: dict[str, Block], chat: str) -> Block:
    """Return a group's entry, whatever the case of its key, or else the entry `*`."""
    same = (entry for key, entry in entries.items() if key.lower() == chat.lower())
    return entries.get(chat, next(same, entries.get(OTHER_GROUPS, {})))


def _read_feishu(account: ChannelAccount, is_open: bool) -> Groups:
    entries, groups = _get_entries(account.block, "groups"), {}
    # A group's own entry admits it, but the entry `*` admits none.
    for chat in (*_list_chats(account, is_open), *omit(entries, OTHER_GROUPS)):
        entry = _find_entry(entries, chat)
        senders = entry.get("allowFrom") or account.block.get("groupSenderAllowFrom") or [ANYONE]
        groups[chat] = _build_group(account, entry, senders, account.block, {"requireMention": not is_open})
    return _keep_ids(account, groups, matches_names=True)


def _read_qq(account: ChannelAccount, is_open: bool) -> Groups:
    entries, senders = _add_others(_get_entries(account.block, "groups")), _get_group_senders(account, is_open)
    others, usual = entries[OTHER_GROUPS], {"requireMention": account.block.get("defaultRequireMention")}
    groups = {key: _build_group(account, others | entry, senders, usual) for key, entry in entries.items()}
    return _keep_ids(account, groups, matches_names=False)


def _read_wecom(account: ChannelAccount, is_open: bool) -> Groups:
    entries, chats, groups = _get_entries(account.block, "groups"), _list_chats(account, is_open), {}
    for chat in (*chats, *(entries if OTHER_GROUPS in chats else ())):
        entry = _find_entry(entries, chat)
        groups[chat] = _build_group(account, entry, entry.get("allowFrom") or [ANYONE])
    return _keep_ids(account, groups, matches_names=True)


_READERS: dict[str, Callable[[ChannelAccount, bool], Groups]] = {
    "telegram": _read_telegram,
    "slack": _read_slack,
    "discord": _read_discord,
    "whatsapp": _read_whatsapp,
    "matrix": _read_matrix,
    "msteams": _read_teams,
    "googlechat": _read_googlechat,
    "feishu": _read_feishu,
    "qqbot": _read_qq,
    "wecom": _read_wecom,
}
