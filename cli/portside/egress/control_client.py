"""The supervisor's client for a proxy's control socket. Each request and each reply is one line of JSON."""

import json
import socket
import threading
from typing import TypeVar

from portside import codec
from portside.domain.events import ProxyEvent
from portside.egress.policy import InviteMatch

_TIMEOUT = 15.0
_MAX_REPLY_BYTES = 32 << 20

_Record = TypeVar("_Record")


class ProxyControlClient:
    """Owns the socket, and is thread-safe. After one call raises OSError, all later calls do too."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._lock = threading.Lock()

    def list_events(self) -> list[ProxyEvent]:
        return self._request("sightings", ProxyEvent)

    def take_matches(self) -> list[InviteMatch]:
        """Remove and return the invite matches, oldest first."""
        return self._request("catches", InviteMatch)

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def _request(self, command: str, kind: type[_Record]) -> list[_Record]:
        with self._lock:
            try:
                self._connection.sendall(json.dumps({"ask": command}).encode() + b"\n")
                records = json.loads(self._reader.readline(_MAX_REPLY_BYTES))[command]
                return [codec.decode(kind, record, ignore_unknown=True) for record in records]
            except (OSError, ValueError, KeyError, TypeError):
                # A late reply would be mistaken for the reply to the next request.
                self.close()
                raise ConnectionError("The control connection to the proxy was lost.") from None
