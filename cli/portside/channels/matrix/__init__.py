"""Matrix, on any homeserver. Neither Portside nor the agents that it runs read encrypted rooms."""

from collections.abc import Iterator
from typing import Any

from portside.channels import shapes
from portside.channels.base import Approach, Channel, Invitation, Notice, Problem, Proof, Values
from portside.channels.matrix.client import Client, discover
from portside.channels.matrix.direct import direct_room
from portside.channels.matrix.owner import OwnerSearch
from portside.errors import ProviderFailure
from portside.net import Http
from portside.prompter import Prompter

_ROOMS_LOOKED_AT = 10


class Matrix(Channel):
    drops_repeats = True

    def completed(self, http: Http | None, values: Values) -> Values:
        return {"homeserver": discover(http, values["homeserver"])} if http else {}

    def prove(self, http: Http, values: Values) -> Proof:
        client = Client.of(http, values)
        bot = _bot_id(client)
        rooms = client.joined_rooms()
        problems = []
        if 0 < len(rooms) <= _ROOMS_LOOKED_AT and all(client.state(room, "m.room.encryption") for room in rooms):
            problems.append(
                Problem(
                    "channel.encrypted-room",
                    f"Every room that {bot} is in is encrypted, and the agent cannot read those.",
                    "Make a room with encryption off, and invite the bot to it.",
                )
            )
        return Proof(bot, bot, tuple(problems))

    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        return OwnerSearch(Client.of(http, values), proof.identity, prompter).run()

    def send(self, http: Http, values: Values, notice: Notice) -> None:
        client = Client.of(http, values, tries=1)
        room = direct_room(client, _bot_id(client), notice.owner)
        # The default push rules keep an `m.notice` from the phone. Without `m.mentions`, @room would be one.
        content = {"msgtype": "m.text", "body": notice.text, "m.mentions": {}}
        transaction = f"portside-{notice.digest}"
        client.call("PUT", "rooms", room, "send", "m.room.message", transaction, gives="event_id", json=content)

    def invitation(self, code: str, bot: Proof) -> Invitation:
        return Invitation(
            f"Make a private Matrix room named {code} and invite {bot.label or 'the bot'} to it. "
            "The bot then invites you to a chat of its own."
        )

    def approaches(self, delivery: Any, identity: str) -> Iterator[Approach]:
        """The bot joins no stranger's room. All that it sees of one is the invite, with the room's name."""
        for room, news in shapes.mapping(delivery, "rooms", "invite").items():
            events = shapes.items(news, "invite_state", "events")
            names = [each for each in events if shapes.text(each, "type") == "m.room.name"]
            members = [each for each in events if shapes.text(each, "type") == "m.room.member"]
            invites = [each for each in members if shapes.text(each, "content", "membership") == "invite"]
            # The homeserver puts the invite itself last, after what the inviter's server says of the room.
            if invites and (sender := shapes.person("matrix", invites[-1], "sender")):
                words = [shapes.text(each, "content", "name") for each in names if each.get("sender") == sender]
                yield Approach(sender, " ".join(words), room)

    def receive(self, http: Http, values: Values, approach: Approach) -> None:
        """Their room may be encrypted, or hold others. `send` opens one that is neither."""
        reason = "You are admitted. Accept the bot's invite to a direct chat."
        Client.of(http, values).call("POST", "rooms", approach.place, "leave", json={"reason": reason})

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        return ["The bot joins rooms that you invite it to. It cannot read encrypted ones."]


def _bot_id(client: Client) -> str:
    if not (bot := shapes.matching(r"@[!-~]{3,254}", client.call("GET", "account", "whoami"), "user_id")):
        raise ProviderFailure("The Matrix homeserver did not say whose token this is.", "Check MATRIX_HOMESERVER.")
    return bot


CHANNEL = Matrix()
