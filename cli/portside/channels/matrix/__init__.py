"""Matrix, on any homeserver. Neither Portside nor the agents that it runs read encrypted rooms."""

import re

from portside.channels.base import Channel, Notice, Problem, Proof, Values
from portside.channels.matrix.client import Client, Refused, discover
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
        rooms = client.call("GET", "joined_rooms").get("joined_rooms", [])
        problems = []
        if 0 < len(rooms) <= _ROOMS_LOOKED_AT and all(_is_encrypted(client, room) for room in rooms):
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
        client.call("PUT", "rooms", room, "send", "m.room.message", f"portside-{notice.digest}", json=content)

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        return ["The bot joins rooms that you invite it to. It cannot read encrypted ones."]


def _bot_id(client: Client) -> str:
    bot = str(client.call("GET", "account", "whoami").get("user_id"))
    if not re.fullmatch(r"@[!-~]{3,254}", bot):
        raise ProviderFailure("The Matrix homeserver did not say whose token this is.", "Check MATRIX_HOMESERVER.")
    return bot


def _is_encrypted(client: Client, room: str) -> bool:
    try:
        return bool(client.call("GET", "rooms", room, "state", "m.room.encryption"))
    except Refused:
        return False


CHANNEL = Matrix()
