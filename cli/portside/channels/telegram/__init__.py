"""Telegram's Bot API."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from portside.channels import json_fields
from portside.channels.base import (
    OWNER_TIMEOUT,
    ChannelAdapter,
    ChannelProblem,
    ChannelValues,
    DirectMessage,
    InviteText,
    Notice,
    Verification,
    new_nonce,
)
from portside.channels.polling import Poller
from portside.errors import CredentialRejected, Failure, ProviderFailure, RateLimited, TlsFailure, Unreachable
from portside.net import Http
from portside.prompter import Prompter
from portside.redact import quote_redacted

_POLL_SECONDS = 20
_MAX_GROUP_CHECKS = 5
_PRIVACY_REMEDY = "Send /setprivacy to @BotFather and choose Disable, then add the bot to each group again."
_FORWARDED_KEYS = {"forward_origin", "forward_date", "via_bot", "sender_chat"}


class Telegram(ChannelAdapter):
    def verify(self, http: Http, values: ChannelValues) -> Verification:
        bot = _call_api(http, values, "getMe")
        identity, username = (
            json_fields.get_match(r"[0-9]{1,20}", bot, "id"),
            json_fields.get_match(r"\w{1,64}", bot, "username"),
        )
        if not (identity and username):
            raise ProviderFailure("Telegram did not say whose token this is.", "Try again later.")
        label, problems = f"@{username}", []
        if webhook := json_fields.get_str(_call_api(http, values, "getWebhookInfo"), "url"):
            # The rest of a webhook's URL is often a secret of its own.
            found = re.match(r"(?:\w+://)?(?:[^/?#]*@)?([\w.-]{1,253})", webhook)
            host = found[1] if found else "another address"
            problems.append(
                ChannelProblem(
                    "channel.webhook-set",
                    f"{label} delivers its messages to a webhook at {host}. Portside has to delete that webhook, "
                    f"and the service at {host} will then get no more messages from this bot.",
                    "Agree to that with --yes, or use another bot.",
                    blocking=True,
                    repair_prompt="Delete the webhook?",
                    repair_message=f"Deleted the webhook of {label}.",
                )
            )
        is_muted = values["groupPolicy"] != "disabled" and not bot.get("can_read_all_group_messages")
        if is_muted and values["requireMention"] == "0":
            message = f"{label} is in privacy mode, so in groups it hears only commands and replies."
            problems.append(ChannelProblem("channel.privacy-mode", message, _PRIVACY_REMEDY))
        elif is_muted:
            return Verification(identity, label, tuple(problems), {"missesMentions": "yes"})
        return Verification(identity, label, tuple(problems))

    def check_groups(
        self, http: Http, values: ChannelValues, verified: Verification, groups: Sequence[str]
    ) -> list[ChannelProblem]:
        if "missesMentions" not in verified.details:
            return []
        if group := _find_muted_group(http, values, verified.identity, groups):
            message = f"{verified.label} is in privacy mode, so it does not hear @mentions in the group {group}."
            remedy = f"{_PRIVACY_REMEDY} Or make it an admin there."
            return [ChannelProblem("channel.privacy-mode", message, remedy, severity="warning")]
        message = "For @mentions in groups, send /setprivacy to @BotFather and choose Disable."
        return [ChannelProblem("channel.privacy-mode", message, "", severity="ok")]

    def repair(self, http: Http, values: ChannelValues, problem: ChannelProblem) -> None:
        _call_api(http, values, "deleteWebhook", returns=bool)

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        previews = {"is_disabled": True}
        _call_api(
            http, values, "sendMessage", chat_id=int(notice.owner), text=notice.text, link_preview_options=previews
        )

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        if not bot.label:
            return InviteText(f"Send the Telegram bot this message: {code}")
        link = f"https://t.me/{bot.label[1:]}?start={code}"
        return InviteText(f"Open this link, then tap Start: {link}", link)

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        for update in json_fields.get_list(payload, "result"):
            if approach := _parse_dm(update):
                yield approach

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        nonce = new_nonce()
        offset, shown_at, hinted = 0, int(time.time()), False

        def poll() -> Any:
            # An earlier program's filter would stick, and might leave messages out. Empty is the default one.
            return _call_api(http, values, "getUpdates", list, offset=offset, timeout=_POLL_SECONDS, allowed_updates=[])

        with prompter.showing_code("Scan this with your phone, then tap Start. That makes you the owner.") as show:
            show(f"https://t.me/{verified.label[1:]}?start={nonce}")
            for updates in Poller(prompter, time.monotonic() + OWNER_TIMEOUT).poll(poll):
                for update in updates:
                    offset = json_fields.get_int(update, "update_id") + 1
                    if (approach := _parse_dm(update)) and approach.text == f"/start {nonce}":
                        # Consume it, or the agent is handed the nonce as its first message. That costs no second scan.
                        with suppress(ProviderFailure):
                            _call_api(http, values, "getUpdates", list, offset=offset, timeout=0, limit=1)
                        return approach.sender
                    # Only once, so that the code stays on the screen.
                    if not hinted and json_fields.get_int(update, "message", "date") >= shown_at:
                        prompter.say("A message without this code was ignored. Scan it, or open the link.")
                        hinted = True
        raise Failure("Nobody scanned the code in 10 minutes.", "Try again, or set TELEGRAM_ALLOWED_IDS.")


def _find_muted_group(http: Http, values: ChannelValues, bot_id: str, groups: Sequence[str]) -> str:
    """Return a group that the bot is still in, and not as an admin, since an admin hears everything."""
    for group in groups[:_MAX_GROUP_CHECKS]:
        try:
            member = _call_api(http, values, "getChatMember", chat_id=group, user_id=int(bot_id))
        except (Unreachable, RateLimited, TlsFailure):
            # The proxy saw the bot there, and nothing says otherwise.
            return group
        except ProviderFailure:
            # Telegram refuses the question once the bot has been removed.
            continue
        if member.get("status") == "member" or member.get("is_member"):
            return group
    return ""


def _parse_dm(update: object) -> DirectMessage | None:
    message = json_fields.get_dict(update, "message")
    sender = json_fields.get_user_id("telegram", message, "from", "id")
    is_direct = json_fields.get_str(message, "chat", "type") == "private" and not json_fields.get_dict(
        message, "from"
    ).get("is_bot")
    if sender and is_direct and not _FORWARDED_KEYS & message.keys():
        return DirectMessage(sender, json_fields.get_str(message, "text"))
    return None


def _call_api(http: Http, values: ChannelValues, method: str, returns: type = dict, **parameters: Any) -> Any:
    url = f"https://api.telegram.org/bot{quote(values['botToken'], safe=':')}/{method}"
    reply = http.request("POST", url, json=parameters, timeout=http.timeout + parameters.get("timeout", 0))
    answer = reply.json()
    if answer.get("ok") is True and isinstance(answer.get("result"), returns):
        return answer["result"]
    if reply.status == 429:
        raise reply.to_rate_limit("Telegram", json_fields.get_dict(answer, "parameters").get("retry_after"))
    if answer.get("error_code") != reply.status or not 400 <= reply.status < 500:
        raise reply.to_failure("Telegram")
    if reply.status in (401, 404, 421):
        raise CredentialRejected("Telegram rejected the bot token.", "Send /token to @BotFather, and copy it again.")
    if reply.status == 409:
        raise ProviderFailure("Another program is reading this Telegram bot's messages.", "Stop it, then try again.")
    description = json_fields.get_str(answer, "description")
    if "chat_id" in parameters:
        raise _explain_send_error(reply.status, description)
    raise ProviderFailure(f"Telegram refused {method}: {quote_redacted(description)}", "Check the bot with @BotFather.")


def _explain_send_error(status: int, description: str) -> ProviderFailure:
    if "blocked" in description:
        return ProviderFailure("The owner has blocked the Telegram bot.", "Open its chat, and tap Restart.")
    if status == 403 or "chat not found" in description:
        return ProviderFailure(
            "A Telegram bot cannot write to someone who has not written to it.",
            "Open its chat, and tap Start. The owner is the first id in TELEGRAM_ALLOWED_IDS.",
        )
    return ProviderFailure(
        f"Telegram refused the message: {quote_redacted(description)}", "If it happens again, upgrade Portside."
    )


CHANNEL = Telegram()
