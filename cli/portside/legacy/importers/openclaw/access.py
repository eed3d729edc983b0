"""Reads who was admitted in direct messages and in groups. A plan has one list for both, so changes are reported."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from portside.legacy.importers.openclaw.config import VARIABLE, OpenClawConfig, UnresolvedSecret
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.unsandboxed import to_text
from portside.legacy.importers.values import to_list
from portside.parsing.json_fields import get_dict
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE, split_ids

_PREFIX = re.compile(r"^(?:(?:telegram|tg|slack|discord|whatsapp|matrix|msteams|teams|googlechat|gchat|user):)+", re.I)
_MENTION = re.compile(r"<@!?(\w+)>")


@dataclass
class ChannelAccount:
    """The one account of a channel that is imported."""

    config: OpenClawConfig
    state_db: OpenClawState
    channel_id: str
    # OpenClaw's names for the channel and the account.
    key: str
    name: str
    # The channel's settings, overlaid with the account's.
    block: dict[str, Any]

    def warn(self, text: str) -> None:
        self.config.warn(text, self.channel_id)

    def get_setting(self, name: str, variable: str) -> str:
        try:
            text = self.config.resolve_secret(self.block.get(name))
            # Environment variables apply only to the default account.
            return text or (self.config.get_variable(variable).strip() if self.name == "default" else "")
        except UnresolvedSecret as reason:
            self.warn(f"The setting {name} could not be read: {reason}")
            return ""

    def get_secret(self, name: str, variable: str, file_key: str = "") -> str:
        if file := to_text(self.block.get(file_key)):
            try:
                return self.config.read_secret_file(file)
            except UnresolvedSecret as reason:
                self.warn(f"The setting {file_key} could not be read: {reason}")
        return self.get_setting(name, variable)

    def parse_senders(self, entries: Any) -> list[str]:
        found = []
        for entry in dict.fromkeys(filter(None, map(to_text, to_list(entries)))):
            if entry.startswith("accessGroup:"):
                group = get_dict(self.config.document, "accessGroups", entry.partition(":")[2])
                if group.get("type") != "message.senders":
                    self.warn(f"Portside cannot tell who is in {entry}, so they are no longer admitted.")
                members = get_dict(group, "members")
                found += [to_text(member) for key in (self.key, ANYONE) for member in to_list(members.get(key))]
            else:
                found.append(entry)
        return list(dict.fromkeys(filter(None, map(self._parse_sender, found))))

    def _parse_sender(self, entry: str) -> str:
        entry = _MENTION.sub(r"\1", _PREFIX.sub("", entry)).strip()
        if self.key == "whatsapp" and (number := to_e164(entry)):
            return number
        # An entry such as `Ann *` would be split at its space, and would then admit everybody.
        if VARIABLE.search(entry) or split_ids(entry) != [entry]:
            self.warn(f"The sender {entry!r} is not an id, and is left out.")
            return ""
        return entry.upper() if self.key == "slack" and re.fullmatch(r"[uw]\w*\d\w*", entry) else entry

    @property
    def allow_from(self) -> list[str]:
        return self.parse_senders(self.block.get("allowFrom") or get_dict(self.block, "dm").get("allowFrom"))

    def list_admitted(self) -> list[str]:
        """Return the senders admitted in direct messages, the owner first."""
        older = get_dict(self.block, "dm")
        policy = self.block.get("dmPolicy") or older.get("policy") or "pairing"
        if policy == "disabled" or older.get("enabled") is False:
            self.warn("Direct messages were off. Portside has one list for those and for groups, and it is empty.")
            return []
        allowed = self.allow_from
        if policy == "pairing":
            approved = self.parse_senders(self.state_db.list_approved(self.key, self.name))
            allowed = list(dict.fromkeys(allowed + approved))
        named = map(to_text, to_list(get_dict(self.config.document, "commands").get("ownerAllowFrom")))
        ours = [name for name in named if name.startswith(f"{self.key}:") or ":" not in name or name[0] == "@"]
        known = set(allowed)
        owners = [name for name in self.parse_senders(ours) if name != ANYONE and (name in known or ANYONE in known)]
        if owners[1:]:
            self.warn(f"A channel has one owner, now {owners[0]}. No longer an owner: {', '.join(owners[1:])}.")
        return list(dict.fromkeys([*owners[:1], *allowed]))

    @property
    def group_policy(self) -> str:
        shared = get_dict(self.config.document, "channels", "defaults").get("groupPolicy")
        return to_text(self.block.get("groupPolicy") or shared or "allowlist")

    def get_groups(self, key: str) -> dict[str, dict[str, Any]]:
        """Return the rules of the enabled groups, by name."""
        rules = {name: get_dict(rule) for name, rule in get_dict(self.block, key).items()}
        return {name: rule for name, rule in rules.items() if False not in (rule.get("enabled"), rule.get("allow"))}

    def list_group_senders(self) -> list[str]:
        """Return the senders admitted in groups. Approval by pairing does not apply there."""
        if self.group_policy == "open":
            return [ANYONE]
        if self.group_policy == "disabled":
            return []
        return self.parse_senders(self.block.get("groupAllowFrom")) or self.allow_from

    def warn_changes(self, where: str, before: Iterable[str], now: Iterable[str]) -> None:
        before, now = dict.fromkeys(before), dict.fromkeys(now)
        if ANYONE in before and ANYONE not in now:
            self.warn(f"In {where}, everybody was answered. Now only the allowlist is.")
        elif ANYONE not in now and (lost := ", ".join(sender for sender in before if sender not in now)):
            self.warn(f"No longer answered in {where}: {lost}. The allowlist would also open direct messages.")
        if ANYONE not in before and (gained := [sender for sender in now if sender not in before]):
            self.warn(f"Now also answered in {where}: {', '.join(gained).replace(ANYONE, 'everybody')}.")

    def warn_group_changes(self, key: str, now: list[str]) -> None:
        """Warn about changes in access, for a channel where Portside answers the allowlist in every group."""
        groups, before = self.get_groups(key), self.list_group_senders()
        if self.key == "telegram" and groups.keys() - {ANYONE}:
            # On Telegram, a group that is listed with no senders admits all of its members.
            before = before or [ANYONE]
        own = {name: self.parse_senders(rule.get("allowFrom") or rule.get("users")) for name, rule in groups.items()}
        if not groups or not all(own.values()):
            self.warn_changes("groups", before, now)
        for name, senders in own.items():
            if senders and self.group_policy != "disabled":
                self.warn_changes(f"the group {name}", senders, now)
        if get_dict(self.block, key) and ANYONE not in groups and now:
            self.warn(f"Portside keeps no list of groups here. It answers in any, not only in: {', '.join(groups)}.")
