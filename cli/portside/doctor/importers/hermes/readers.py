"""For each channel that Portside has, the values of its inputs. An adapter's own checks narrow the gateway's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from portside import channels
from portside.doctor.importers.hermes.install import text
from portside.doctor.importers.hermes.platform import Platform, both, entries, is_on
from portside.errors import BadInput
from portside.files import read_text
from portside.plan import keys
from portside.plan.phones import international
from portside.plan.values import ANYONE, split_ids


@dataclass(frozen=True)
class Reader:
    key: str
    read: Callable[[Platform], dict[str, str]]
    # Any of these variables shows that the platform was set up.
    switches: tuple[str, ...]


def _pattern(platform: Platform) -> str:
    allowlist = channels.manifest(platform.channel_id).allowlist
    return allowlist.pattern if allowlist else ""


def _admitted(platform: Platform, in_config: str = "", *, other_lists: bool = False) -> list[str]:
    listed = platform.variable("allowed_users") or platform.written(in_config)
    return platform.admitted(entries(listed), _pattern(platform), other_lists=other_lists)


def _allowlist(platform: Platform, admitted: list[str]) -> str:
    """The first entry is the owner, so the person of the home chat leads, and what is no id comes last."""
    home, pattern = platform.variable("home_channel"), _pattern(platform)
    # Portside would split `1 2` into two people, whom Hermes never admitted.
    kept = [entry for entry in admitted if split_ids(entry) == [entry] and not platform.install.holds_secret(entry)]
    odd = set(admitted) - {ANYONE, *(entry for entry in kept if re.fullmatch(pattern, entry))}
    if odd:
        platform.warn(f"Its allowlist has entries that are not ids ({len(odd)}). They admit nobody here.")
    return ",".join(sorted(kept, key=lambda entry: (entry in odd, entry == ANYONE, entry != home)))


def _lost(platform: Platform, effects: dict[str, str]) -> None:
    for name, effect in effects.items():
        if platform.setting(name).lower() not in ("", "false", "0", "no", "none", "off", "disabled"):
            platform.warn(f"Its setting {name} is left out, so {effect}.")


def lost_everywhere(platform: Platform) -> None:
    commands = "everybody who is admitted may use every command"
    _lost(platform, {"allow_bots": "other bots lose access"})
    _lost(platform, dict.fromkeys(("allow_admin_from", "group_allow_admin_from"), commands))


def _telegram(platform: Platform) -> dict[str, str]:
    members = platform.setting("group_allowed_users", "group_allow_from")
    groups = entries(platform.setting("group_allowed_chats"))
    admitted = _admitted(platform, "allow_from", other_lists=bool(members or groups))
    gate = [ANYONE] if platform.block.get("allow_from") is None else entries(platform.written("allow_from"))
    confined = platform.setting("allowed_chats") or platform.setting("allowed_topics")
    is_open = ANYONE in (*groups, *entries(members)) and ANYONE in gate and not confined
    if (groups or members) and not is_open:
        platform.warn("Its lists for groups are left out, so those who were admitted only in a group lose access.")
    _lost(
        platform,
        {
            "allowed_chats": "those who are admitted are now answered in every group",
            "guest_mode": "a mention in a group no longer makes an exception",
            "webhook_url": "it polls Telegram instead",
        },
    )
    mention = platform.written("require_mention") or platform.variable("require_mention")
    return {
        "botToken": platform.setting("bot_token", "token"),
        "allowedIds": _allowlist(platform, both(admitted, gate)),
        "requireMention": str(int(is_on(mention or text(platform.install.config.get("require_mention"))))),
        "groupPolicy": "open" if is_open else "allowlist",
    }


def _slack(platform: Platform) -> dict[str, str]:
    first, *others = entries(platform.setting("bot_token", "token")) or [""]
    if others or (platform.install.path / "slack_tokens.json").exists():
        platform.warn("Only its first workspace comes along, so people in the others lose access.")
    return {
        "botToken": first,
        "appToken": platform.variable("app_token"),
        "allowedUsers": _allowlist(platform, _admitted(platform)),
        "allowedChannels": ",".join(
            entries(platform.written("allowed_channels") or platform.variable("allowed_channels"))
        ),
    }


def _discord(platform: Platform) -> dict[str, str]:
    written = entries(platform.setting("allowed_users", "allow_from"))
    listed = [re.sub(r"^(?:<@!?|user:)(\d+)>?$", r"\1", entry) for entry in written]
    # The adapter never looks at the gateway's list, nor at an allow-all where it has a list of its own.
    anyone = platform.open_to_all() and not listed and not platform.setting("allowed_roles")
    gate = [ANYONE] if anyone else [*listed, *platform.paired()]
    _lost(
        platform,
        {
            "allowed_roles": "those who were admitted by a role lose access",
            "allowed_channels": "those who are admitted are now answered in every channel",
        },
    )
    mention = platform.written("require_mention") or platform.variable("require_mention")
    return {
        "botToken": platform.setting("bot_token", "token"),
        "userId": _allowlist(platform, both(platform.admitted(listed, _pattern(platform)), gate)),
        "requireMention": str(int(is_on(mention or "true"))),
    }


def _wechat(platform: Platform) -> dict[str, str]:
    account = platform.setting("account_id")
    saved = platform.install.document(platform.install.path / "weixin/accounts" / f"{account.replace('/', '')}.json")
    admitted = _admitted(platform)
    listed = entries(platform.setting("allowed_users", "allow_from"))
    policy = (platform.setting("dm_policy") or "pairing").lower()
    if policy == "allowlist":
        in_variables = platform.variable("allowed_users") or platform.install.variable("GATEWAY_ALLOWED_USERS")
        # Here the adapter takes a star for somebody's id.
        named = [entry for entry in listed if entry != ANYONE]
        admitted = both(admitted, named) if in_variables else named
    elif policy != "pairing" and not (policy == "open" and platform.open_to_all()):
        admitted = []
    _lost(platform, {"group_policy": "it no longer answers in groups"})
    scanner = text(saved.get("user_id"))
    return {
        "botToken": platform.setting("token") or text(saved.get("token")),
        "accountId": account,
        "baseUrl": (platform.setting("base_url") or text(saved.get("base_url"))).rstrip("/"),
        # Portside admits whoever this names.
        "userId": scanner if {scanner, ANYONE} & set(admitted) else "",
        "allowedIds": _allowlist(platform, admitted),
    }


def _whatsapp(platform: Platform) -> dict[str, str]:
    admitted = platform.admitted(entries(platform.setting("allowed_users", "allow_from")), r"\+[0-9]+")
    numbers = (
        entry if entry == ANYONE else international("+" + entry.removesuffix("@s.whatsapp.net").lstrip("+"))
        for entry in admitted
    )
    return {"mode": platform.setting("mode"), "allowedIds": ",".join(dict.fromkeys(filter(None, numbers)))}


def _matrix(platform: Platform) -> dict[str, str]:
    encrypted = "it no longer reads encrypted rooms"
    _lost(
        platform,
        {
            "allowed_rooms": "those who are admitted are now answered in every room",
            "e2ee_mode": encrypted,
            "encryption": encrypted,
            "password": "it signs in by an access token alone",
        },
    )
    return {
        "homeserver": platform.setting("homeserver").rstrip("/"),
        "accessToken": platform.setting("access_token", "token"),
        "allowedUsers": _allowlist(platform, _admitted(platform, "allowed_users")),
    }


def _teams(platform: Platform) -> dict[str, str]:
    return {
        "appId": platform.setting("client_id"),
        "tenantId": platform.setting("tenant_id"),
        "clientSecret": platform.setting("client_secret"),
        "allowedUsers": _allowlist(platform, _admitted(platform)),
        "webhookPort": platform.setting("port"),
    }


def _service_account(platform: Platform) -> str:
    install = platform.install
    given = platform.setting("service_account_json") or install.variable("GOOGLE_APPLICATION_CREDENTIALS")
    if not given:
        return ""
    try:
        if not given.startswith("{"):
            file = install.path / install.host_path(given)
            if not file.is_file():
                raise BadInput("The key file that it names is not there.", "")
            given = read_text(file)
        key = keys.canonical(given)
    except BadInput as error:
        platform.warn(error.message)
        return ""
    private = json.loads(key)["private_key"]
    # Line by line, since each file spells the line breaks in its own way.
    install.secrets |= {key, *(line for line in private.splitlines() if len(line) > 32 and "-----" not in line)}
    return key


def _googlechat(platform: Platform) -> dict[str, str]:
    audience = platform.setting("http_events_audience") or platform.setting("http_events_url")
    if audience:
        platform.warn("Its events now go to http://127.0.0.1:3979/googlechat. Point its public URL there.")
    return {
        "serviceAccount": _service_account(platform),
        "audienceType": "project-number" if audience.isdecimal() else "",
        "audience": audience,
        "allowFrom": _allowlist(platform, _admitted(platform)),
        "projectId": platform.setting("project_id"),
        "subscriptionName": platform.setting("subscription_name") or platform.variable("subscription"),
    }


READERS = {
    "telegram": Reader("telegram", _telegram, ("TELEGRAM_BOT_TOKEN",)),
    "slack": Reader("slack", _slack, ("SLACK_BOT_TOKEN",)),
    "discord": Reader("discord", _discord, ("DISCORD_BOT_TOKEN",)),
    "wechat": Reader("weixin", _wechat, ("WEIXIN_TOKEN", "WEIXIN_ACCOUNT_ID")),
    "whatsapp": Reader("whatsapp", _whatsapp, ("WHATSAPP_ENABLED",)),
    "matrix": Reader("matrix", _matrix, ("MATRIX_ACCESS_TOKEN", "MATRIX_PASSWORD")),
    "teams": Reader("teams", _teams, ("TEAMS_CLIENT_ID",)),
    "googlechat": Reader(
        "google_chat",
        _googlechat,
        ("GOOGLE_CHAT_SERVICE_ACCOUNT_JSON", "GOOGLE_CHAT_SUBSCRIPTION_NAME", "GOOGLE_CHAT_HTTP_EVENTS_URL"),
    ),
}
