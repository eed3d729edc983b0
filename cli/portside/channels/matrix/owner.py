"""Learns the owner: whoever sends the nonce in a room. Anyone can invite, so an invite alone proves nothing."""

import json
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from portside import channels
from portside.channels.base import OWNER_PATIENCE, new_nonce
from portside.channels.matrix.client import Client
from portside.channels.matrix.direct import mark_direct, open_room
from portside.errors import Failure, ProviderFailure
from portside.prompter import Prompter

Event = dict[str, Any]

_POLL_SECONDS = 20
_FILTER = json.dumps({"presence": {"types": []}, "room": {"timeline": {"limit": 50}, "ephemeral": {"types": []}}})


class OwnerSearch:
    def __init__(self, client: Client, bot: str, prompter: Prompter) -> None:
        self._client, self._bot, self._prompter = client, bot, prompter
        self._nonce = new_nonce()
        # The rooms that this search has entered, and those that it has given up on.
        self._entered: set[str] = set()
        self._dropped: set[str] = set()
        self._redirected: set[str] = set()
        self._hinted = False

    def run(self) -> str:
        try:
            room, owner = self._await_nonce()
            self._entered.discard(room)
            self._mark_direct(room, owner)
            return owner
        finally:
            for other in list(self._entered):
                self._leave(other, "This bot answers only its owner.")

    def _await_nonce(self) -> tuple[str, str]:
        deadline = time.monotonic() + OWNER_PATIENCE
        batch = self._sync()
        # What was said before the nonce existed is of no interest, but waiting invites are.
        batch.get("rooms", {}).pop("join", None)
        caption = f"Scan this, start a chat, and send {self._nonce} to become the owner."
        with self._prompter.showing_code(caption) as show:
            show(f"https://matrix.to/#/{quote(self._bot, safe='@:')}")
            while time.monotonic() < deadline:
                rooms = batch.get("rooms", {})
                for room, news in rooms.get("join", {}).items():
                    if owner := self._read(room, news.get("timeline", {}).get("events", [])):
                        return room, owner
                for room, news in rooms.get("invite", {}).items():
                    self._accept(room, news.get("invite_state", {}).get("events", []))
                batch = self._sync(since=batch.get("next_batch", ""), timeout=str(_POLL_SECONDS * 1000))
        raise Failure("Nobody sent the code in 10 minutes.", "Try again, or set MATRIX_ALLOWED_USERS.")

    def _sync(self, **query: str) -> dict[str, Any]:
        query |= {"filter": _FILTER, "set_presence": "offline"}
        return self._client.call("GET", "sync", wait=_POLL_SECONDS, params=query)

    def _accept(self, room: str, state: list[Event]) -> None:
        inviter = next((_person(event) for event in state if event.get("state_key") == self._bot), "")
        if any(event.get("type") == "m.room.encryption" for event in state):
            self._leave(room, "This bot cannot read encrypted rooms.")
            self._redirect(inviter)
            return
        # The invite may have been withdrawn, or be from a server that is gone.
        with suppress(ProviderFailure):
            self._client.call("POST", "join", room, json={})
            self._entered.add(room)
            self._dropped.discard(room)

    def _read(self, room: str, events: list[Event]) -> str:
        for event in events:
            sender = _person(event)
            if sender in ("", self._bot) or room in self._dropped:
                continue
            if event.get("type") == "m.room.encrypted":
                self._dropped.add(room)
                self._redirect(sender)
            elif event.get("type") == "m.room.message":
                if self._nonce in re.findall(r"[0-9a-z]+", str(event.get("content", {}).get("body")).lower()):
                    return sender
                if not self._hinted:
                    self._prompter.say(f"A message without the code was ignored. Send {self._nonce}")
                    self._hinted = True
        return ""

    def _redirect(self, person: str) -> None:
        """Most clients encrypt a new chat and offer no way not to, so the bot opens one of its own."""
        if not person:
            return
        encrypted = f"The room with {person} is encrypted, so the code cannot be read there."
        remedy = "Make a room with encryption off, invite the bot, and send"
        if person not in self._redirected:
            self._redirected.add(person)
            with suppress(ProviderFailure):
                self._entered.add(open_room(self._client, person))
                remedy = "Accept the bot's invite to a plain room, and there send"
        self._prompter.warn(encrypted, f"{remedy} {self._nonce}")

    def _mark_direct(self, room: str, owner: str) -> None:
        with suppress(ProviderFailure):
            if len(self._client.call("GET", "rooms", room, "joined_members").get("joined", ())) == 2:
                mark_direct(self._client, self._bot, owner, room)

    def _leave(self, room: str, reason: str) -> None:
        self._dropped.add(room)
        with suppress(ProviderFailure):
            self._client.call("POST", "rooms", room, "leave", json={"reason": reason})


def _person(event: Event) -> str:
    """Old ids may hold commas and other signs, which must not reach an allowlist or a terminal."""
    allowlist, sender = channels.manifest("matrix").allowlist, str(event.get("sender"))
    return sender if allowlist and re.fullmatch(allowlist.pattern, sender) else ""
