"""The room that the bot shares with its owner and nobody else."""

from contextlib import suppress
from typing import Any

from portside.channels import json_fields
from portside.channels.matrix.client import MatrixClient, MatrixRefusal
from portside.errors import ProviderFailure

_MAX_ROOMS = 50


def ensure_direct_room(client: MatrixClient, bot: str, owner: str) -> str:
    """Found, or else made. `m.direct` is only a hint: others may have been let in since."""
    marked = _list_dm_rooms(_get_direct_chats(client, bot), owner)
    joined = sorted(client.list_rooms(), key=lambda room: (room not in marked, room))
    by_membership: dict[str, str] = {}
    for room in joined[:_MAX_ROOMS]:
        membership = _get_dm_membership(client, room, bot, owner)
        if membership == "join":
            return room
        by_membership.setdefault(membership, room)
    if "invite" in by_membership:
        return by_membership["invite"]
    if "leave" in by_membership:
        client.call("POST", "rooms", by_membership["leave"], "invite", json={"user_id": owner})
        return by_membership["leave"]
    room = create_room(client, owner)
    with suppress(ProviderFailure):
        mark_direct(client, bot, owner, room)
    return room


def create_room(client: MatrixClient, person: str) -> str:
    wanted = {"preset": "trusted_private_chat", "is_direct": True, "invite": [person]}
    room = json_fields.get_str(client.call("POST", "createRoom", json=wanted), "room_id")
    if not room:
        raise ProviderFailure("The Matrix homeserver made no room.", "Invite the bot to a room with encryption off.")
    return room


def mark_direct(client: MatrixClient, bot: str, owner: str, room: str) -> None:
    """In any other room the agents wait to be mentioned."""
    known = _get_direct_chats(client, bot)
    rooms = list(dict.fromkeys([room, *_list_dm_rooms(known, owner)]))
    client.call("PUT", "user", bot, "account_data", "m.direct", json=known | {owner: rooms})


def _get_direct_chats(client: MatrixClient, bot: str) -> dict[str, Any]:
    try:
        return client.call("GET", "user", bot, "account_data", "m.direct")
    except MatrixRefusal:
        return {}


def _list_dm_rooms(chats: dict[str, Any], owner: str) -> list[str]:
    return [room for room in json_fields.get_list(chats, owner) if isinstance(room, str)]


def _get_dm_membership(client: MatrixClient, room: str, bot: str, owner: str) -> str:
    """The owner's, in a plain room that no third person has been let into or can enter. Otherwise empty."""
    # First, since a public room's list of members can be huge.
    if client.get_state(room, "m.room.join_rules").get("join_rule") != "invite":
        return ""
    events = json_fields.get_list(client.call("GET", "rooms", room, "members", expect="chunk"), "chunk")
    members = {
        json_fields.get_str(event, "state_key"): json_fields.get_str(event, "content", "membership") for event in events
    }
    if members.keys() != {bot, owner} or client.get_state(room, "m.room.encryption"):
        return ""
    is_public = client.get_state(room, "m.room.history_visibility").get("history_visibility") == "world_readable"
    return "" if is_public else members[owner]
