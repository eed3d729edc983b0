"""WeCom's smart robots, in their long-connection mode."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from portside import __version__, channels
from portside.channels import base, replies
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
from portside.channels.wecom import login
from portside.channels.wecom.connection import call_through_agent, read_error_code, subscribe
from portside.errors import Failure, ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_match, get_str
from portside.parsing.values import ANYONE, split_ids
from portside.prompter import Prompter

_CHECK_URL = "https://qyapi.weixin.qq.com/cgi-bin/aibot/cli/get_mcp_config"
_NONCE_LENGTH = 8
_MISSED = "The agent was not connected, so it did not get this. Send it again later."


class WeCom(ChannelAdapter):
    def describe_setup(self, sandbox_name: str) -> list[str]:
        return ["In WeCom, open Workspace, Smart Robot. Create one in API mode, with a long connection."]

    def pair(self, http: Http, values: ChannelValues, prompter: Prompter) -> ChannelValues:
        return login.make_bot(http, prompter)

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        """Check the secret with a signed call, since a subscription would disconnect the running agent."""
        bot, now, nonce = values["botId"], int(time.time()), f"mcp_{secrets.token_hex(8)}"
        signature = hashlib.sha256(f"{values['secret']}{bot}{now}{nonce}".encode()).hexdigest()
        proof = {"bot_id": bot, "time": now, "nonce": nonce, "signature": signature}
        # Source 1 stands for credentials that were typed in.
        reply = http.request(
            "POST", _CHECK_URL, json=proof | {"bind_source": 1, "cli_version": f"portside/{__version__}"}
        )
        if reply.status != 200 or "errcode" not in reply.json():
            raise reply.to_failure("WeCom")
        if not (code := read_error_code(reply.json())):
            return Verification(bot, bot)
        summary = f"WeCom answered with error {str(code)[:12]}, which says nothing about the secret."
        problem = ChannelProblem("channel.unreachable", summary, "Write to the bot to see whether it answers.")
        return Verification(bot, bot, (problem,))

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        nonce, say_once = base.new_nonce()[:_NONCE_LENGTH], cache(prompter.say)
        deadline, remedy = time.monotonic() + base.OWNER_TIMEOUT, "Try again, or set WECOM_ALLOWED_USERS."
        with subscribe(http, values) as connection:
            # The word is shown only now, since WeCom keeps no message for a bot that is not connected.
            prompter.say(f"In WeCom, send the bot {nonce} to become the owner.")
            for frame in connection.listen(deadline):
                if get_str(frame, "body", "event", "eventtype") == "disconnected_event":
                    raise Failure("Another program took this WeCom bot's connection.", "Stop it, then try again.")
                for dm in self.parse_direct_messages(frame, ""):
                    if dm.text.strip(" \n`*_.。").lower() == nonce:
                        connection.reply(frame, "You are the owner. The agent answers once it has started.")
                        return dm.sender
                    say_once(f"Another message was ignored. Send {nonce} and nothing else.")
        if time.monotonic() < deadline:
            raise ProviderFailure("WeCom closed the connection before the word came.", remedy)
        raise Failure("Nobody sent the word in 10 minutes.", remedy)

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        """Use the agent's socket, since another would take the bot's messages away from it."""
        message = {"chatid": notice.owner, "msgtype": "markdown", "markdown": {"content": _fence(notice.text)}}
        if (code := call_through_agent(notice.send_frame, "aibot_send_msg", message)) is None:
            code = _send_alone(http, values, message)
        if code:
            remedy = "Write to the bot in WeCom first. The owner is the first id in WECOM_ALLOWED_USERS."
            raise ProviderFailure(f"WeCom refused the message (error {str(code)[:12]}).", remedy)

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"In WeCom, send the bot this direct message: {code}")

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        if (sender := _get_sender(payload)) and get_str(payload, "body", "chattype") == "single":
            yield DirectMessage(sender, get_str(payload, "body", "text", "content"))

    def format_group_code(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"Add the bot to the WeCom group, and mention it with this: {code}")

    def parse_group_messages(self, payload: Any, identity: str) -> Iterator[GroupMessage]:
        groups = channels.get_manifest("wecom").groups
        if groups and (sender := _get_sender(payload)) and get_str(payload, "body", "chattype") == "group":
            group = get_match(groups.pattern, payload, "body", "chatid")
            yield GroupMessage(sender, group, get_str(payload, "body", "text", "content"))


def _send_alone(http: Http, values: ChannelValues, message: Mapping[str, Any]) -> int:
    """Send over a new connection. An agent that connects just then is patched to take the bot back."""
    with subscribe(http, values) as connection:
        code, allowed = connection.call("aibot_send_msg", message), split_ids(values["allowedUsers"])
        for frame in connection.unread:
            if (sender := _get_sender(frame)) and {sender, ANYONE} & set(allowed):
                connection.reply(frame, _MISSED)
    return code


def _get_sender(frame: object) -> str:
    """Return who wrote the message in the frame, or an empty string if it holds none."""
    is_message = get_str(frame, "cmd") == "aibot_msg_callback"
    return replies.get_user_id("wecom", frame, "body", "from", "userid") if is_message else ""


def _fence(text: str) -> str:
    """Put the text in a code block, since a bot can start a conversation only with Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


CHANNEL = WeCom()
