"""What the proxy has seen: sightings and catches for collection and lines for the log, all folded and bounded."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Literal

from portside.egress.hosts import Endpoint
from portside.egress.policy import InviteMatch, ProxyEvent
from portside.redact import redact

EventKind = Literal["refused", "unreachable", "tls", "reply", "port", "group", "chat", "token"]

# Of each status, for each owner.
MAX_PINNED = 500
_MAX_EVENTS = 200
_MAX_LINES_PER_MINUTE = 20
_MAX_MATCHES = 64
_MAX_MATCH_TEXT = 4 << 20


class EventLog:
    """Written by the proxy's thread, and read by any."""

    def __init__(self, log: Callable[[str], None], saved: Iterable[ProxyEvent] = ()) -> None:
        self._write_log = log
        self._lock = threading.Lock()
        self._events: dict[tuple[EventKind, str, int, str, int], ProxyEvent] = {}
        self._pinned: dict[tuple[str, int, str, str], ProxyEvent] = {}
        self._logged: set[str] = set()
        self._matches: list[InviteMatch] = []
        self._minute_began = time.monotonic()
        for sighting in sorted(saved, key=lambda sighting: sighting.last_seen):
            self._add(sighting)

    def list_events(self) -> list[ProxyEvent]:
        """What has been learned, and then the rest, oldest first."""
        with self._lock:
            return [*self._pinned.values(), *self._events.values()]

    def list_pinned(self, owner: str) -> list[ProxyEvent]:
        with self._lock:
            return [sighting for sighting in self._pinned.values() if sighting.owner == owner]

    def pin(self, event: ProxyEvent) -> None:
        """Keep a sighting apart from those that the agent can make at will, so that no flood pushes it out."""
        key = (event.owner, event.status, event.detail, event.person)
        with self._lock:
            self._pinned[key] = self._pinned.pop(key, event)
            alike = [each for each in self._pinned if each[:2] == key[:2]]
            if len(alike) > MAX_PINNED:
                del self._pinned[alike[0]]

    def record(
        self,
        kind: EventKind,
        endpoint: Endpoint,
        owner: str,
        *,
        status: int = 0,
        detail: str = "",
        remedy: str = "",
        person: str = "",
    ) -> None:
        host, port = endpoint.host, endpoint.port
        self._add(ProxyEvent(kind, host, port, owner, status, redact(detail), 1, time.time(), remedy, person))

    def set_reply_detail(self, endpoint: Endpoint, owner: str, status: int, detail: str) -> None:
        """A reply is noted when its head comes, and its reason comes later, in the body."""
        key: tuple[EventKind, str, int, str, int] = ("reply", endpoint.host, endpoint.port, owner, status)
        with self._lock:
            if key in self._events:
                self._events[key] = replace(self._events[key], detail=detail)

    def clear_replies(self, owners: Collection[str]) -> None:
        with self._lock:
            self._events = {key: s for key, s in self._events.items() if s.kind != "reply" or s.owner not in owners}

    def clear_model_faults(self, owner: str, keep: str = "") -> None:
        """Forget the owner's failed chat calls, except those with the fault `keep`."""
        with self._lock:
            for key, seen in list(self._events.items()):
                if (seen.kind, seen.owner) == ("chat", owner) and seen.detail != keep:
                    del self._events[key]

    def add_match(self, match: InviteMatch) -> None:
        """When there is no room, the newest gives way, since the first to present a code wins."""
        with self._lock:
            texts = [each.text for each in self._matches]
            fits = len(texts) < _MAX_MATCHES and sum(map(len, [*texts, match.text])) <= _MAX_MATCH_TEXT
            if fits and match.text not in texts:
                self._matches.append(match)
        if not fits:
            self.log("Too many messages held an invite's code, and one was passed over.")

    def take_matches(self) -> list[InviteMatch]:
        """Oldest first, and each only once."""
        with self._lock:
            taken, self._matches = self._matches, []
        return taken

    def log(self, line: str) -> None:
        """Log a line at most once a minute, and only so many lines in all."""
        if time.monotonic() - self._minute_began > 60:
            self._minute_began = time.monotonic()
            self._logged.clear()
        if line in self._logged or len(self._logged) > _MAX_LINES_PER_MINUTE:
            return
        self._logged.add(line)
        if len(self._logged) > _MAX_LINES_PER_MINUTE:
            line = "The proxy has more to report than it will log this minute."
        with contextlib.suppress(OSError, ValueError):  # A full disk or a closed log must not stop the traffic.
            self._write_log(redact(line))

    def _add(self, event: ProxyEvent) -> None:
        if event.is_pinned:
            self.pin(event)
            return
        subject = event.detail if event.kind == "group" else event.host
        key = (event.kind, subject, event.port, event.owner, event.status)
        with self._lock:
            before = self._events.pop(key, None)
            if before:
                # A reply's reason comes after its head, and the last one stands until then.
                detail = event.detail or before.detail
                event = replace(event, count=event.count + before.count, detail=detail)
            self._events[key] = event
            if len(self._events) > _MAX_EVENTS:
                # The commonest kind gives way, so that a run of refusals cannot push out a provider's 401.
                [(commonest, _)] = Counter(seen.kind for seen in self._events.values()).most_common(1)
                del self._events[next(old for old in self._events if old[0] == commonest)]
