"""Hides strangers' invites from Hermes, and tells a room that it cannot decrypt why it gets no answer.

Hermes would decline a stranger's invite, and then join the room anyway as a pending invite.
"""

import logging
import os
from contextlib import suppress
from typing import Any

from mautrix.client import Client
from mautrix.errors import MatrixError, MNotFound
from mautrix.util import background_task

_NOTICE = "I cannot read this room, because it is encrypted. Invite me to a new room with encryption off."
_KEY_NOTICE = "I cannot read that message, because its key did not reach me. Send it again, or use an unencrypted room."
# The room's account data remembers the notice across restarts. OpenClaw's patches/matrix.py uses the same mark.
_MARK = "portside.encryption_notice"
_KEY_SECONDS = 10
_sync = Client.sync
_told_rooms: set[tuple[str, str]] = set()
_told_sessions: set[str] = set()


def _is_admitted(bot: str, invite: dict[str, Any]) -> bool:
    allowed = os.environ.get("MATRIX_ALLOWED_USERS", "").split(",")
    events = invite.get("invite_state", {}).get("events", [])
    return "*" in allowed or any(event.get("state_key") == bot and event.get("sender") in allowed for event in events)


def _list_encrypted_messages(bot: str, room: dict[str, Any]) -> list[dict[str, Any]]:
    allowed = os.environ.get("MATRIX_ALLOWED_USERS", "").split(",")
    events = room.get("timeline", {}).get("events", [])
    messages = [event for event in events if event.get("type") == "m.room.encrypted" and event.get("sender") != bot]
    return [event for event in messages if "*" in allowed or event.get("sender") in allowed]


async def _tell_room(client: Any, room: str) -> None:
    known = {}
    try:
        with suppress(MNotFound):
            known = await client.get_account_data(_MARK, room)
        if not known.get("sent"):
            await client.send_notice(room, _NOTICE, txn_id="portside-encryption-notice", disable_encryption=True)
            await client.set_account_data(_MARK, {"sent": True}, room)
        _told_rooms.add((client.mxid, room))
    except MatrixError as error:
        logging.getLogger(__name__).warning("Cannot tell the encrypted room %s why there is no answer: %s", room, error)


async def _tell_room_without_key(client: Any, room: str, session: str) -> None:
    if await client.crypto.crypto_store.has_group_session(room, session):
        return
    if await client.crypto.wait_for_session(room, session, _KEY_SECONDS):
        return
    query = "SELECT 1 FROM crypto_megolm_inbound_session WHERE room_id=$1"
    if not await client.crypto.crypto_store.db.fetchval(query, room):
        await _tell_room(client, room)
    elif session not in _told_sessions:
        # Encryption has worked in this room, so the message was probably encrypted for the bot's previous device.
        _told_sessions.add(session)
        await client.send_notice(room, _KEY_NOTICE, disable_encryption=True)


def _remove_crypto_handlers(client: Any) -> None:
    """Hermes leaves the handlers of a failed start of encryption, which would publish keys for another's device."""
    for handlers in client.event_handlers.values():
        for handler in [handler for handler in handlers if hasattr(getattr(handler, "__self__", None), "crypto_store")]:
            del handlers[handler]


async def _sync_admitted(client: Any, *arguments: Any, **options: Any) -> Any:
    if not client.crypto:
        _remove_crypto_handlers(client)
    batch = await _sync(client, *arguments, **options)
    if invites := batch.get("rooms", {}).get("invite"):
        batch["rooms"]["invite"] = {room: data for room, data in invites.items() if _is_admitted(client.mxid, data)}
    for room, data in batch.get("rooms", {}).get("join", {}).items():
        if (client.mxid, room) in _told_rooms or not (messages := _list_encrypted_messages(client.mxid, data)):
            continue
        if not client.crypto:
            await _tell_room(client, room)
        elif options.get("since"):
            # The first sync is left out, since it holds old messages, whose keys a new device never had.
            session = str(messages[-1].get("content", {}).get("session_id"))
            background_task.create(_tell_room_without_key(client, room, session))
    return batch


Client.sync = _sync_admitted
