"""The supervisor's client for a proxy's control socket. Each request and each reply is one line of JSON."""

import json
import socket
import threading
from collections.abc import Mapping
from typing import TypeVar

from portside import codec
from portside.domain.events import ProxyEvent
from portside.domain.frames import FrameReply, FrameRequest
from portside.domain.logins import Tokens
from portside.egress.policy import InviteMatch
from portside.journal.table import JournalChanges

_TIMEOUT = 15.0
_MAX_REPLY_BYTES = 32 << 20

_Record = TypeVar("_Record")


class ProxyControlClient:
    """Owns the socket, and is thread-safe. After one call raises OSError, all later calls do too."""

    def __init__(self, connection: socket.socket, timeout: float = _TIMEOUT) -> None:
        connection.settimeout(timeout)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._lock = threading.Lock()

    def list_events(self) -> list[ProxyEvent]:
        return self._request("sightings", list[ProxyEvent])

    def take_matches(self) -> list[InviteMatch]:
        """Remove and return the invite matches, oldest first."""
        return self._request("catches", list[InviteMatch])

    def list_logins(self) -> dict[str, Tokens]:
        """Return the tokens of each login that the proxy has, by id."""
        return self._request("logins", dict[str, Tokens])

    def refresh_login(self, login_id: str, rejected: int | None) -> dict[str, Tokens]:
        """Like `list_logins`, once the proxy has refreshed this login if that is due."""
        return self._request("logins", dict[str, Tokens], refresh=login_id, rejected=rejected)

    def delete_dropped_logins(self) -> None:
        self._request("logins", dict[str, Tokens], delete_dropped=True)

    def read_journal(self, collected: Mapping[str, int]) -> JournalChanges:
        """Return the next rows that the host lacks. A proxy that is too old to keep a journal has none."""
        return self._request("journal", JournalChanges, otherwise={}, collected=collected)

    def send_frame(self, request: FrameRequest) -> FrameReply:
        return self._request("frame", FrameReply, otherwise={}, request=codec.encode(request))

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def _request(self, command: str, kind: type[_Record], otherwise: object = None, **arguments: object) -> _Record:
        with self._lock:
            try:
                self._connection.sendall(json.dumps({"ask": command, **arguments}).encode() + b"\n")
                records = json.loads(self._reader.readline(_MAX_REPLY_BYTES)).get(command, otherwise)
                return codec.decode(kind, records, ignore_unknown=True)
            except (OSError, ValueError, AttributeError, TypeError):
                # A late reply would be mistaken for the reply to the next request.
                self.close()
                raise ConnectionError("The control connection to the proxy was lost.") from None
