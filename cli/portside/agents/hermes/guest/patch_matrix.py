"""Hides strangers' invites from Hermes, which would decline one and then join the room anyway as a pending invite."""

import os
from typing import Any

from mautrix.client import Client

_sync = Client.sync


def _is_admitted(bot: str, invite: dict[str, Any]) -> bool:
    allowed = os.environ.get("MATRIX_ALLOWED_USERS", "").split(",")
    events = invite.get("invite_state", {}).get("events", [])
    return "*" in allowed or any(event.get("state_key") == bot and event.get("sender") in allowed for event in events)


async def _sync_admitted(client: Any, *arguments: Any, **options: Any) -> Any:
    batch = await _sync(client, *arguments, **options)
    if invites := batch.get("rooms", {}).get("invite"):
        batch["rooms"]["invite"] = {room: data for room, data in invites.items() if _is_admitted(client.mxid, data)}
    return batch


Client.sync = _sync_admitted
