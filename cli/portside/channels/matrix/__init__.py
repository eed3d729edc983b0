"""Matrix, on any homeserver. Portside itself reads and writes only unencrypted rooms."""

import html
import re
from collections.abc import Iterator
from typing import Any

from portside.channels import base, replies
from portside.channels.base import (
    ChannelProblem,
    ChannelValues,
    DirectMessage,
    GroupMessage,
    InviteText,
    Notice,
    Verification,
)
from portside.channels.matrix.client import MatrixClient, find_homeserver
from portside.channels.matrix.direct import ensure_direct_room, is_direct_room
from portside.channels.matrix.owner import OwnerSearch
from portside.errors import ProviderFailure
from portside.net.client import Http
from portside.parsing.json_fields import get_dict, get_list, get_match, get_str
from portside.prompter import Prompter

_MAX_ROOMS = 10


class Matrix(base.ChannelAdapter):
    idempotent_send = True

    def derive_settings(self, http: Http | None, values: ChannelValues) -> ChannelValues:
        return {"homeserver": find_homeserver(http, values["homeserver"])} if http else {}

    def verify(self, http: Http, values: ChannelValues) -> Verification:
        client = MatrixClient.from_values(http, values)
        bot = _fetch_bot_id(client)
        rooms = client.list_rooms()
        if 0 < len(rooms) <= _MAX_ROOMS and all(client.get_state(room, "m.room.encryption") for room in rooms):
            message = f"Every room that {bot} is in is encrypted, and Portside needs an unencrypted one for notices."
            remedy = "Make a room with encryption off, and invite the bot to it."
            return Verification(bot, bot, (ChannelProblem("channel.encrypted-room", message, remedy),))
        return Verification(bot, bot)

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        return OwnerSearch(MatrixClient.from_values(http, values), verified.identity, prompter).run()

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        client = MatrixClient.from_values(http, values, tries=1)
        room = ensure_direct_room(client, _fetch_bot_id(client), notice.owner)
        # The default push rules mute an `m.notice`. Without `m.mentions`, "@room" in the text would be a mention.
        content = {"msgtype": "m.text", "body": notice.text, "m.mentions": {}}
        if notice.literals:
            # Clients link a bare domain that is not code, and may have the homeserver fetch a preview of it.
            parts = enumerate(map(html.escape, notice.split_literals()))
            marked = "".join(f"<code>{part}</code>" if index % 2 else part for index, part in parts)
            content |= {"format": "org.matrix.custom.html", "formatted_body": marked}
        transaction = f"portside-{notice.digest}"
        client.call("PUT", "rooms", room, "send", "m.room.message", transaction, expect="event_id", json=content)

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        return InviteText(
            f"Make a private Matrix room named {code} and invite {bot.label or 'the bot'} to it. "
            "The bot then invites you to a chat of its own."
        )

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        """Yield each invite's room name as a message. The bot joins no stranger's room, so it sees nothing else."""
        for room, update in get_dict(payload, "rooms", "invite").items():
            events = get_list(update, "invite_state", "events")
            names = [event for event in events if get_str(event, "type") == "m.room.name"]
            members = [event for event in events if get_str(event, "type") == "m.room.member"]
            invites = [event for event in members if get_str(event, "content", "membership") == "invite"]
            # The homeserver puts the invite itself last, after what the inviter's server says of the room.
            if invites and (sender := replies.get_user_id("matrix", invites[-1], "sender")):
                text = " ".join(get_str(event, "content", "name") for event in names if event.get("sender") == sender)
                yield DirectMessage(sender, text, room)

    def parse_answers(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        """Yield the messages of every room, since a sync does not show which is a direct chat."""
        return (DirectMessage(each.sender, each.text, each.group) for each in self.parse_group_messages(payload, ""))

    def is_direct_chat(self, http: Http, values: ChannelValues, dm: DirectMessage) -> bool:
        client = MatrixClient.from_values(http, values)
        return is_direct_room(client, dm.chat_id, _fetch_bot_id(client), dm.sender)

    def format_group_code(self, code: str, bot: Verification) -> InviteText:
        return InviteText(
            f"Invite {bot.label or 'the bot'} to an unencrypted room. Once it has joined, send there: {code}"
        )

    def parse_group_messages(self, payload: Any, identity: str) -> Iterator[GroupMessage]:
        for room, update in get_dict(payload, "rooms", "join").items():
            for event in get_list(update, "timeline", "events"):
                if get_str(event, "type") == "m.room.message" and not get_dict(event, "content", "m.new_content"):
                    # A reply may quote another person's message in lines that begin with `>`.
                    text = re.sub(r"(?m)^>.*", "", get_str(event, "content", "body"))
                    yield GroupMessage(replies.get_user_id("matrix", event, "sender"), room, text)

    def accept_guest(self, http: Http, values: ChannelValues, dm: DirectMessage) -> None:
        """Decline the guest's room, which may be encrypted or shared. `send` then opens a private, unencrypted one."""
        reason = "You are admitted. Accept the bot's invite to a direct chat."
        MatrixClient.from_values(http, values).call("POST", "rooms", dm.chat_id, "leave", json={"reason": reason})

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        return ["The bot joins rooms that you invite it to. Notices and approvals use an unencrypted one."]


def _fetch_bot_id(client: MatrixClient) -> str:
    if not (bot := get_match(r"@[!-~]{3,254}", client.call("GET", "account", "whoami"), "user_id")):
        raise ProviderFailure("The Matrix homeserver did not say whose token this is.", "Check MATRIX_HOMESERVER.")
    return bot


CHANNEL = Matrix()
