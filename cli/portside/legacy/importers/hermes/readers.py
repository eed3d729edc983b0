"""For each channel that Portside has, the values of its inputs. An adapter's own checks narrow the gateway's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from portside import channels
from portside.errors import UsageError
from portside.files import read_text
from portside.legacy.importers.hermes.install import to_env_text
from portside.legacy.importers.hermes.platform import HermesPlatform, intersect, is_truthy, split_list
from portside.parsing import service_account
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE, split_ids


@dataclass(frozen=True)
class PlatformReader:
    key: str
    read: Callable[[HermesPlatform], dict[str, str]]
    # Any of these variables shows that the platform was set up.
    enabling_variables: tuple[str, ...]


def _get_id_pattern(platform: HermesPlatform) -> str:
    allowlist = channels.get_manifest(platform.channel_id).allowlist
    return allowlist.pattern if allowlist else ""


def _list_admitted(platform: HermesPlatform, config_key: str = "", *, other_lists: bool = False) -> list[str]:
    listed = platform.get_variable("allowed_users") or platform.get_config(config_key)
    return platform.list_admitted(split_list(listed), _get_id_pattern(platform), other_lists=other_lists)


def _format_allowlist(platform: HermesPlatform, admitted: list[str]) -> str:
    """The first entry is the owner, so the person of the home chat leads, and what is no id comes last."""
    home, pattern = platform.get_variable("home_channel"), _get_id_pattern(platform)
    # Portside would split `1 2` into two people, whom Hermes never admitted.
    kept = [entry for entry in admitted if split_ids(entry) == [entry] and not platform.install.contains_secret(entry)]
    odd = set(admitted) - {ANYONE, *(entry for entry in kept if re.fullmatch(pattern, entry))}
    if odd:
        platform.warn(f"Its allowlist has entries that are not ids ({len(odd)}). They admit nobody here.")
    return ",".join(sorted(kept, key=lambda entry: (entry in odd, entry == ANYONE, entry != home)))


def _warn_dropped(platform: HermesPlatform, effects: dict[str, str]) -> None:
    for name, effect in effects.items():
        if platform.get_setting(name).lower() not in ("", "false", "0", "no", "none", "off", "disabled"):
            platform.warn(f"Its setting {name} is left out, so {effect}.")


def warn_dropped_common(platform: HermesPlatform) -> None:
    commands = "everybody who is admitted may use every command"
    _warn_dropped(platform, {"allow_bots": "other bots lose access"})
    _warn_dropped(platform, dict.fromkeys(("allow_admin_from", "group_allow_admin_from"), commands))


def _read_telegram(platform: HermesPlatform) -> dict[str, str]:
    members = platform.get_setting("group_allowed_users", "group_allow_from")
    groups = split_list(platform.get_setting("group_allowed_chats"))
    admitted = _list_admitted(platform, "allow_from", other_lists=bool(members or groups))
    gate = [ANYONE] if platform.block.get("allow_from") is None else split_list(platform.get_config("allow_from"))
    confined = platform.get_setting("allowed_chats") or platform.get_setting("allowed_topics")
    is_open = ANYONE in (*groups, *split_list(members)) and ANYONE in gate and not confined
    if (groups or members) and not is_open:
        platform.warn("Its lists for groups are left out, so those who were admitted only in a group lose access.")
    _warn_dropped(
        platform,
        {
            "allowed_chats": "those who are admitted are now answered in every group",
            "guest_mode": "a mention in a group no longer makes an exception",
            "webhook_url": "it polls Telegram instead",
        },
    )
    mention = platform.get_config("require_mention") or platform.get_variable("require_mention")
    return {
        "botToken": platform.get_setting("bot_token", "token"),
        "allowedIds": _format_allowlist(platform, intersect(admitted, gate)),
        "requireMention": str(int(is_truthy(mention or to_env_text(platform.install.config.get("require_mention"))))),
        "groupPolicy": "open" if is_open else "allowlist",
    }


def _read_slack(platform: HermesPlatform) -> dict[str, str]:
    first, *others = split_list(platform.get_setting("bot_token", "token")) or [""]
    if others or (platform.install.path / "slack_tokens.json").exists():
        platform.warn("Only its first workspace comes along, so people in the others lose access.")
    return {
        "botToken": first,
        "appToken": platform.get_variable("app_token"),
        "allowedUsers": _format_allowlist(platform, _list_admitted(platform)),
        "allowedChannels": ",".join(
            split_list(platform.get_config("allowed_channels") or platform.get_variable("allowed_channels"))
        ),
    }


def _read_discord(platform: HermesPlatform) -> dict[str, str]:
    written = split_list(platform.get_setting("allowed_users", "allow_from"))
    listed = [re.sub(r"^(?:<@!?|user:)(\d+)>?$", r"\1", entry) for entry in written]
    # The adapter never looks at the gateway's list, nor at an allow-all where it has a list of its own.
    anyone = platform.is_open_to_all() and not listed and not platform.get_setting("allowed_roles")
    gate = [ANYONE] if anyone else [*listed, *platform.read_approved()]
    _warn_dropped(
        platform,
        {
            "allowed_roles": "those who were admitted by a role lose access",
            "allowed_channels": "those who are admitted are now answered in every channel",
        },
    )
    mention = platform.get_config("require_mention") or platform.get_variable("require_mention")
    return {
        "botToken": platform.get_setting("bot_token", "token"),
        "userId": _format_allowlist(
            platform, intersect(platform.list_admitted(listed, _get_id_pattern(platform)), gate)
        ),
        "requireMention": str(int(is_truthy(mention or "true"))),
    }


def _read_wechat(platform: HermesPlatform) -> dict[str, str]:
    account = platform.get_setting("account_id")
    saved = platform.install.read_document(
        platform.install.path / "weixin/accounts" / f"{account.replace('/', '')}.json"
    )
    admitted = _list_admitted(platform)
    listed = split_list(platform.get_setting("allowed_users", "allow_from"))
    policy = (platform.get_setting("dm_policy") or "pairing").lower()
    if policy == "allowlist":
        in_variables = platform.get_variable("allowed_users") or platform.install.get_variable("GATEWAY_ALLOWED_USERS")
        # Here the adapter takes a star for somebody's id.
        named = [entry for entry in listed if entry != ANYONE]
        admitted = intersect(admitted, named) if in_variables else named
    elif policy != "pairing" and not (policy == "open" and platform.is_open_to_all()):
        admitted = []
    _warn_dropped(platform, {"group_policy": "it no longer answers in groups"})
    scanner = to_env_text(saved.get("user_id"))
    return {
        "botToken": platform.get_setting("token") or to_env_text(saved.get("token")),
        "accountId": account,
        "baseUrl": (platform.get_setting("base_url") or to_env_text(saved.get("base_url"))).rstrip("/"),
        # Portside admits whoever this names.
        "userId": scanner if {scanner, ANYONE} & set(admitted) else "",
        "allowedIds": _format_allowlist(platform, admitted),
    }


def _read_whatsapp(platform: HermesPlatform) -> dict[str, str]:
    admitted = platform.list_admitted(split_list(platform.get_setting("allowed_users", "allow_from")), r"\+[0-9]+")
    numbers = (
        entry if entry == ANYONE else to_e164("+" + entry.removesuffix("@s.whatsapp.net").lstrip("+"))
        for entry in admitted
    )
    return {"mode": platform.get_setting("mode"), "allowedIds": ",".join(dict.fromkeys(filter(None, numbers)))}


def _read_matrix(platform: HermesPlatform) -> dict[str, str]:
    encrypted = "it no longer reads encrypted rooms"
    _warn_dropped(
        platform,
        {
            "allowed_rooms": "those who are admitted are now answered in every room",
            "e2ee_mode": encrypted,
            "encryption": encrypted,
            "password": "it signs in by an access token alone",
        },
    )
    return {
        "homeserver": platform.get_setting("homeserver").rstrip("/"),
        "accessToken": platform.get_setting("access_token", "token"),
        "allowedUsers": _format_allowlist(platform, _list_admitted(platform, "allowed_users")),
    }


def _read_teams(platform: HermesPlatform) -> dict[str, str]:
    return {
        "appId": platform.get_setting("client_id"),
        "tenantId": platform.get_setting("tenant_id"),
        "clientSecret": platform.get_setting("client_secret"),
        "allowedUsers": _format_allowlist(platform, _list_admitted(platform)),
        "webhookPort": platform.get_setting("port"),
    }


def _read_service_account(platform: HermesPlatform) -> str:
    install = platform.install
    given = platform.get_setting("service_account_json") or install.get_variable("GOOGLE_APPLICATION_CREDENTIALS")
    if not given:
        return ""
    try:
        if not given.startswith("{"):
            file = install.path / install.expand_path(given)
            if not file.is_file():
                raise UsageError("The key file that it names is not there.", "")
            given = read_text(file)
        key = service_account.canonicalize(given)
    except UsageError as error:
        platform.warn(error.message)
        return ""
    private = json.loads(key)["private_key"]
    # Line by line, since each file spells the line breaks in its own way.
    install.secrets |= {key, *(line for line in private.splitlines() if len(line) > 32 and "-----" not in line)}
    return key


def _read_googlechat(platform: HermesPlatform) -> dict[str, str]:
    audience = platform.get_setting("http_events_audience") or platform.get_setting("http_events_url")
    if audience:
        platform.warn("Its events now go to http://127.0.0.1:3979/googlechat. Point its public URL there.")
    return {
        "serviceAccount": _read_service_account(platform),
        "audienceType": "project-number" if audience.isdecimal() else "",
        "audience": audience,
        "allowFrom": _format_allowlist(platform, _list_admitted(platform)),
        "projectId": platform.get_setting("project_id"),
        "subscriptionName": platform.get_setting("subscription_name") or platform.get_variable("subscription"),
    }


READERS = {
    "telegram": PlatformReader("telegram", _read_telegram, ("TELEGRAM_BOT_TOKEN",)),
    "slack": PlatformReader("slack", _read_slack, ("SLACK_BOT_TOKEN",)),
    "discord": PlatformReader("discord", _read_discord, ("DISCORD_BOT_TOKEN",)),
    "wechat": PlatformReader("weixin", _read_wechat, ("WEIXIN_TOKEN", "WEIXIN_ACCOUNT_ID")),
    "whatsapp": PlatformReader("whatsapp", _read_whatsapp, ("WHATSAPP_ENABLED",)),
    "matrix": PlatformReader("matrix", _read_matrix, ("MATRIX_ACCESS_TOKEN", "MATRIX_PASSWORD")),
    "teams": PlatformReader("teams", _read_teams, ("TEAMS_CLIENT_ID",)),
    "googlechat": PlatformReader(
        "google_chat",
        _read_googlechat,
        ("GOOGLE_CHAT_SERVICE_ACCOUNT_JSON", "GOOGLE_CHAT_SUBSCRIPTION_NAME", "GOOGLE_CHAT_HTTP_EVENTS_URL"),
    ),
}
