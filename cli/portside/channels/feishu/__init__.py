"""Feishu and Lark, through an app that a scan makes or the user pastes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from portside.channels import replies
from portside.channels.base import (
    ChannelAdapter,
    ChannelProblem,
    ChannelValues,
    DirectMessage,
    GroupMessage,
    InviteText,
    Notice,
    Verification,
)
from portside.channels.feishu import api, events, registration
from portside.errors import CredentialRejected, ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_dict, get_name
from portside.parsing.values import split_ids
from portside.prompter import Prompter

_BOT_NOT_ENABLED = (11205, 230006)
# By the bot's `activate_status`. 2 is active.
_INACTIVE = {
    0: "has not been installed in its organization",
    1: "was disabled by its organization",
    3: "is installed, and waits to be enabled",
    4: "was upgraded, and waits to be enabled",
    5: "was disabled because a licence ran out",
    6: "was disabled because the organization's plan ran out",
}
_MEMBER_OWNED = 2
# Feishu delivers a link as Markdown. Only one that leads where its label says counts as that host.
_AUTOMATIC_LINK = re.compile(r"\[([^\s\[\]]+)\]\((?:https?://)?\1/?\)", re.IGNORECASE)
_SEND_REMEDIES = {
    230006: "Add the Bot feature to the app, and publish a new version.",
    230013: "Add the owner to the app's availability, and publish a new version.",
    99991672: "Grant the app the permission im:message:send_as_bot, and publish a new version.",
    99992361: "The owner's open id is from another app. Set FEISHU_ALLOWED_USERS to the one for this app.",
}


class Feishu(ChannelAdapter):
    idempotent_send = True

    def describe_setup(self, sandbox_name: str) -> list[str]:
        return [
            "Create a custom app at https://open.feishu.cn/app (Lark: https://open.larksuite.com/app), with the Bot "
            "feature and the permissions im:message, im:message:send_as_bot and im:resource.",
            "Subscribe it to the event im.message.receive_v1 by persistent connection, and publish it.",
        ]

    def pair(self, http: Http, values: ChannelValues, prompter: Prompter) -> ChannelValues:
        app = registration.register_app(http, values["domain"], prompter)
        # An open id means nothing to another app.
        listed = split_ids(values["allowedUsers"])
        kept = [each for each in listed if values["appId"] in ("", app.id) or not each.startswith("ou_")]
        if len(kept) < len(listed) and len(listed) > 1:
            prompter.warn("Each app has its own ids for people, so add the others to FEISHU_ALLOWED_USERS again.")
        scanned = {"appId": app.id, "appSecret": app.secret, "domain": app.domain}
        allowed = ",".join(split_ids(",".join([app.owner, *kept])))
        return scanned | ({"allowedUsers": allowed} if allowed or listed else {})

    def derive_settings(self, http: Http | None, values: ChannelValues) -> ChannelValues:
        """Find out whether an app that Feishu rejects is Lark's. Their ids look the same."""
        if http and values["domain"] == "feishu" and values["appSecret"]:
            with suppress(ProviderFailure):
                try:
                    api.fetch_token(http, values)
                except CredentialRejected as at_feishu:
                    try:
                        api.fetch_token(http, {**values, "domain": "lark"})
                    except CredentialRejected as at_lark:
                        # The app is still Lark's if only Lark knows its id.
                        if (at_feishu.input_id, at_lark.input_id) != ("appId", "appSecret"):
                            raise
                    return {"domain": "lark"}
        return {}

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        answer = api.call(http, values, api.fetch_token(http, values), "GET", "bot/v3/info")
        name = get_name(answer, "bot", "app_name")
        status, console = get_dict(answer, "bot").get("activate_status"), api.format_console_url(values)
        if answer["code"] in _BOT_NOT_ENABLED:
            remedy = f"Add the Bot feature at {console}, and publish a new version."
            problems = [ChannelProblem("channel.missing-scope", "The Feishu app has no bot.", remedy)]
        elif answer["code"]:
            summary = f"Feishu accepted the secret, and did not describe the bot (error {answer['code']})."
            problems = [ChannelProblem("channel.provider-error", summary, f"Check the app at {console}.")]
        elif isinstance(status, int) and status in _INACTIVE:
            remedy = f"Publish it at {console}, and have an admin approve and enable it."
            problems = [ChannelProblem("channel.missing-scope", f"The Feishu app {_INACTIVE[status]}.", remedy)]
        else:
            problems = []
        return Verification(values["appId"], name or values["appId"], tuple(problems))

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        path, query = f"application/v6/applications/{values['appId']}", {"lang": "en_us", "user_id_type": "open_id"}
        app = get_dict(api.call(http, values, api.fetch_token(http, values), "GET", path, params=query), "data", "app")
        is_members = get_dict(app, "owner").get("type") == _MEMBER_OWNED
        owner = replies.get_user_id("feishu", app, "owner", "owner_id") if is_members else ""
        if not (owner := owner or replies.get_user_id("feishu", app, "creator_id")):
            remedy = (
                f"Grant it application:application:self_manage at {api.format_console_url(values)}, or set "
                "FEISHU_ALLOWED_USERS to your open id. Then run this again. The secret is saved."
            )
            raise ProviderFailure("Feishu did not say who owns the app.", remedy)
        return owner

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        # Feishu reads <at> and other tags even in plain text.
        content = json.dumps({"text": notice.text.replace("<", "<\u200b")}, ensure_ascii=False)
        message = {"receive_id": notice.owner, "msg_type": "text", "content": content, "uuid": notice.digest}
        token, query = api.fetch_token(http, values), {"receive_id_type": "open_id"}
        if code := api.call(http, values, token, "POST", "im/v1/messages", params=query, json=message)["code"]:
            remedy = _SEND_REMEDIES.get(code, f"Check the app at {api.format_console_url(values)}.")
            raise ProviderFailure(f"Feishu refused the message (error {code}).", remedy)

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        name = bot.label or "the bot"
        return InviteText(f"In Feishu or Lark, search for {name}, and send it this: {code}")

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        if message := events.parse_message(payload, identity, "p2p"):
            yield DirectMessage(message.sender, message.text)

    def parse_answers(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        for dm in self.parse_direct_messages(payload, identity):
            yield replace(dm, text=_AUTOMATIC_LINK.sub(r"\1", dm.text))

    def format_group_code(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"Add {bot.label or 'the bot'} to the group, and mention it there with this: {code}")

    def parse_group_messages(self, payload: Any, identity: str) -> Iterator[GroupMessage]:
        if message := events.parse_message(payload, identity, "group"):
            yield GroupMessage(message.sender, message.chat, message.text)


CHANNEL = Feishu()
