"""Converts each channel in OpenClaw's config to values for Portside's inputs."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import get_mappings
from portside.errors import UsageError
from portside.legacy.importers.openclaw.access import ChannelAccount
from portside.legacy.importers.openclaw.config import OpenClawConfig, is_secret_ref, to_json_text
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.unsandboxed import build_channel, build_unknown_channel, to_text
from portside.legacy.importers.values import omit, to_list
from portside.parsing import service_account
from portside.parsing.json_fields import get_dict
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE, clean_url
from portside.plan.types import PlannedChannel

InputValues = dict[str, Any]
_NOT_CHANNELS = ("defaults", "modelByChannel")
WECHAT = "openclaw-weixin"
# A block with any of these keys defines an account.
_LOGIN_KEYS = ("botToken", "tokenFile", "token", "accessToken", "password", "serviceAccount", "serviceAccountFile")
# Each of these, as one of the install's own variables, enables a channel that the config need not name.
_VARIABLES = {
    "telegram": "TELEGRAM_BOT_TOKEN",
    "slack": "SLACK_BOT_TOKEN",
    "discord": "DISCORD_BOT_TOKEN",
    "matrix": "MATRIX_ACCESS_TOKEN",
    "msteams": "MSTEAMS_APP_PASSWORD",
}


@dataclass
class ImportedChannels:
    planned: list[PlannedChannel] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    # By OpenClaw's name for the channel.
    accounts: dict[str, ChannelAccount] = field(default_factory=dict)


def read_channels(config: OpenClawConfig, state_db: OpenClawState, known_secrets: set[str]) -> ImportedChannels:
    found, ours = ImportedChannels(), {mapping.key: channel_id for channel_id, mapping in get_mappings().items()}
    for key, block in _find_blocks(config, state_db).items():
        plugin = get_dict(config.document, "plugins", "entries", key)
        off = block.get("enabled") is False or plugin.get("enabled") is False
        off = off or key in to_list(get_dict(config.document, "plugins").get("deny"))
        if key not in ours:
            found.planned += _read_unknown(config, key, block, known_secrets, disabled=off)
            continue
        account = _select_account(config, state_db, ours[key], key, block)
        try:
            # A token may have been pasted into a list of senders.
            values = _READERS[key](account)
            for name, value in values.items():
                if isinstance(value, list):
                    values[name] = [entry for entry in value if to_text(entry) not in known_secrets]
            channel, secrets = build_channel(ours[key], values, disabled=off or account.block.get("enabled") is False)
        except UsageError as failure:
            config.fail(failure.text, ours[key])
            continue
        found.planned.append(channel)
        found.secrets += secrets
        found.accounts[key] = account
    found.planned.sort(key=lambda channel: channel.id)
    return found


def _find_blocks(config: OpenClawConfig, state_db: OpenClawState) -> dict[str, dict[str, Any]]:
    document = config.document
    implied: dict[str, Any] = {key: {} for key, name in _VARIABLES.items() if name in config.own_variables}
    # Early OpenClaw releases kept channels at the top level.
    implied |= {mapping.key: document[mapping.key] for mapping in get_mappings().values() if mapping.key in document}
    blocks = {key: get_dict(block) for key, block in (implied | get_dict(document, "channels")).items()}
    if logins := to_list(state_db.read_file(config.state_dir / WECHAT / "accounts.json")):
        block = blocks.setdefault(WECHAT, {})
        accounts = {name: get_dict(block, "accounts", name) for name in map(to_text, reversed(logins))}
        blocks[WECHAT] = block | {"accounts": accounts}
    if "whatsapp" not in blocks and any(config.state_dir.glob("credentials/whatsapp/*/creds.json")):
        config.skip("The install has pairing keys, but the config no longer names the channel.", "whatsapp")
    return {key: block for key, block in blocks.items() if key not in _NOT_CHANNELS}


def _select_account(
    config: OpenClawConfig, state_db: OpenClawState, channel_id: str, key: str, block: dict[str, Any]
) -> ChannelAccount:
    accounts = {name.lower(): get_dict(account) for name, account in get_dict(block, "accounts").items()}
    if not accounts or any(block.get(name) for name in _LOGIN_KEYS) or _VARIABLES.get(key) in config.own_variables:
        accounts.setdefault("default", {})
    wanted = to_text(block.get("defaultAccount")).lower()
    disabled = {name for name, account in accounts.items() if account.get("enabled") is False}
    name, *others = sorted(accounts, key=lambda name: (name in disabled, name != wanted, name != "default"))
    for other in others:
        config.skip(f"The account {other} is left out: a sandbox has one bot per channel, and uses {name}.", channel_id)
    shared = omit(block, "accounts", "defaultAccount")
    if any(map(accounts[name].get, _LOGIN_KEYS)):
        shared = omit(shared, *_LOGIN_KEYS)
    return ChannelAccount(config, state_db, channel_id, key, re.sub(r"[^\w-]+", "-", name), shared | accounts[name])


def _read_unknown(
    config: OpenClawConfig, key: str, block: dict[str, Any], known_secrets: set[str], *, disabled: bool
) -> list[PlannedChannel]:
    name = re.sub(r"[^a-z0-9_.-]+", "-", key.lower()).strip("-_.")[:64]
    if not name or name in get_mappings():
        config.skip(f"The channel {key!r} comes from a plugin that Portside lacks.")
        return []
    # A URL may itself be a credential, as a webhook's is.
    unsafe = [setting for setting in block if any(part in to_text(block[setting]) for part in ("://", *known_secrets))]
    plain = {setting: value for setting, value in omit(block, "enabled", *unsafe).items() if len(setting) <= 128}
    config.warn("Portside lacks this channel. It is kept without its secrets, and does not run.", name)
    return [build_unknown_channel(name, plain, disabled=disabled)]


def _read_mention(rule: dict[str, Any]) -> str:
    return "0" if rule.get("requireMention") is False else "1"


def _read_telegram(account: ChannelAccount) -> InputValues:
    allowed, groups, policy = account.list_admitted(), account.get_groups("groups"), account.group_policy
    narrowed = bool(get_dict(account.block, "groups")) and ANYONE not in groups
    if policy == "open" and (narrowed or any(rule.get("allowFrom") for rule in groups.values())):
        # With an open policy, the agent would answer everybody in any group that the bot is added to.
        policy = "allowlist"
    if policy == "allowlist" and not groups:
        policy = "disabled"
    if policy == "allowlist":
        account.warn_group_changes("groups", allowed)
    if account.block.get("webhookUrl"):
        account.warn("The bot used a webhook. In a sandbox it polls instead.")
    return {
        "botToken": account.get_secret("botToken", "TELEGRAM_BOT_TOKEN", "tokenFile"),
        "allowedIds": allowed,
        "requireMention": _read_mention(groups.get(ANYONE, {})),
        "groupPolicy": policy if policy in ("open", "allowlist") else "disabled",
    }


def _read_group_ids(account: ChannelAccount, key: str, noun: str, pattern: str, allowed: list[str]) -> list[str]:
    """Return the ids of the allowed Slack channels or Discord servers. An empty list allows any."""
    rules = {} if account.group_policy == "disabled" else account.get_groups(key)
    rules = {name.removeprefix("channel:"): rule for name, rule in rules.items()}
    anywhere = ANYONE in rules or (account.group_policy == "open" and not rules)
    ids = [] if anywhere else [name for name in rules if re.fullmatch(pattern, name)]
    for name, rule in (rules or ({ANYONE: {}} if anywhere else {})).items():
        if not anywhere and not re.fullmatch(pattern, name):
            account.warn(f"The {noun} {name} is named, where Portside needs its id, and is left out.")
            continue
        if rule.get("roles"):
            account.warn(f"Portside admits nobody by role, as the {noun} {name} did.")
        before = account.parse_senders(rule.get("users")) or ([] if rule.get("roles") else [ANYONE])
        account.warn_changes(f"{noun}s" if name == ANYONE else f"the {noun} {name}", before, allowed)
    if allowed and not ids and not anywhere:
        account.warn(f"With no {noun} listed, the allowlist is now answered in any {noun} that the bot is in.")
    return ids


def _read_slack(account: ChannelAccount) -> InputValues:
    allowed = account.list_admitted()
    if account.block.get("mode", "socket") != "socket":
        account.warn("Portside uses Socket Mode. Turn that on for the app, and give its app token.")
    if any(_read_mention(rule) == "0" for rule in (account.block, *account.get_groups("channels").values())):
        account.warn("In channels, the agent now answers only when it is mentioned.")
    return {
        "botToken": account.get_secret("botToken", "SLACK_BOT_TOKEN"),
        "appToken": account.get_secret("appToken", "SLACK_APP_TOKEN"),
        "allowedUsers": allowed,
        "allowedChannels": _read_group_ids(account, "channels", "channel", r"[CG][A-Z0-9]+", allowed),
    }


def _read_discord(account: ChannelAccount) -> InputValues:
    allowed, mentions = account.list_admitted(), set(map(_read_mention, account.get_groups("guilds").values()))
    if len(mentions) > 1:
        account.warn("Only some servers required a mention. Now all do.")
    return {
        "botToken": account.get_secret("token", "DISCORD_BOT_TOKEN").removeprefix("Bot "),
        "userId": allowed,
        "serverId": _read_group_ids(account, "guilds", "server", r"[0-9]+", allowed),
        "requireMention": max(mentions, default="1"),
    }


def find_whatsapp_keys(account: ChannelAccount) -> Path:
    if named := to_text(account.block.get("authDir")):
        return account.config.resolve_path(named)
    credentials = account.config.state_dir / "credentials"
    own = credentials / "whatsapp" / account.name
    # Early OpenClaw releases kept the keys among the other credentials.
    return credentials if not own.is_dir() and (credentials / "creds.json").is_file() else own


def _read_whatsapp(account: ChannelAccount) -> InputValues:
    allowed = account.list_admitted()
    linked = get_dict(account.state_db.read_file(find_whatsapp_keys(account) / "creds.json"), "me").get("id")
    if not (number := to_e164(to_text(linked))):
        account.warn("The install has no pairing keys, so a QR code will have to be scanned.")
    own_phone = account.block.get("selfChatMode", number in allowed or not account.allow_from) is True
    account.warn_group_changes("groups", [] if own_phone else allowed)
    return {"mode": "self-chat" if own_phone else "bot", "allowedIds": allowed}


def _read_wechat(account: ChannelAccount) -> InputValues:
    login = get_dict(account.state_db.read_file(account.config.state_dir / WECHAT / f"accounts/{account.name}.json"))
    owner = to_text(login.get("userId"))
    allowed = account.parse_senders(account.state_db.list_approved(WECHAT, account.name)) or [owner or ANYONE]
    if allowed == [ANYONE]:
        account.warn("The channel has no allowlist, so the agent answered everybody, and still does.")
    return {
        "botToken": login.get("token"),
        "accountId": account.name,
        "baseUrl": to_text(login.get("baseUrl")).rstrip("/"),
        "userId": owner if owner in allowed else "",
        "allowedIds": [sender for sender in allowed if sender != owner],
    }


def _read_matrix(account: ChannelAccount) -> InputValues:
    allowed, server = account.list_admitted(), account.get_setting("homeserver", "MATRIX_HOMESERVER").rstrip("/")
    account.warn_group_changes("groups" if "groups" in account.block else "rooms", allowed)
    if account.block.get("encryption"):
        account.warn("Portside runs Matrix without encryption, so it is silent in encrypted rooms.")
    # After a login by password, OpenClaw saves the access token.
    name = "credentials.json" if account.name == "default" else f"credentials-{account.name}.json"
    older = get_dict(account.state_db.read_file(account.config.state_dir / "credentials" / "matrix" / name))
    user = account.get_setting("userId", "MATRIX_USER_ID")
    logins = [
        to_text(login.get("accessToken"))
        for login in (*account.state_db.matrix_logins, older)
        if user and (to_text(login.get("homeserver")).rstrip("/"), login.get("userId")) == (server, user)
    ]
    return {
        "homeserver": server and clean_url("The homeserver", server, "https://matrix.org"),
        "accessToken": account.get_secret("accessToken", "MATRIX_ACCESS_TOKEN") or next(iter(logins), ""),
        "allowedUsers": allowed,
    }


def _read_teams(account: ChannelAccount) -> InputValues:
    allowed, webhook = account.list_admitted(), get_dict(account.block, "webhook")
    account.warn_group_changes("teams", allowed)
    if webhook.get("path", "/api/messages") != "/api/messages":
        account.warn("The webhook's path is now /api/messages. Change the bot's endpoint to match.")
    return {
        "appId": account.get_setting("appId", "MSTEAMS_APP_ID"),
        "tenantId": account.get_setting("tenantId", "MSTEAMS_TENANT_ID"),
        "clientSecret": account.get_secret("appPassword", "MSTEAMS_APP_PASSWORD"),
        "allowedUsers": allowed,
        "webhookPort": webhook.get("port"),
        "requireMention": _read_mention(account.block),
    }


def _read_googlechat(account: ChannelAccount) -> InputValues:
    block, allowed = account.block, account.list_admitted()
    account.warn_group_changes("groups", allowed)
    if not block.get("dangerouslyAllowNameMatching") and (emails := [sender for sender in allowed if "@" in sender]):
        account.warn(f"OpenClaw ignored these addresses, and Portside admits them: {', '.join(emails)}.")
    account.warn("Events now arrive on a port of their own, at /googlechat. Point the app's public URL there.")
    block.setdefault("serviceAccountFile", account.config.get_variable("GOOGLE_CHAT_SERVICE_ACCOUNT_FILE"))
    inline = block.get("serviceAccountRef") or block.get("serviceAccount")
    block["serviceAccount"] = inline if is_secret_ref(inline) else to_json_text(inline)
    key = account.get_secret("serviceAccount", "GOOGLE_CHAT_SERVICE_ACCOUNT", "" if inline else "serviceAccountFile")
    with suppress(UsageError):
        key = service_account.canonicalize(key)
    settings = {name: block.get(name) for name in ("audienceType", "audience", "appPrincipal")}
    return {"serviceAccount": key, "allowFrom": allowed, **settings}


_READERS: dict[str, Callable[[ChannelAccount], InputValues]] = {
    "telegram": _read_telegram,
    "slack": _read_slack,
    "discord": _read_discord,
    WECHAT: _read_wechat,
    "whatsapp": _read_whatsapp,
    "matrix": _read_matrix,
    "msteams": _read_teams,
    "googlechat": _read_googlechat,
}
