"""Lists a channel's accounts, with the settings that each inherits, and names them for the sandbox."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from portside import channels
from portside.agents.mapping import Block
from portside.agents.openclaw.channels import FIRST_ACCOUNT, get_mappings
from portside.legacy.importers.base import NoteCollector
from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.values import omit, to_list, to_text
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE
from portside.plan.manifest import ChannelManifest
from portside.plan.types import RESERVED_ACCOUNTS, join_account, split_account

WECHAT = "openclaw-weixin"
# The plugins whose published id is not their channel's key, which is their id in a sandbox.
PLUGIN_IDS = {"wecom": "wecom-openclaw-plugin"}
# OpenClaw expands only upper-case names, so a reference such as `${env.TOKEN}` stays in the text.
REFERENCE = re.compile(r"\$\{[^}]*\}")
# A block with any of these keys defines an account.
LOGIN_KEYS = (
    "botToken",
    "tokenFile",
    "token",
    "accessToken",
    "password",
    "appPassword",
    "serviceAccount",
    "serviceAccountFile",
    "serviceAccountRef",
    "authDir",
    "appSecret",
    "clientSecret",
    "clientSecretFile",
    "secret",
)
# Each of these, as one of the install's own variables, enables a channel that the config need not name.
TOKEN_VARIABLES = {
    "telegram": "TELEGRAM_BOT_TOKEN",
    "slack": "SLACK_BOT_TOKEN",
    "discord": "DISCORD_BOT_TOKEN",
    "matrix": "MATRIX_ACCESS_TOKEN",
    "msteams": "MSTEAMS_APP_PASSWORD",
    "googlechat": "GOOGLE_CHAT_SERVICE_ACCOUNT",
    "qqbot": "QQBOT_CLIENT_SECRET",
}
_MATRIX_LOGIN = re.compile(r"MATRIX_((?:[A-Z0-9]|_X2D_|_X5F_)+)_(?:ACCESS_TOKEN|PASSWORD)")


@dataclass(repr=False)
class ChannelAccount:
    """One account of a channel, as the install has it."""

    config: OpenClawConfig
    state_db: OpenClawState
    # Portside's id, such as `telegram:work`. It is the channel's id until `assign_ids` has run.
    id: str
    # OpenClaw's names for the channel and the account.
    key: str
    name: str
    # The channel's settings, overlaid with the account's.
    block: Block
    # The overrides that take away what the plan alone would admit.
    limits: Block = field(default_factory=dict)
    # The notes wait here until the account has its id.
    report: NoteCollector = field(default_factory=NoteCollector)

    @property
    def manifest(self) -> ChannelManifest:
        return channels.load_manifests()[self.id]

    @property
    def new_name(self) -> str:
        """OpenClaw's name for the account in the sandbox. A WeChat account is always named after its bot."""
        return split_account(self.id)[1] or (self.name if self.key == WECHAT else FIRST_ACCOUNT)

    @property
    def is_off(self) -> bool:
        return self.block.get("enabled") is False

    def get_setting(self, name: str, variable: str = "") -> str:
        try:
            return _require_expanded(self.config.resolve_secret(self.block.get(name)) or self._get_variable(variable))
        except UnresolvedSecret as reason:
            self.report.warn(f"The setting {name} could not be read: {reason}")
            return ""

    def get_secret(self, name: str, variable: str = "", file_key: str = "") -> str:
        if file := to_text(self.block.get(file_key)):
            try:
                return _require_expanded(self.config.read_secret_file(file))
            except UnresolvedSecret as reason:
                self.report.warn(f"The setting {file_key} could not be read: {reason}")
        return self.get_setting(name, variable)

    def _get_variable(self, variable: str) -> str:
        """Only the default account reads a channel's variables. On Matrix, the others have variables of their own."""
        if self.name == FIRST_ACCOUNT:
            return self.config.get_variable(variable).strip()
        if self.key != "matrix":
            return ""
        scope = re.sub(r"[^a-z0-9]", lambda found: f"_X{ord(found[0]):X}_", self.name).upper()
        return self.config.get_variable(variable.replace("_", f"_{scope}_", 1)).strip()


# The imported accounts, by OpenClaw's key for their channel.
Accounts = Mapping[str, list[ChannelAccount]]


def _require_expanded(text: str) -> str:
    if REFERENCE.search(text):
        raise UnresolvedSecret("it holds a reference to a variable, in a form that OpenClaw does not expand.")
    return text


def normalize_name(name: Any) -> str:
    """Return an account's name as OpenClaw compares it."""
    text = to_text(name).lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", text):
        text = re.sub(r"[^a-z0-9_-]+", "-", text).strip("-")[:64]
    return FIRST_ACCOUNT if text in ("", *RESERVED_ACCOUNTS) else text


def find_account(accounts: Accounts, key: Any, name: Any) -> ChannelAccount | None:
    """Return the imported account that had this name on this channel."""
    return next((each for each in accounts.get(to_text(key).lower(), ()) if each.name == normalize_name(name)), None)


def rename_target(target: Block, channel_key: str, accounts: Accounts) -> None:
    """Give a reminder's or a heartbeat's account its new name. Its channel may be one such as `last`."""
    if "accountId" not in target:
        return
    named = to_text(target.get(channel_key)).lower()
    found = (find_account(accounts, key, target["accountId"]) for key in ([named] if named in accounts else accounts))
    if account := next(filter(None, found), None):
        target["accountId"] = account.new_name


def list_accounts(
    config: OpenClawConfig, state_db: OpenClawState, channel_id: str, key: str, block: Block
) -> list[ChannelAccount]:
    """Return the accounts in OpenClaw's order, with those that are switched off last."""
    listed = get_dict(block, "accounts") if get_mappings()[channel_id].has_accounts else {}
    own = {normalize_name(name): get_dict(account) for name, account in listed.items()}
    own |= {name: {} for name in list_matrix_names(config) if key == "matrix" and name not in own}
    if not own or any(map(block.get, LOGIN_KEYS)) or TOKEN_VARIABLES.get(key) in config.own_variables:
        own.setdefault(FIRST_ACCOUNT, {})
    found = [ChannelAccount(config, state_db, channel_id, key, name, _inherit(key, block, own, name)) for name in own]
    return sorted(found, key=lambda account: (account.is_off, account.name))


def list_matrix_names(config: OpenClawConfig) -> list[str]:
    """Return the Matrix accounts that variables define, as MATRIX_OPS_ACCESS_TOKEN defines `ops`."""
    scopes = (found[1] for found in map(_MATRIX_LOGIN.fullmatch, config.own_variables) if found)
    return [normalize_name(scope.replace("_X2D_", "-").replace("_X5F_", "_")) for scope in scopes]


def _inherit(key: str, channel: Block, accounts: dict[str, Block], name: str) -> Block:
    """Return an account's settings. Each of its keys replaces the channel's, but for what a plugin merges itself."""
    shared, own = omit(channel, "accounts", "defaultAccount"), accounts[name]
    if name != FIRST_ACCOUNT and key in ("whatsapp", "googlechat"):
        lent = omit(accounts.get(FIRST_ACCOUNT, {}), "enabled", "selfChatMode", "dangerouslyAllowNameMatching")
        shared = shared | omit(lent, *LOGIN_KEYS) if key == "whatsapp" else omit(lent, *LOGIN_KEYS) | shared
    if name != FIRST_ACCOUNT and key == "qqbot":
        # A further QQ account inherits nothing.
        shared = {}
    if any(map(own.get, LOGIN_KEYS)) or (key == "matrix" and name != FIRST_ACCOUNT):
        shared = omit(shared, *LOGIN_KEYS)
    merged = shared | own | ({"enabled": False} if channel.get("enabled") is False else {})
    if key == "telegram":
        if own.get("groups") == {} and len(accounts) == 1:
            merged["groups"] = shared.get("groups")
        # An account's `*` does not open a channel that lists people.
        listed = [entry for entry in to_list(shared.get("allowFrom")) if to_text(entry) not in ("", ANYONE)]
        if listed and ANYONE in to_list(own.get("allowFrom")):
            merged["allowFrom"] = [each for each in to_list(own["allowFrom"]) if each != ANYONE] or shared["allowFrom"]
    if key == "wecom":
        merged["groups"] = get_dict(shared, "groups") | get_dict(own, "groups")
    if key == "matrix":
        merged["dm"] = get_dict(shared, "dm") | get_dict(own, "dm")
        merged |= {part: _inherit_rooms(shared, own, part, name) for part in ("groups", "rooms")}
    return merged


def _inherit_rooms(shared: Block, own: Block, part: str, name: str) -> Block:
    if own.get(part) == {}:
        return {}
    rooms = get_dict(shared, part)
    rooms = {room: rooms[room] for room in rooms if normalize_name(get_dict(rooms, room).get("account", name)) == name}
    return rooms | {room: get_dict(rooms, room) | get_dict(entry) for room, entry in get_dict(own, part).items()}


def assign_ids(accounts: list[ChannelAccount]) -> None:
    """Give each account its id. Several keep their names, since conversations and reminders refer to those."""
    scope = get_dict(accounts[0].config.document, "session").get("dmScope")
    is_alone = len(accounts) == 1 and scope != "per-account-channel-peer"
    # The first account's name is reserved, and `my-bot` would read the same variables as `my_bot`.
    taken = set(RESERVED_ACCOUNTS)
    for account in accounts:
        if is_alone or account.name == FIRST_ACCOUNT or (account.key == WECHAT and account is accounts[0]):
            continue
        stem = account.name.strip("_-") or "bot"
        names = (f"{stem[:58]}-{number}" if number > 1 else stem for number in count(1))
        name = next(each for each in names if each.replace("_", "-") not in taken)
        taken.add(name.replace("_", "-"))
        account.id = join_account(account.id, name)
