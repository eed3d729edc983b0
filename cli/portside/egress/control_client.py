"""The supervisor's end of a proxy's control socket: one line of JSON asks, and one answers."""

import json
import socket
import threading
from typing import TypeVar

from portside import codec
from portside.egress.policy import InviteMatch, ProxyEvent

_TIMEOUT = 15.0
_MAX_REPLY_BYTES = 32 << 20

_Record = TypeVar("_Record")


class ProxyControlClient:
    """Owns the socket, and may be shared by threads. Once a call has raised OSError, every later one does."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_TIMEOUT)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self._lock = threading.Lock()

    def list_events(self) -> list[ProxyEvent]:
        """Oldest first."""
        return self._request("sightings", ProxyEvent)

    def take_matches(self) -> list[InviteMatch]:
        """Oldest first, and each only once."""
        return self._request("catches", InviteMatch)

    def close(self) -> None:
        self._reader.close()
        self._connection.close()

    def _request(self, command: str, kind: type[_Record]) -> list[_Record]:
        with self._lock:
            try:
                self._connection.sendall(json.dumps({"ask": command}).encode() + b"\n")
                found = json.loads(self._reader.readline(_MAX_REPLY_BYTES))[command]
                return [codec.decode(kind, each, ignore_unknown=True) for each in found]
            except (OSError, ValueError, KeyError, TypeError):
                # A late answer would be taken for the next question's.
                self.close()
                raise ConnectionError("The line to the proxy was cut.") from None
