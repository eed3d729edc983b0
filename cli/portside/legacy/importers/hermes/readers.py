"""Reads each supported channel's inputs. A sender must pass both the gateway's check and the adapter's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from portside.errors import UsageError
from portside.files import read_text
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.hermes import gates, groups
from portside.legacy.importers.hermes.install import to_env_text
from portside.legacy.importers.hermes.paths import find_source
from portside.legacy.importers.hermes.platform import OFF_VALUES, HermesPlatform, intersect, is_truthy, split_list
from portside.legacy.importers.hosts import OWN_SERVER, is_wecom_server, translate_host
from portside.legacy.importers.unsandboxed import key_by_id
from portside.parsing import service_account
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE, split_ids


@dataclass(frozen=True)
class PlatformReader:
    key: str
    read: Callable[[HermesPlatform], dict[str, str]]
    # Any of these variables shows that the platform was set up.
    enabling_variables: tuple[str, ...]
    read_groups: Callable[[HermesPlatform, dict[str, str]], groups.GroupAccess] | None = None


def _list_admitted(platform: HermesPlatform, config_key: str = "", *, other_lists: bool = False) -> list[str]:
    listed = platform.get_variable("allowed_users") or platform.get_config(config_key)
    return platform.list_admitted(split_list(listed), platform.id_pattern, other_lists=other_lists)


def _format_allowlist(platform: HermesPlatform, admitted: list[str]) -> str:
    """Join the senders. The first becomes the owner, so the home chat's user is first and invalid ids are last."""
    home, pattern = next(iter(platform.read_home_chat().values()), ""), platform.id_pattern
    # Portside would split `1 2` into two people, whom Hermes never admitted.
    kept = [entry for entry in admitted if split_ids(entry) == [entry] and not platform.install.contains_secret(entry)]
    invalid = set(admitted) - {ANYONE, *(entry for entry in kept if re.fullmatch(pattern, entry))}
    if invalid:
        platform.skip(f"The allowlist has entries that are not ids ({len(invalid)}). They admit nobody here.")
    return ",".join(sorted(kept, key=lambda entry: (entry in invalid, entry == ANYONE, entry != home)))


def report_dropped(platform: HermesPlatform, **effects: str) -> None:
    """Report each named setting that is switched on, and say what its loss changes."""
    for name, effect in effects.items():
        if platform.get_setting(name).lower() not in OFF_VALUES:
            platform.skip(f"The setting {name} is left out, so {effect}.")


def _read_telegram(platform: HermesPlatform) -> dict[str, str]:
    lists = platform.get_exported("group_allowed_users", "group_allow_from") + platform.get_exported(
        "group_allowed_chats"
    )
    admitted = _list_admitted(platform, "allow_from", other_lists=bool(lists))
    if platform.get_setting("webhook_url"):
        platform.warn("The agent now polls Telegram, and needs no webhook.")
    mention = platform.get_config("require_mention") or to_env_text(platform.install.config.get("require_mention"))
    return {
        "botToken": platform.get_setting("bot_token", "token"),
        "allowedIds": _format_allowlist(platform, intersect(admitted, platform.read_gate())),
        "requireMention": str(int(is_truthy(mention or platform.get_variable("require_mention")))),
    }


def _read_slack(platform: HermesPlatform) -> dict[str, str]:
    first, *others = split_list(platform.get_setting("bot_token", "token")) or [""]
    if others or (platform.install.path / "slack_tokens.json").exists():
        platform.skip(
            "Only the first workspace is imported, so people in the others lose access. `portside onboard` makes a "
            "sandbox for another."
        )
    return {
        "botToken": first,
        "appToken": platform.get_variable("app_token"),
        "allowedUsers": _format_allowlist(platform, _list_admitted(platform)),
    }


def _read_discord(platform: HermesPlatform) -> dict[str, str]:
    written = split_list(platform.get_setting("allowed_users", "allow_from"))
    listed = [re.sub(r"^(?:<@!?|user:)(\d+)>?$", r"\1", entry) for entry in written]
    # The adapter ignores the gateway's list. It also ignores allow-all if it has a list of its own.
    anyone = platform.is_open_to_all() and not listed and not platform.get_setting("allowed_roles")
    gate = [ANYONE] if anyone else [*listed, *platform.read_approved()]
    invite = f"portside channels invite {NAME_SLOT} discord"
    report_dropped(platform, allowed_roles=f"those who were admitted by a role lose access. `{invite}` admits one")
    admitted = intersect(platform.list_admitted(listed, platform.id_pattern), gate)
    mention = platform.get_config("require_mention") or platform.get_variable("require_mention")
    return {
        "botToken": platform.get_setting("bot_token", "token"),
        "userId": _format_allowlist(platform, admitted),
        "requireMention": str(int(is_truthy(mention or "true"))),
    }


def _read_wechat(platform: HermesPlatform) -> dict[str, str]:
    install, account = platform.install, platform.get_setting("account_id")
    saved = install.read_document(install.path / "weixin/accounts" / f"{account.replace('/', '')}.json")
    admitted = _list_admitted(platform)
    listed = split_list(platform.get_setting("allowed_users", "allow_from"))
    policy = (platform.get_setting("dm_policy") or "pairing").lower()
    if policy == "allowlist":
        in_variables = platform.get_variable("allowed_users") or install.get_variable("GATEWAY_ALLOWED_USERS")
        # Under this policy, the adapter treats `*` as an ordinary id.
        named = [entry for entry in listed if entry != ANYONE]
        admitted = intersect(admitted, named) if in_variables else named
    elif policy != "pairing" and not (policy == "open" and platform.is_open_to_all()):
        admitted = []
    report_dropped(platform, group_policy="the agent no longer answers in groups")
    scanner = to_env_text(saved.get("user_id"))
    return {
        "botToken": platform.get_setting("token") or to_env_text(saved.get("token")),
        "accountId": account,
        "baseUrl": (platform.get_setting("base_url") or to_env_text(saved.get("base_url"))).rstrip("/"),
        # Portside admits this user, so the id is kept only if Hermes admitted it too.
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
    effect = "encryption is optional. If an encrypted room gets no answer, rotate to a new login's token"
    report_dropped(platform, e2ee_mode=effect, encryption=effect)
    if platform.get_setting("password"):
        platform.warn("The password is left out, since the agent signs in by an access token alone.")
    return {
        "homeserver": translate_host(platform.get_setting("homeserver")).rstrip("/"),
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
    text = platform.get_setting("service_account_json") or install.get_variable("GOOGLE_APPLICATION_CREDENTIALS")
    if not text:
        return ""
    try:
        if not text.startswith("{"):
            file = install.path / find_source(install, text)
            if not file.is_file():
                raise UsageError("The service account's key file does not exist.", "")
            text = read_text(file)
        key = service_account.canonicalize(text)
    except UsageError as error:
        note = error.message
        platform.warn(note)
        return ""
    private = json.loads(key)["private_key"]
    # Each line is a secret of its own, since files escape the line breaks in different ways.
    install.secrets |= {key, *(line for line in private.splitlines() if len(line) > 32 and "-----" not in line)}
    return key


def _read_googlechat(platform: HermesPlatform) -> dict[str, str]:
    audience = platform.get_setting("http_events_audience") or platform.get_setting("http_events_url")
    if audience:
        platform.warn("Events now go to http://127.0.0.1:3979/googlechat. Point the app's public URL there.")
    return {
        "serviceAccount": _read_service_account(platform),
        "audienceType": "project-number" if audience.isdecimal() else "",
        "audience": audience,
        "allowFrom": _format_allowlist(platform, _list_admitted(platform)),
        "projectId": platform.get_setting("project_id"),
        "subscriptionName": platform.get_setting("subscription_name") or platform.get_variable("subscription"),
    }


def _read_feishu(platform: HermesPlatform) -> dict[str, str]:
    if platform.get_setting("connection_mode").lower() == "webhook":
        platform.warn("The app used a webhook. Have it send its events over a persistent connection instead.")
    values = {
        "FEISHU_APP_ID": platform.get_setting("app_id"),
        "FEISHU_APP_SECRET": platform.get_setting("app_secret"),
        # Hermes takes any other name for Feishu.
        "FEISHU_DOMAIN": "lark" if platform.get_setting("domain").lower() == "lark" else "",
        "FEISHU_ALLOWED_USERS": _format_allowlist(platform, gates.list_feishu_senders(platform)),
    }
    return key_by_id(platform.channel_id, values)


def _read_qq(platform: HermesPlatform) -> dict[str, str]:
    values = {
        "QQ_APP_ID": platform.get_setting("app_id"),
        "QQ_CLIENT_SECRET": platform.get_setting("client_secret"),
        "QQ_ALLOWED_USERS": _format_allowlist(platform, gates.list_qq_senders(platform)),
    }
    return key_by_id(platform.channel_id, values)


def _read_wecom(platform: HermesPlatform) -> dict[str, str]:
    values = {
        "WECOM_BOT_ID": platform.get_setting("bot_id"),
        "WECOM_SECRET": platform.get_setting("secret"),
        "WECOM_ALLOWED_USERS": _format_allowlist(platform, gates.list_wecom_senders(platform)),
    }
    if not is_wecom_server(platform.get_setting("websocket_url") or platform.get_config("websocketUrl")):
        platform.install.collect_secrets({"token": values["WECOM_SECRET"]})
        platform.skip(OWN_SERVER)
        values |= {"WECOM_BOT_ID": "", "WECOM_SECRET": ""}
    return key_by_id(platform.channel_id, values)


def _read_dingtalk(platform: HermesPlatform) -> dict[str, str]:
    values = {
        "DINGTALK_CLIENT_ID": platform.get_setting("client_id"),
        "DINGTALK_CLIENT_SECRET": platform.get_setting("client_secret"),
        "DINGTALK_ALLOWED_USERS": _format_allowlist(platform, gates.list_dingtalk_senders(platform)),
    }
    return key_by_id(platform.channel_id, values)


READERS = {
    "telegram": PlatformReader("telegram", _read_telegram, ("TELEGRAM_BOT_TOKEN",), groups.read_telegram_groups),
    "slack": PlatformReader("slack", _read_slack, ("SLACK_BOT_TOKEN",), groups.read_slack_groups),
    "discord": PlatformReader("discord", _read_discord, ("DISCORD_BOT_TOKEN",), groups.read_discord_groups),
    "wechat": PlatformReader("weixin", _read_wechat, ("WEIXIN_TOKEN", "WEIXIN_ACCOUNT_ID")),
    "whatsapp": PlatformReader("whatsapp", _read_whatsapp, ("WHATSAPP_ENABLED",)),
    "matrix": PlatformReader(
        "matrix", _read_matrix, ("MATRIX_ACCESS_TOKEN", "MATRIX_PASSWORD"), groups.read_matrix_groups
    ),
    "teams": PlatformReader("teams", _read_teams, ("TEAMS_CLIENT_ID",)),
    "googlechat": PlatformReader(
        "google_chat",
        _read_googlechat,
        ("GOOGLE_CHAT_SERVICE_ACCOUNT_JSON", "GOOGLE_CHAT_SUBSCRIPTION_NAME", "GOOGLE_CHAT_HTTP_EVENTS_URL"),
    ),
    "feishu": PlatformReader("feishu", _read_feishu, ("FEISHU_APP_ID",), gates.read_feishu_groups),
    "qq": PlatformReader("qqbot", _read_qq, ("QQ_APP_ID",), gates.read_qq_groups),
    "wecom": PlatformReader("wecom", _read_wecom, ("WECOM_BOT_ID",), gates.read_wecom_groups),
    "dingtalk": PlatformReader("dingtalk", _read_dingtalk, ("DINGTALK_CLIENT_ID",), gates.read_dingtalk_groups),
}
