"""Finds the owner: whoever sends the nonce in a room. Anyone can invite the bot, so an invite proves nothing."""

import json
import re
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any
from urllib.parse import quote

from portside.channels import base, replies
from portside.channels.matrix.client import MatrixClient, MatrixRefusal
from portside.channels.matrix.direct import create_room, mark_direct
from portside.channels.polling import Poller
from portside.errors import Failure, ProviderFailure
from portside.parsing.json_fields import get_dict, get_list, get_str
from portside.prompter import Prompter

_POLL_SECONDS = 20
_JOIN_TRIES = 3
_FILTER = json.dumps({"presence": {"types": []}, "room": {"timeline": {"limit": 50}, "ephemeral": {"types": []}}})


class OwnerSearch:
    def __init__(self, client: MatrixClient, bot: str, prompter: Prompter) -> None:
        self._client, self._bot, self._prompter = client, bot, prompter
        self._nonce = base.new_nonce()
        # The rooms that this search has entered, and those that it has given up on.
        self._joined: set[str] = set()
        self._ignored: set[str] = set()
        # The people who have been offered an unencrypted room.
        self._redirected: set[str] = set()
        # The tries left to join each room. They are kept here, since a sync reports an invite only once.
        self._invites: dict[str, int] = {}
        self._since = ""
        self._say_once = cache(prompter.say)

    def run(self) -> str:
        try:
            room, owner = self._await_nonce()
            self._joined.discard(room)
            with suppress(ProviderFailure):
                if len(get_dict(self._client.call("GET", "rooms", room, "joined_members"), "joined")) == 2:
                    mark_direct(self._client, self._bot, owner, room)
            return owner
        finally:
            for other in list(self._joined):
                self._leave(other, "This bot answers only its owner.")

    def _await_nonce(self) -> tuple[str, str]:
        batches = Poller(self._prompter, base.OWNER_TIMEOUT).poll(self._sync)
        # Only the invites of the first sync matter, since its messages are older than the nonce.
        waiting = {"invite": get_dict(self._sync(), "invite")}
        caption = f"Scan this, start a chat, and send {self._nonce} to become the owner."
        with self._prompter.showing_code(caption) as show:
            show(f"https://matrix.to/#/{quote(self._bot, safe='@:')}")
            for rooms in chain([waiting], batches):
                for room, update in get_dict(rooms, "join").items():
                    if owner := self._find_nonce_sender(room, get_list(update, "timeline", "events")):
                        return room, owner
                for room, update in get_dict(rooms, "invite").items():
                    self._handle_invite(room, get_list(update, "invite_state", "events"))
                for room in list(self._invites):
                    self._join(room)
        raise Failure("Nobody sent the code in 10 minutes.", "Try again, or set MATRIX_ALLOWED_USERS.")

    def _sync(self) -> dict[str, Any]:
        """Return the rooms that have changed since the last call."""
        query = {"filter": _FILTER, "set_presence": "offline"}
        if self._since:
            query |= {"since": self._since, "timeout": "1000" if self._invites else str(_POLL_SECONDS * 1000)}
        batch = self._client.call("GET", "sync", wait=_POLL_SECONDS, expect="next_batch", params=query)
        self._since = get_str(batch, "next_batch") or self._since
        return get_dict(batch, "rooms")

    def _handle_invite(self, room: str, state: list[object]) -> None:
        if any(get_str(event, "type") == "m.room.encryption" for event in state):
            self._leave(room, "The code must be sent in an unencrypted room.")
            inviters = (_get_sender(event) for event in state if get_str(event, "state_key") == self._bot)
            self._offer_plain_room(next(inviters, ""))
        else:
            self._invites[room] = _JOIN_TRIES

    def _join(self, room: str) -> None:
        """Try to join the room. The invite may have been withdrawn, or be from a server that is gone."""
        tries_left = self._invites.pop(room) - 1
        try:
            self._client.call("POST", "join", room, json={})
        except ProviderFailure as failure:
            if tries_left and not isinstance(failure, MatrixRefusal):
                self._invites[room] = tries_left
        else:
            self._joined.add(room)
            self._ignored.discard(room)

    def _find_nonce_sender(self, room: str, events: list[object]) -> str:
        for event in events:
            sender, kind = _get_sender(event), get_str(event, "type")
            if sender in ("", self._bot) or room in self._ignored:
                continue
            if kind == "m.room.encrypted":
                self._ignored.add(room)
                self._offer_plain_room(sender)
            elif kind == "m.room.message":
                if self._nonce in re.findall(r"[0-9a-z]+", get_str(event, "content", "body").lower()):
                    return sender
                self._say_once(f"A message without the code was ignored. Send {self._nonce}")
        return ""

    def _offer_plain_room(self, person: str) -> None:
        """Invite the person to an unencrypted room, since most clients always encrypt a new chat."""
        if not person:
            return
        encrypted = f"The room with {person} is encrypted, so the code cannot be read there."
        remedy = "Make a room with encryption off, invite the bot, and send"
        if person not in self._redirected:
            self._redirected.add(person)
            with suppress(ProviderFailure):
                self._joined.add(create_room(self._client, person))
                remedy = "Accept the bot's invite to a plain room, and there send"
        self._prompter.warn(encrypted, f"{remedy} {self._nonce}")

    def _leave(self, room: str, reason: str) -> None:
        self._ignored.add(room)
        with suppress(ProviderFailure):
            self._client.call("POST", "rooms", room, "leave", json={"reason": reason})


def _get_sender(event: object) -> str:
    return replies.get_user_id("matrix", event, "sender")
