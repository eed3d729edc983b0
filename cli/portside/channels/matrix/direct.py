"""The room that the bot shares with its owner and nobody else."""

from contextlib import suppress
from typing import Any

from portside.channels import shapes
from portside.channels.matrix.client import Client, Refused
from portside.errors import ProviderFailure

_ROOMS_LOOKED_AT = 50


def direct_room(client: Client, bot: str, owner: str) -> str:
    """Found, or else made. `m.direct` is only a hint: others may have been let in since."""
    marked = _marked(_direct_chats(client, bot), owner)
    joined = sorted(client.joined_rooms(), key=lambda room: (room not in marked, room))
    by_membership: dict[str, str] = {}
    for room in joined[:_ROOMS_LOOKED_AT]:
        membership = _membership_if_private(client, room, bot, owner)
        if membership == "join":
            return room
        by_membership.setdefault(membership, room)
    if "invite" in by_membership:
        return by_membership["invite"]
    if "leave" in by_membership:
        client.call("POST", "rooms", by_membership["leave"], "invite", json={"user_id": owner})
        return by_membership["leave"]
    room = open_room(client, owner)
    with suppress(ProviderFailure):
        mark_direct(client, bot, owner, room)
    return room


def open_room(client: Client, person: str) -> str:
    wanted = {"preset": "trusted_private_chat", "is_direct": True, "invite": [person]}
    room = shapes.text(client.call("POST", "createRoom", json=wanted), "room_id")
    if not room:
        raise ProviderFailure("The Matrix homeserver made no room.", "Invite the bot to a room with encryption off.")
    return room


def mark_direct(client: Client, bot: str, owner: str, room: str) -> None:
    """In any other room the agents wait to be mentioned."""
    known = _direct_chats(client, bot)
    rooms = list(dict.fromkeys([room, *_marked(known, owner)]))
    client.call("PUT", "user", bot, "account_data", "m.direct", json=known | {owner: rooms})


def _direct_chats(client: Client, bot: str) -> dict[str, Any]:
    try:
        return client.call("GET", "user", bot, "account_data", "m.direct")
    except Refused:
        return {}


def _marked(chats: dict[str, Any], owner: str) -> list[str]:
    return [room for room in shapes.items(chats, owner) if isinstance(room, str)]


def _membership_if_private(client: Client, room: str, bot: str, owner: str) -> str:
    """The owner's, in a plain room that no third person has been let into or can enter. Otherwise empty."""
    # First, since a public room's list of members can be huge.
    if client.state(room, "m.room.join_rules").get("join_rule") != "invite":
        return ""
    events = shapes.items(client.call("GET", "rooms", room, "members", gives="chunk"), "chunk")
    members = {shapes.text(event, "state_key"): shapes.text(event, "content", "membership") for event in events}
    if members.keys() != {bot, owner} or client.state(room, "m.room.encryption"):
        return ""
    is_public = client.state(room, "m.room.history_visibility").get("history_visibility") == "world_readable"
    return "" if is_public else members[owner]
