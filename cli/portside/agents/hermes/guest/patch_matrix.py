"""Hermes turns down a stranger's invite, and then joins the room anyway as one that is pending. So it sees none."""

import os
from typing import Any

from mautrix.client import Client

_sync = Client.sync


def _admitted(bot: str, invite: dict[str, Any]) -> bool:
    allowed = os.environ.get("MATRIX_ALLOWED_USERS", "").split(",")
    events = invite.get("invite_state", {}).get("events", [])
    return "*" in allowed or any(each.get("state_key") == bot and each.get("sender") in allowed for each in events)


async def _without_strangers(client: Any, *arguments: Any, **options: Any) -> Any:
    batch = await _sync(client, *arguments, **options)
    if invites := batch.get("rooms", {}).get("invite"):
        batch["rooms"]["invite"] = {room: each for room, each in invites.items() if _admitted(client.mxid, each)}
    return batch


Client.sync = _without_strangers
