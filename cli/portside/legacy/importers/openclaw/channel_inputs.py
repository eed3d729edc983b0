"""Reads one account's login, settings and allowlist, as values for Portside's inputs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from portside.agents.openclaw.channels import FIRST_ACCOUNT
from portside.errors import UsageError
from portside.legacy.importers.hosts import OWN_SERVER, is_wecom_server
from portside.legacy.importers.openclaw.access import get_allow_from, list_admitted, parse_senders
from portside.legacy.importers.openclaw.accounts import REFERENCE, WECHAT, ChannelAccount
from portside.legacy.importers.openclaw.config import is_secret_ref, to_json_text
from portside.legacy.importers.openclaw.group_rules import InputValues
from portside.legacy.importers.unsandboxed import key_by_id
from portside.legacy.importers.values import to_text
from portside.parsing import service_account
from portside.parsing.json_fields import get_dict
from portside.parsing.phones import to_e164
from portside.parsing.values import ANYONE, clean_url

_FEISHU_DOMAINS = {
    "": "",
    "feishu": "",
    "https://open.feishu.cn": "",
    "lark": "lark",
    "https://open.larksuite.com": "lark",
}


def read_inputs(account: ChannelAccount) -> InputValues:
    if account.block.pop("allowBots", False):
        account.report.skip("Other bots are no longer answered, since a sandbox does not take `allowBots`.")
    values = READERS[account.key](account)
    return {name: value for name, value in values.items() if not (isinstance(value, str) and REFERENCE.search(value))}


def _read_telegram(account: ChannelAccount) -> InputValues:
    if account.block.get("webhookUrl"):
        account.report.warn("The bot used a webhook. In a sandbox it polls instead.")
    _close_direct_chats(account)
    token = account.get_secret("botToken", "TELEGRAM_BOT_TOKEN", "tokenFile")
    return {"botToken": token, "allowedIds": list_admitted(account)}


def _close_direct_chats(account: ChannelAccount) -> None:
    """Close each direct chat that had a policy or a list of its own against it, since overrides take neither."""
    for chat in (direct := get_dict(account.block, "direct")):
        entry = get_dict(direct, chat)
        senders = parse_senders(account, entry.get("allowFrom", ANYONE))
        is_closed = entry.get("dmPolicy") == "disabled" or not {chat, ANYONE} & set(senders)
        account.limits.setdefault("direct", {})[chat] = {"enabled": False} if is_closed else {}
        if is_closed and chat == ANYONE and senders and entry.get("dmPolicy") != "disabled":
            account.report.skip("Direct chats had a second list of senders, so `direct` in the overrides closes them.")


def _read_slack(account: ChannelAccount) -> InputValues:
    if account.block.get("mode", "socket") != "socket":
        account.report.warn("Portside uses Socket Mode. Turn that on for the app, and give its app token.")
    if (direct := get_dict(account.block, "dm")).get("groupEnabled") is True:
        listed = direct.get("groupChannels")
        only = {"groupChannels": list(map(to_text, listed))} if isinstance(listed, list) else {}
        account.limits["dm"] = {"groupEnabled": True, **only}
    return {
        "botToken": account.get_secret("botToken", "SLACK_BOT_TOKEN"),
        "appToken": account.get_secret("appToken", "SLACK_APP_TOKEN"),
        "allowedUsers": list_admitted(account),
    }


def _read_discord(account: ChannelAccount) -> InputValues:
    if get_dict(account.block, "dm").get("groupEnabled") is True:
        account.report.skip("Group DMs are no longer answered, since OpenClaw would answer anybody in them.")
    token = account.get_secret("token", "DISCORD_BOT_TOKEN").removeprefix("Bot ")
    return {"botToken": token, "userId": list_admitted(account)}


def find_whatsapp_keys(account: ChannelAccount) -> Path:
    if named := to_text(account.block.get("authDir")):
        return account.config.resolve_path(named)
    credentials = account.config.state_dir / "credentials"
    own = credentials / "whatsapp" / account.name
    # Early OpenClaw releases kept the one account's keys among the other credentials.
    is_early = account.name == FIRST_ACCOUNT and (credentials / "creds.json").is_file()
    return credentials if is_early and not (own / "creds.json").is_file() else own


def find_linked_number(account: ChannelAccount) -> str:
    linked = get_dict(account.state_db.read_file(find_whatsapp_keys(account) / "creds.json"), "me").get("id")
    return to_e164(to_text(linked)) or ""


def _read_whatsapp(account: ChannelAccount) -> InputValues:
    allowed = list_admitted(account)
    own_phone = account.block.get("selfChatMode", find_linked_number(account) in allowed or not get_allow_from(account))
    return {"mode": "self-chat" if own_phone is True else "bot", "allowedIds": allowed}


def _read_wechat(account: ChannelAccount) -> InputValues:
    login = get_dict(account.state_db.read_file(account.config.state_dir / WECHAT / f"accounts/{account.name}.json"))
    owner, approved = to_text(login.get("userId")), account.state_db.list_approved(WECHAT, account.name)
    allowed = parse_senders(account, approved or owner or (ANYONE if login.get("token") else None))
    if allowed == [ANYONE]:
        account.report.warn("The channel has no allowlist, so the agent answered everybody, and still does.")
    return {
        "botToken": login.get("token"),
        "accountId": account.name if login else "",
        "baseUrl": to_text(login.get("baseUrl")).rstrip("/"),
        "userId": owner if owner in allowed else "",
        "allowedIds": [sender for sender in allowed if sender != owner],
    }


def _read_matrix(account: ChannelAccount) -> InputValues:
    server = account.get_setting("homeserver", "MATRIX_HOMESERVER").rstrip("/")
    if account.block.get("encryption"):
        account.report.skip("Matrix's keys are not imported. For encrypted rooms, rotate to a new login's token.")
    # After a login by password, OpenClaw saves the access token.
    name = "credentials.json" if account.name == FIRST_ACCOUNT else f"credentials-{account.name}.json"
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
        "allowedUsers": list_admitted(account),
    }


def _read_teams(account: ChannelAccount) -> InputValues:
    webhook = get_dict(account.block, "webhook")
    if webhook.get("path", "/api/messages") != "/api/messages":
        account.report.warn("The webhook's path is now /api/messages. Change the bot's endpoint to match.")
    return {
        "appId": account.get_setting("appId", "MSTEAMS_APP_ID"),
        "tenantId": account.get_setting("tenantId", "MSTEAMS_TENANT_ID"),
        "clientSecret": account.get_secret("appPassword", "MSTEAMS_APP_PASSWORD"),
        "allowedUsers": list_admitted(account),
        "webhookPort": webhook.get("port"),
        "requireMention": account.block.pop("requireMention", True) is not False,
    }


def _read_googlechat(account: ChannelAccount) -> InputValues:
    block = account.block
    account.report.warn("Events now arrive on a port of their own, at /googlechat. Point the app's public URL there.")
    if account.name == FIRST_ACCOUNT:
        block.setdefault("serviceAccountFile", account.config.get_variable("GOOGLE_CHAT_SERVICE_ACCOUNT_FILE"))
    inline = block.get("serviceAccountRef") or block.get("serviceAccount")
    block["serviceAccount"] = inline if is_secret_ref(inline) else to_json_text(inline)
    key = account.get_secret("serviceAccount", "GOOGLE_CHAT_SERVICE_ACCOUNT", "" if inline else "serviceAccountFile")
    with suppress(UsageError):
        key = service_account.canonicalize(key)
    settings = {name: block.get(name) for name in ("audienceType", "audience", "appPrincipal")}
    return {"serviceAccount": key, "allowFrom": list_admitted(account), **settings}


def _read_feishu(account: ChannelAccount) -> InputValues:
    if account.block.get("connectionMode") == "webhook":
        account.report.warn("The app used a webhook. Have it send its events over a persistent connection instead.")
    address = to_text(account.block.get("domain")).lower().rstrip("/")
    if (domain := _FEISHU_DOMAINS.get(address)) is None:
        return _refuse_own_server(account, "FEISHU_ALLOWED_USERS")
    values = {
        "FEISHU_APP_ID": account.get_setting("appId"),
        "FEISHU_APP_SECRET": account.get_secret("appSecret"),
        "FEISHU_DOMAIN": domain,
        "FEISHU_ALLOWED_USERS": list_admitted(account),
    }
    return key_by_id(account.id, values)


def _refuse_own_server(account: ChannelAccount, allowlist_variable: str) -> InputValues:
    account.report.skip(OWN_SERVER)
    account.block["enabled"] = False
    return key_by_id(account.id, {allowlist_variable: list_admitted(account)})


def _read_qq(account: ChannelAccount) -> InputValues:
    block = account.block
    # The plugin has no pairing, and answers everybody unless it has a list.
    is_listed = any(to_text(entry) != ANYONE for entry in get_allow_from(account))
    is_open = block.setdefault("dmPolicy", "allowlist" if is_listed else "open") == "open"
    allowed = list_admitted(account)
    values = {
        "QQ_APP_ID": account.get_setting("appId", "QQBOT_APP_ID"),
        "QQ_CLIENT_SECRET": account.get_secret(
            "clientSecret", "QQBOT_CLIENT_SECRET", "" if block.get("clientSecret") else "clientSecretFile"
        ),
        "QQ_ALLOWED_USERS": [ANYONE] if is_open and not is_listed else allowed,
    }
    return key_by_id(account.id, values)


def _read_wecom(account: ChannelAccount) -> InputValues:
    block = account.block
    if block.get("agent") or block.get("connectionMode") == "webhook":
        account.report.skip("Portside runs a WeCom bot over its socket alone, so the app and the webhook are left out.")
    # The plugin is open by default. It answers approved senders under an allowlist too.
    policy = block.get("dmPolicy") or "open"
    block["dmPolicy"] = "disabled" if policy == "disabled" else "pairing"
    if policy == "open":
        block["allowFrom"] = [*get_allow_from(account), ANYONE]
    if not is_wecom_server(to_text(block.get("websocketUrl"))):
        return _refuse_own_server(account, "WECOM_ALLOWED_USERS")
    values = {
        "WECOM_BOT_ID": account.get_setting("botId"),
        "WECOM_SECRET": account.get_secret("secret"),
        "WECOM_ALLOWED_USERS": list_admitted(account),
    }
    return key_by_id(account.id, values)


READERS: dict[str, Callable[[ChannelAccount], InputValues]] = {
    "telegram": _read_telegram,
    "slack": _read_slack,
    "discord": _read_discord,
    WECHAT: _read_wechat,
    "whatsapp": _read_whatsapp,
    "matrix": _read_matrix,
    "msteams": _read_teams,
    "googlechat": _read_googlechat,
    "feishu": _read_feishu,
    "qqbot": _read_qq,
    "wecom": _read_wecom,
}
