"""Reads an account's lists of senders as OpenClaw matches them, and who was admitted in direct messages."""

import re
from typing import Any

from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.accounts import ChannelAccount
from portside.legacy.importers.values import to_list, to_text
from portside.parsing.json_fields import get_dict
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE

_PREFIX = re.compile(
    r"^(?:(?:telegram|tg|slack|discord|whatsapp|matrix|msteams|teams|googlechat|gchat|openclaw-weixin"
    r"|feishu|lark|open_id|qqbot|wecom|user):)+",
    re.I,
)
_DM_POLICIES = ("pairing", "allowlist", "open", "disabled")
_MENTION = re.compile(r"<@!?(\w+)>")


def parse_senders(account: ChannelAccount, entries: Any) -> list[str]:
    """Return the ids that a list admits, and report each entry that is none."""
    named = []
    for entry in filter(None, map(to_text, to_list(entries))):
        named += _list_members(account, entry) if entry.startswith("accessGroup:") else [entry]
    ids = {entry: _parse_id(account, entry) for entry in filter(None, named)}
    for entry in (entry for entry in ids if not ids[entry]):
        account.report.skip(
            f"The sender {entry[:200]!r} is not a person's id, so that entry admits nobody. "
            f"Admit them by id, with `portside channels set {NAME_SLOT}` or `portside groups allow {NAME_SLOT}`."
        )
    return list(dict.fromkeys(filter(None, ids.values())))


def _list_members(account: ChannelAccount, entry: str) -> list[str]:
    group = get_dict(account.config.document, "accessGroups", entry.partition(":")[2].strip())
    if group.get("type") != "message.senders":
        account.report.skip(f"Portside cannot tell who is in {entry}, so they are no longer answered. List their ids.")
        return []
    return [to_text(member) for key in (account.key, ANYONE) for member in to_list(get_dict(group, "members").get(key))]


def _parse_id(account: ChannelAccount, entry: str) -> str:
    """Return the entry as an allowlist stores it, or "" if it is not an id of this channel."""
    entry, item = _MENTION.sub(r"\1", _PREFIX.sub("", entry)).strip(), account.manifest.allowlist
    assert item
    if entry == ANYONE:
        return entry
    if item.kind == "phones":
        return to_e164(entry) or ""
    if account.key == "slack":
        # Every id has a digit, which tells it from a name such as `walter`.
        entry = entry.upper() if re.search(r"\d", entry) else entry
    elif account.key == "qqbot":
        entry = entry.upper()
    elif account.key == "msteams":
        entry = entry.lower()
    elif account.key == "googlechat":
        if "@" in entry and not account.block.get("dangerouslyAllowNameMatching"):
            return ""
        entry = f"users/{entry}" if entry.isdecimal() else entry.lower()
    return entry if re.fullmatch(item.pattern, entry) else ""


def get_allow_from(account: ChannelAccount) -> list[Any]:
    """Return the account's own list of senders, as it is written."""
    return to_list(account.block.get("allowFrom") or get_dict(account.block, "dm").get("allowFrom"))


def list_owners(account: ChannelAccount) -> list[str]:
    """Return the ids of this channel in `commands.ownerAllowFrom`. An entry with no channel may be of any."""
    named = map(to_text, to_list(get_dict(account.config.document, "commands").get("ownerAllowFrom")))
    ours = [name for name in named if name.lower().startswith(f"{account.key}:") or ":" not in name or name[0] == "@"]
    return [each for each in dict.fromkeys(_parse_id(account, name) for name in ours) if each not in ("", ANYONE)]


def list_admitted(account: ChannelAccount) -> list[str]:
    """Return the senders admitted in direct messages, the owner first."""
    older = get_dict(account.block, "dm")
    policy = account.block.get("dmPolicy") or older.get("policy") or "pairing"
    if policy not in _DM_POLICIES:
        account.report.skip(
            f"Its dmPolicy is none of {', '.join(_DM_POLICIES)}, so nobody is answered in direct messages. "
            f"Admit people with `portside channels set {NAME_SLOT}`."
        )
        return []
    if policy == "disabled" or older.get("enabled") is False:
        return []
    approved = account.state_db.list_approved(account.key, account.name) if policy == "pairing" else []
    allowed = parse_senders(account, [*get_allow_from(account), *approved])
    owners = [each for each in list_owners(account) if each in allowed or ANYONE in allowed]
    if owners[1:]:
        account.report.skip(f"An account has one owner, now {owners[0]}. No longer an owner: {', '.join(owners[1:])}.")
    first = next((each for each in allowed if each != ANYONE), "")
    if first and not owners and get_dict(account.config.document, "commands").get("ownerAllowFrom"):
        account.report.warn(
            f"commands.ownerAllowFrom names nobody on the allowlist, so its first id, {first}, owns it."
        )
    return list(dict.fromkeys([*owners[:1], *allowed]))
