"""What the proxy has seen: sightings and catches for collection and lines for the log, all folded and bounded."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Literal

from portside.egress.hosts import Endpoint
from portside.egress.policy import Catch, Sighting
from portside.redact import redact

Kind = Literal["refused", "unreachable", "tls", "reply", "port", "group", "chat", "token"]

# Of each status, for each owner.
MOST_LEARNED = 500
_MOST_SIGHTINGS = 200
_LINES_A_MINUTE = 20
_MOST_CATCHES = 64
_MOST_CAUGHT_TEXT = 4 << 20


class Journal:
    """Written by the proxy's thread, and read by any."""

    def __init__(self, log: Callable[[str], None], earlier: Iterable[Sighting] = ()) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._seen: dict[tuple[Kind, str, int, str, int], Sighting] = {}
        self._learned: dict[tuple[str, int, str, str], Sighting] = {}
        self._said: set[str] = set()
        self._catches: list[Catch] = []
        self._minute_began = time.monotonic()
        for sighting in sorted(earlier, key=lambda sighting: sighting.last_seen):
            self._add(sighting)

    def sightings(self) -> list[Sighting]:
        """What has been learned, and then the rest, oldest first."""
        with self._lock:
            return [*self._learned.values(), *self._seen.values()]

    def learned(self, owner: str) -> list[Sighting]:
        with self._lock:
            return [sighting for sighting in self._learned.values() if sighting.owner == owner]

    def learn(self, sighting: Sighting) -> None:
        """Keep a sighting apart from those that the agent can make at will, so that no flood pushes it out."""
        key = (sighting.owner, sighting.status, sighting.detail, sighting.person)
        with self._lock:
            self._learned[key] = self._learned.pop(key, sighting)
            alike = [each for each in self._learned if each[:2] == key[:2]]
            if len(alike) > MOST_LEARNED:
                del self._learned[alike[0]]

    def note(
        self,
        kind: Kind,
        endpoint: Endpoint,
        owner: str,
        *,
        status: int = 0,
        detail: str = "",
        remedy: str = "",
        person: str = "",
    ) -> None:
        host, port = endpoint.host, endpoint.port
        self._add(Sighting(kind, host, port, owner, status, redact(detail), 1, time.time(), remedy, person))

    def describe_reply(self, endpoint: Endpoint, owner: str, status: int, detail: str) -> None:
        """A reply is noted when its head comes, and its reason comes later, in the body."""
        key: tuple[Kind, str, int, str, int] = ("reply", endpoint.host, endpoint.port, owner, status)
        with self._lock:
            if key in self._seen:
                self._seen[key] = replace(self._seen[key], detail=detail)

    def forget_replies(self, owners: Collection[str]) -> None:
        with self._lock:
            self._seen = {key: s for key, s in self._seen.items() if s.kind != "reply" or s.owner not in owners}

    def forget_chats(self, owner: str, keep: str = "") -> None:
        """Forget the owner's failed chat calls, except those with the fault `keep`."""
        with self._lock:
            for key, seen in list(self._seen.items()):
                if (seen.kind, seen.owner) == ("chat", owner) and seen.detail != keep:
                    del self._seen[key]

    def keep_catch(self, catch: Catch) -> None:
        """When there is no room, the newest gives way, since the first to present a code wins."""
        with self._lock:
            texts = [each.text for each in self._catches]
            fits = len(texts) < _MOST_CATCHES and sum(map(len, [*texts, catch.text])) <= _MOST_CAUGHT_TEXT
            if fits and catch.text not in texts:
                self._catches.append(catch)
        if not fits:
            self.say("Too many messages held an invite's code, and one was passed over.")

    def take_catches(self) -> list[Catch]:
        """Oldest first, and each only once."""
        with self._lock:
            taken, self._catches = self._catches, []
        return taken

    def say(self, line: str) -> None:
        """Log a line at most once a minute, and only so many lines in all."""
        if time.monotonic() - self._minute_began > 60:
            self._minute_began = time.monotonic()
            self._said.clear()
        if line in self._said or len(self._said) > _LINES_A_MINUTE:
            return
        self._said.add(line)
        if len(self._said) > _LINES_A_MINUTE:
            line = "The proxy has more to report than it will log this minute."
        with contextlib.suppress(OSError, ValueError):  # A full disk or a closed log must not stop the traffic.
            self._log(redact(line))

    def _add(self, sighting: Sighting) -> None:
        if sighting.is_learned:
            self.learn(sighting)
            return
        subject = sighting.detail if sighting.kind == "group" else sighting.host
        key = (sighting.kind, subject, sighting.port, sighting.owner, sighting.status)
        with self._lock:
            before = self._seen.pop(key, None)
            if before:
                # A reply's reason comes after its head, and the last one stands until then.
                detail = sighting.detail or before.detail
                sighting = replace(sighting, count=sighting.count + before.count, detail=detail)
            self._seen[key] = sighting
            if len(self._seen) > _MOST_SIGHTINGS:
                # The commonest kind gives way, so that a run of refusals cannot push out a provider's 401.
                [(commonest, _)] = Counter(seen.kind for seen in self._seen.values()).most_common(1)
                del self._seen[next(old for old in self._seen if old[0] == commonest)]
