"""DingTalk's app bots, in Stream mode."""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any

from portside.channels import base, replies
from portside.channels.base import (
    ChannelValues,
    DirectMessage,
    GroupMessage,
    InviteText,
    Notice,
    Verification,
)
from portside.channels.dingtalk import api, registration, stream
from portside.errors import Failure, ProviderFailure, RateLimited, Unreachable
from portside.net.client import Http
from portside.parsing.json_fields import get_list, get_str
from portside.prompter import Prompter

# The nonce is short because it is typed by hand, and only members of the organization can guess at it.
_NONCE_LENGTH = 8
_DIRECT, _GROUP = "1", "2"
# DingTalk does not say how long to wait.
_RETRY_SECONDS = 60.0


class DingTalk(base.ChannelAdapter):
    def describe_setup(self, sandbox_name: str) -> list[str]:
        return ["Create an app at https://open-dev.dingtalk.com, add a bot in Stream mode, and publish the app."]

    def pair(self, http: Http, values: ChannelValues, prompter: Prompter) -> ChannelValues:
        return registration.register(http, prompter)

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        api.fetch_token(http, values)
        return Verification(values["clientId"], f"app {values['clientId']}")

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        nonce, say_once = base.new_nonce()[:_NONCE_LENGTH], cache(prompter.say)
        with closing(stream.read_frames(http, values, prompter)) as frames:
            for frame in frames:
                # The first frame comes once the socket is open. DingTalk keeps no message for a bot that is away.
                say_once(f"In DingTalk, open a chat with the bot, and send it {nonce} to become the owner.")
                for dm in self.parse_direct_messages(frame, ""):
                    if dm.text.strip(" \n.。").lower() == nonce:
                        return dm.sender
                    say_once(f"Another message was ignored. Send {nonce} and nothing else.")
        remedy = (
            "Check that the bot is published in Stream mode and that no other program uses it, then try again. "
            "Or set DINGTALK_ALLOWED_USERS."
        )
        raise Failure("Nobody sent the code in 10 minutes.", remedy)

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        remedy = "Put the UserID of a member who can see the app first in DINGTALK_ALLOWED_USERS."
        if notice.owner.startswith("$"):
            raise ProviderFailure("DingTalk cannot start a chat by a sender id.", remedy)
        try:
            token = api.fetch_token(http, values)
        except Unreachable as failure:
            # That call posts nothing, so a retry cannot send the notice twice.
            failure.in_doubt = False
            raise
        message = {
            "robotCode": values["clientId"],
            "userIds": [notice.owner],
            "msgKey": "sampleText",
            "msgParam": json.dumps({"content": notice.text}, ensure_ascii=False),
        }
        reply = api.post(http, "/v1.0/robot/oToMessages/batchSend", message, token)
        if get_list(reply.json(), "invalidStaffIdList"):
            raise ProviderFailure("DingTalk knows no member with the owner's id.", remedy)
        if get_list(reply.json(), "flowControlledStaffIdList"):
            raise RateLimited("DingTalk is limiting the bot's messages.", "Wait a minute.", _RETRY_SECONDS)
        replies.require_match(reply, "DingTalk", r".+", "processQueryKey")

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"In DingTalk, send the bot this direct message: {code}")

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        for sender, _, text in _parse_texts(payload, identity, _DIRECT):
            yield DirectMessage(sender, text)

    def format_group_code(self, code: str, bot: Verification) -> InviteText:
        return InviteText(f"Add the bot to the DingTalk group, and mention it with this: {code}")

    def parse_group_messages(self, payload: Any, identity: str) -> Iterator[GroupMessage]:
        for sender, group, text in _parse_texts(payload, identity, _GROUP):
            yield GroupMessage(sender, group, text)


def _parse_texts(frame: object, identity: str, chat_type: str) -> Iterator[tuple[str, str, str]]:
    """Yield the sender, chat and text of a frame that holds a text from a member of the bot's organization."""
    message = stream.parse_message(frame)
    # The socket carries no secret, so only the robot code tells this bot's messages from another's.
    is_ours = not identity or get_str(message, "robotCode") == identity
    # A user id is unique only within its organization.
    is_member = message.get("senderCorpId") == message.get("chatbotCorpId")
    sender = replies.get_user_id("dingtalk", message, "senderStaffId")
    is_text = (message.get("msgtype"), message.get("conversationType")) == ("text", chat_type)
    if is_ours and is_member and sender and is_text:
        yield sender, get_str(message, "conversationId"), get_str(message, "text", "content")


CHANNEL = DingTalk()
