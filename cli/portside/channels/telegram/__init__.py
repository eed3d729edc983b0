"""Telegram's Bot API."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from portside.channels import shapes
from portside.channels.base import (
    OWNER_PATIENCE,
    Approach,
    Channel,
    Invitation,
    Notice,
    Problem,
    Proof,
    Values,
    new_nonce,
)
from portside.channels.patience import Patience
from portside.errors import Failure, ProviderFailure, RateLimited, Rejected, TlsFailure, Unreachable
from portside.net import Http
from portside.prompter import Prompter
from portside.redact import quoted

_POLL_SECONDS = 20
_MOST_GROUPS_ASKED = 5
_PRIVACY_REMEDY = "Send /setprivacy to @BotFather and choose Disable, then add the bot to each group again."
_SECOND_HAND = {"forward_origin", "forward_date", "via_bot", "sender_chat"}


class Telegram(Channel):
    def prove(self, http: Http, values: Values) -> Proof:
        bot = _call(http, values, "getMe")
        identity, username = shapes.matching(r"[0-9]{1,20}", bot, "id"), shapes.matching(r"\w{1,64}", bot, "username")
        if not (identity and username):
            raise ProviderFailure("Telegram did not say whose token this is.", "Try again later.")
        label, problems = f"@{username}", []
        if webhook := shapes.text(_call(http, values, "getWebhookInfo"), "url"):
            # The rest of a webhook's URL is often a secret of its own.
            found = re.match(r"(?:\w+://)?(?:[^/?#]*@)?([\w.-]{1,253})", webhook)
            host = found[1] if found else "another address"
            problems.append(
                Problem(
                    "channel.webhook-set",
                    f"{label} delivers its messages to a webhook at {host}. Portside has to delete that webhook, "
                    f"and the service at {host} will then get no more messages from this bot.",
                    "Agree to that with --yes, or use another bot.",
                    blocking=True,
                    offer="Delete the webhook?",
                    repaired=f"Deleted the webhook of {label}.",
                )
            )
        is_muted = values["groupPolicy"] != "disabled" and not bot.get("can_read_all_group_messages")
        if is_muted and values["requireMention"] == "0":
            message = f"{label} is in privacy mode, so in groups it hears only commands and replies."
            problems.append(Problem("channel.privacy-mode", message, _PRIVACY_REMEDY))
        elif is_muted:
            return Proof(identity, label, tuple(problems), {"missesMentions": "yes"})
        return Proof(identity, label, tuple(problems))

    def review_groups(self, http: Http, values: Values, proof: Proof, groups: Sequence[str]) -> list[Problem]:
        if "missesMentions" not in proof.facts:
            return []
        if group := _find_muted_group(http, values, proof.identity, groups):
            message = f"{proof.label} is in privacy mode, so it does not hear @mentions in the group {group}."
            remedy = f"{_PRIVACY_REMEDY} Or make it an admin there."
            return [Problem("channel.privacy-mode", message, remedy, severity="warning")]
        message = "For @mentions in groups, send /setprivacy to @BotFather and choose Disable."
        return [Problem("channel.privacy-mode", message, "", severity="ok")]

    def repair(self, http: Http, values: Values, problem: Problem) -> None:
        _call(http, values, "deleteWebhook", returns=bool)

    def send(self, http: Http, values: Values, notice: Notice) -> None:
        previews = {"is_disabled": True}
        _call(http, values, "sendMessage", chat_id=int(notice.owner), text=notice.text, link_preview_options=previews)

    def invitation(self, code: str, bot: Proof) -> Invitation:
        if not bot.label:
            return Invitation(f"Send the Telegram bot this message: {code}")
        link = f"https://t.me/{bot.label[1:]}?start={code}"
        return Invitation(f"Open this link, then tap Start: {link}", link)

    def approaches(self, delivery: Any, identity: str) -> Iterator[Approach]:
        for update in shapes.items(delivery, "result"):
            if approach := _approach_in(update):
                yield approach

    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        nonce = new_nonce()
        offset, shown_at, hinted = 0, int(time.time()), False

        def poll() -> Any:
            # An earlier program's filter would stick, and might leave messages out. Empty is the default one.
            return _call(http, values, "getUpdates", list, offset=offset, timeout=_POLL_SECONDS, allowed_updates=[])

        with prompter.showing_code("Scan this with your phone, then tap Start. That makes you the owner.") as show:
            show(f"https://t.me/{proof.label[1:]}?start={nonce}")
            for updates in Patience(prompter, time.monotonic() + OWNER_PATIENCE).answers(poll):
                for update in updates:
                    offset = shapes.number(update, "update_id") + 1
                    if (approach := _approach_in(update)) and approach.text == f"/start {nonce}":
                        # Consume it, or the agent is handed the nonce as its first message. That costs no second scan.
                        with suppress(ProviderFailure):
                            _call(http, values, "getUpdates", list, offset=offset, timeout=0, limit=1)
                        return approach.sender
                    # Only once, so that the code stays on the screen.
                    if not hinted and shapes.number(update, "message", "date") >= shown_at:
                        prompter.say("A message without this code was ignored. Scan it, or open the link.")
                        hinted = True
        raise Failure("Nobody scanned the code in 10 minutes.", "Try again, or set TELEGRAM_ALLOWED_IDS.")


def _find_muted_group(http: Http, values: Values, bot_id: str, groups: Sequence[str]) -> str:
    """Return a group that the bot is still in, and not as an admin, since an admin hears everything."""
    for group in groups[:_MOST_GROUPS_ASKED]:
        try:
            member = _call(http, values, "getChatMember", chat_id=group, user_id=int(bot_id))
        except (Unreachable, RateLimited, TlsFailure):
            # The proxy saw the bot there, and nothing says otherwise.
            return group
        except ProviderFailure:
            # Telegram refuses the question once the bot has been removed.
            continue
        if member.get("status") == "member" or member.get("is_member"):
            return group
    return ""


def _approach_in(update: object) -> Approach | None:
    message = shapes.mapping(update, "message")
    sender = shapes.person("telegram", message, "from", "id")
    is_direct = shapes.text(message, "chat", "type") == "private" and not shapes.mapping(message, "from").get("is_bot")
    if sender and is_direct and not _SECOND_HAND & message.keys():
        return Approach(sender, shapes.text(message, "text"))
    return None


def _call(http: Http, values: Values, method: str, returns: type = dict, **parameters: Any) -> Any:
    url = f"https://api.telegram.org/bot{quote(values['botToken'], safe=':')}/{method}"
    reply = http.request("POST", url, json=parameters, timeout=http.timeout + parameters.get("timeout", 0))
    answer = reply.json()
    if answer.get("ok") is True and isinstance(answer.get("result"), returns):
        return answer["result"]
    if reply.status == 429:
        raise reply.rate_limit("Telegram", shapes.mapping(answer, "parameters").get("retry_after"))
    if answer.get("error_code") != reply.status or not 400 <= reply.status < 500:
        raise reply.unexpected("Telegram")
    if reply.status in (401, 404, 421):
        raise Rejected("Telegram rejected the bot token.", "Send /token to @BotFather, and copy it again.")
    if reply.status == 409:
        raise ProviderFailure("Another program is reading this Telegram bot's messages.", "Stop it, then try again.")
    description = shapes.text(answer, "description")
    if "chat_id" in parameters:
        raise _undelivered(reply.status, description)
    raise ProviderFailure(f"Telegram refused {method}: {quoted(description)}", "Check the bot with @BotFather.")


def _undelivered(status: int, description: str) -> ProviderFailure:
    if "blocked" in description:
        return ProviderFailure("The owner has blocked the Telegram bot.", "Open its chat, and tap Restart.")
    if status == 403 or "chat not found" in description:
        return ProviderFailure(
            "A Telegram bot cannot write to someone who has not written to it.",
            "Open its chat, and tap Start. The owner is the first id in TELEGRAM_ALLOWED_IDS.",
        )
    return ProviderFailure(
        f"Telegram refused the message: {quoted(description)}", "If it happens again, upgrade Portside."
    )


CHANNEL = Telegram()
