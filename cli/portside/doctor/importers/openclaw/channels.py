"""Each channel of the config, as values for Portside's inputs."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import mappings
from portside.doctor.importers.bare import as_text, planned_channel, unknown_channel
from portside.doctor.importers.base import Remark
from portside.doctor.importers.openclaw.access import Account
from portside.doctor.importers.openclaw.config import Config, as_json_text, is_reference, listed, section
from portside.doctor.importers.openclaw.stored import Stored
from portside.errors import BadInput
from portside.plan import keys
from portside.plan.phones import international
from portside.plan.types import PlannedChannel
from portside.plan.values import ANYONE, clean_url

Values = dict[str, Any]
_NOT_CHANNELS = ("defaults", "modelByChannel")
WECHAT = "openclaw-weixin"
# Any of these makes an account, and as a variable of the install's own, a channel that the config need not name.
_LOGIN_KEYS = ("botToken", "tokenFile", "token", "accessToken", "password", "serviceAccount", "serviceAccountFile")
_VARIABLES = {
    "telegram": "TELEGRAM_BOT_TOKEN",
    "slack": "SLACK_BOT_TOKEN",
    "discord": "DISCORD_BOT_TOKEN",
    "matrix": "MATRIX_ACCESS_TOKEN",
    "msteams": "MSTEAMS_APP_PASSWORD",
}


@dataclass
class Channels:
    planned: list[PlannedChannel] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    # By OpenClaw's name for the channel.
    accounts: dict[str, Account] = field(default_factory=dict)


def read_channels(config: Config, stored: Stored, hidden: set[str]) -> Channels:
    found, ours = Channels(), {mapping.key: channel_id for channel_id, mapping in mappings().items()}
    for key, block in _blocks(config, stored).items():
        plugin = section(config.document, "plugins", "entries", key)
        off = block.get("enabled") is False or plugin.get("enabled") is False
        off = off or key in listed(section(config.document, "plugins").get("deny"))
        if key not in ours:
            found.planned += _unknown(config, key, block, hidden, disabled=off)
            continue
        account = _account(config, stored, ours[key], key, block)
        try:
            # A token may have been pasted into a list of senders.
            values = {
                name: [each for each in value if as_text(each) not in hidden] if isinstance(value, list) else value
                for name, value in _READERS[key](account).items()
            }
            channel, secrets = planned_channel(ours[key], values, disabled=off or account.block.get("enabled") is False)
        except BadInput as failure:
            config.say(Remark("failed", failure.text, ours[key]))
            continue
        found.planned.append(channel)
        found.secrets += secrets
        found.accounts[key] = account
    found.planned.sort(key=lambda channel: channel.id)
    return found


def _blocks(config: Config, stored: Stored) -> dict[str, dict[str, Any]]:
    document = config.document
    implied: dict[str, Any] = {key: {} for key, name in _VARIABLES.items() if name in config.own_variables}
    # The first releases had channels at the top.
    implied |= {mapping.key: document[mapping.key] for mapping in mappings().values() if mapping.key in document}
    blocks = {key: section(block) for key, block in (implied | section(document, "channels")).items()}
    if logins := listed(stored.file(config.state / WECHAT / "accounts.json")):
        block = blocks.setdefault(WECHAT, {})
        accounts = {name: section(block, "accounts", name) for name in map(as_text, reversed(logins))}
        blocks[WECHAT] = block | {"accounts": accounts}
    if "whatsapp" not in blocks and any(config.state.glob("credentials/whatsapp/*/creds.json")):
        config.say(Remark("skipped", "It has pairing keys, but the config no longer names it.", "whatsapp"))
    return {key: block for key, block in blocks.items() if key not in _NOT_CHANNELS}


def _account(config: Config, stored: Stored, channel_id: str, key: str, block: dict[str, Any]) -> Account:
    accounts = {name.lower(): section(each) for name, each in section(block, "accounts").items()}
    if not accounts or any(block.get(name) for name in _LOGIN_KEYS) or _VARIABLES.get(key) in config.own_variables:
        accounts.setdefault("default", {})
    wanted = as_text(block.get("defaultAccount")).lower()
    name, *others = sorted(
        accounts, key=lambda each: (accounts[each].get("enabled") is False, each != wanted, each != "default")
    )
    for other in others:
        text = f"The account {other} is left out: a sandbox has one bot on each channel, and here that is {name}."
        config.say(Remark("skipped", text, channel_id))
    shared = {each: value for each, value in block.items() if each not in ("accounts", "defaultAccount")}
    if any(accounts[name].get(each) for each in _LOGIN_KEYS):
        shared = {each: value for each, value in shared.items() if each not in _LOGIN_KEYS}
    return Account(config, stored, channel_id, key, re.sub(r"[^\w-]+", "-", name), shared | accounts[name])


def _unknown(
    config: Config, key: str, block: dict[str, Any], hidden: set[str], *, disabled: bool
) -> list[PlannedChannel]:
    name = re.sub(r"[^a-z0-9_.-]+", "-", key.lower()).strip("-_.")[:64]
    if not name or name in mappings():
        config.say(Remark("skipped", f"The channel {key!r} comes from a plugin that Portside lacks."))
        return []
    # An address may itself be the credential, as a webhook's is.
    plain = {
        each: value
        for each, value in block.items()
        if each != "enabled" and len(each) <= 128 and not any(part in as_text(value) for part in ("://", *hidden))
    }
    config.say(
        Remark("warning", "Portside lacks this channel. It is kept without its secrets, and does not run.", name)
    )
    return [unknown_channel(name, plain, disabled=disabled)]


def _mention(rule: dict[str, Any]) -> str:
    return "0" if rule.get("requireMention") is False else "1"


def _telegram(account: Account) -> Values:
    allowed, groups, policy = account.admitted(), account.groups("groups"), account.group_policy
    narrowed = bool(section(account.block, "groups")) and ANYONE not in groups
    if policy == "open" and (narrowed or any(rule.get("allowFrom") for rule in groups.values())):
        # Left open, it would answer everybody in any group that the bot is added to.
        policy = "allowlist"
    if policy == "allowlist" and not groups:
        policy = "disabled"
    if policy == "allowlist":
        account.compare_groups("groups", allowed)
    if account.block.get("webhookUrl"):
        account.warn("It had a webhook. In a sandbox it polls instead.")
    return {
        "botToken": account.secret("botToken", "TELEGRAM_BOT_TOKEN", "tokenFile"),
        "allowedIds": allowed,
        "requireMention": _mention(groups.get(ANYONE, {})),
        "groupPolicy": policy if policy in ("open", "allowlist") else "disabled",
    }


def _places(account: Account, key: str, noun: str, pattern: str, allowed: list[str]) -> list[str]:
    """Slack's channels or Discord's servers. None means any."""
    rules = {} if account.group_policy == "disabled" else account.groups(key)
    rules = {name.removeprefix("channel:"): rule for name, rule in rules.items()}
    anywhere = ANYONE in rules or (account.group_policy == "open" and not rules)
    ids = [] if anywhere else [name for name in rules if re.fullmatch(pattern, name)]
    for name, rule in (rules or ({ANYONE: {}} if anywhere else {})).items():
        if not anywhere and not re.fullmatch(pattern, name):
            account.warn(f"The {noun} {name} is named, where Portside needs its id, and is left out.")
            continue
        if rule.get("roles"):
            account.warn(f"Portside admits nobody by role, as the {noun} {name} did.")
        before = account.senders(rule.get("users")) or ([] if rule.get("roles") else [ANYONE])
        account.compare(f"{noun}s" if name == ANYONE else f"the {noun} {name}", before, allowed)
    if allowed and not ids and not anywhere:
        account.warn(f"With no {noun} listed, the allowlist is now answered in any {noun} that the bot is in.")
    return ids


def _slack(account: Account) -> Values:
    allowed = account.admitted()
    if account.block.get("mode", "socket") != "socket":
        account.warn("Portside uses Socket Mode. Turn that on for the app, and give its app token.")
    if any(_mention(rule) == "0" for rule in (account.block, *account.groups("channels").values())):
        account.warn("In channels it now answers only when it is mentioned.")
    return {
        "botToken": account.secret("botToken", "SLACK_BOT_TOKEN"),
        "appToken": account.secret("appToken", "SLACK_APP_TOKEN"),
        "allowedUsers": allowed,
        "allowedChannels": _places(account, "channels", "channel", r"[CG][A-Z0-9]+", allowed),
    }


def _discord(account: Account) -> Values:
    allowed, mentions = account.admitted(), set(map(_mention, account.groups("guilds").values()))
    if len(mentions) > 1:
        account.warn("Its servers differed on needing a mention. Now all need one.")
    return {
        "botToken": account.secret("token", "DISCORD_BOT_TOKEN").removeprefix("Bot "),
        "userId": allowed,
        "serverId": _places(account, "guilds", "server", r"[0-9]+", allowed),
        "requireMention": max(mentions, default="1"),
    }


def whatsapp_keys(account: Account) -> Path:
    if named := as_text(account.block.get("authDir")):
        return account.config.path(named)
    credentials = account.config.state / "credentials"
    own = credentials / "whatsapp" / account.name
    # The first releases kept them among the other credentials.
    return credentials if not own.is_dir() and (credentials / "creds.json").is_file() else own


def _whatsapp(account: Account) -> Values:
    allowed = account.admitted()
    linked = section(account.stored.file(whatsapp_keys(account) / "creds.json"), "me").get("id")
    if not (number := international(as_text(linked))):
        account.warn("It has no pairing keys, so its code will have to be scanned.")
    own_phone = account.block.get("selfChatMode", number in allowed or not account.configured) is True
    account.compare_groups("groups", [] if own_phone else allowed)
    return {"mode": "self-chat" if own_phone else "bot", "allowedIds": allowed}


def _wechat(account: Account) -> Values:
    login = section(account.stored.file(account.config.state / WECHAT / "accounts" / f"{account.name}.json"))
    owner = as_text(login.get("userId"))
    allowed = account.senders(account.stored.approved(WECHAT, account.name)) or [owner or ANYONE]
    if allowed == [ANYONE]:
        account.warn("It named nobody, so it answered everybody, and still does.")
    return {
        "botToken": login.get("token"),
        "accountId": account.name,
        "baseUrl": as_text(login.get("baseUrl")).rstrip("/"),
        "userId": owner if owner in allowed else "",
        "allowedIds": [each for each in allowed if each != owner],
    }


def _matrix(account: Account) -> Values:
    allowed, server = account.admitted(), account.setting("homeserver", "MATRIX_HOMESERVER").rstrip("/")
    account.compare_groups("groups" if "groups" in account.block else "rooms", allowed)
    if account.block.get("encryption"):
        account.warn("Portside runs Matrix without encryption, so it is silent in encrypted rooms.")
    # A login by password leaves its token behind.
    name = "credentials.json" if account.name == "default" else f"credentials-{account.name}.json"
    older = section(account.stored.file(account.config.state / "credentials" / "matrix" / name))
    user = account.setting("userId", "MATRIX_USER_ID")
    logins = [
        as_text(login.get("accessToken"))
        for login in (*account.stored.matrix_logins, older)
        if user and (as_text(login.get("homeserver")).rstrip("/"), login.get("userId")) == (server, user)
    ]
    return {
        "homeserver": server and clean_url("Its homeserver", server, "https://matrix.org"),
        "accessToken": account.secret("accessToken", "MATRIX_ACCESS_TOKEN") or next(iter(logins), ""),
        "allowedUsers": allowed,
    }


def _teams(account: Account) -> Values:
    allowed, webhook = account.admitted(), section(account.block, "webhook")
    account.compare_groups("teams", allowed)
    if webhook.get("path", "/api/messages") != "/api/messages":
        account.warn("Its path is now /api/messages. Change the bot's endpoint to match.")
    return {
        "appId": account.setting("appId", "MSTEAMS_APP_ID"),
        "tenantId": account.setting("tenantId", "MSTEAMS_TENANT_ID"),
        "clientSecret": account.secret("appPassword", "MSTEAMS_APP_PASSWORD"),
        "allowedUsers": allowed,
        "webhookPort": webhook.get("port"),
        "requireMention": _mention(account.block),
    }


def _googlechat(account: Account) -> Values:
    block, allowed = account.block, account.admitted()
    account.compare_groups("groups", allowed)
    if not block.get("dangerouslyAllowNameMatching") and (emails := [each for each in allowed if "@" in each]):
        account.warn(f"OpenClaw ignored these addresses, and Portside admits them: {', '.join(emails)}.")
    account.warn("Its events now arrive on a port of their own, at /googlechat. Point its public URL there.")
    block.setdefault("serviceAccountFile", account.config.variable("GOOGLE_CHAT_SERVICE_ACCOUNT_FILE"))
    inline = block.get("serviceAccountRef") or block.get("serviceAccount")
    block["serviceAccount"] = inline if is_reference(inline) else as_json_text(inline)
    key = account.secret("serviceAccount", "GOOGLE_CHAT_SERVICE_ACCOUNT", "" if inline else "serviceAccountFile")
    with suppress(BadInput):
        key = keys.canonical(key)
    settings = {name: block.get(name) for name in ("audienceType", "audience", "appPrincipal")}
    return {"serviceAccount": key, "allowFrom": allowed, **settings}


_READERS: dict[str, Callable[[Account], Values]] = {
    "telegram": _telegram,
    "slack": _slack,
    "discord": _discord,
    WECHAT: _wechat,
    "whatsapp": _whatsapp,
    "matrix": _matrix,
    "msteams": _teams,
    "googlechat": _googlechat,
}
