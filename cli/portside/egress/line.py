"""The supervisor's end of a proxy's control socket: one line of JSON asks, and one answers."""

import json
import socket
import threading
from typing import TypeVar

from portside.egress.document import record
from portside.egress.policy import Catch, Sighting

_SECONDS = 15.0
_LONGEST_ANSWER = 32 << 20

_Record = TypeVar("_Record")


class Line:
    """Owns the socket, and may be shared by threads. Once a call has raised OSError, every later one does."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_SECONDS)
        self._connection = connection
        self._answers = connection.makefile("rb")
        self._asking = threading.Lock()

    def sightings(self) -> list[Sighting]:
        """Oldest first."""
        return self._ask("sightings", Sighting)

    def take_catches(self) -> list[Catch]:
        """Oldest first, and each only once."""
        return self._ask("catches", Catch)

    def close(self) -> None:
        self._answers.close()
        self._connection.close()

    def _ask(self, question: str, kind: type[_Record]) -> list[_Record]:
        with self._asking:
            try:
                self._connection.sendall(json.dumps({"ask": question}).encode() + b"\n")
                return [record(kind, each) for each in json.loads(self._answers.readline(_LONGEST_ANSWER))[question]]
            except (OSError, ValueError, KeyError, TypeError):
                # A late answer would be taken for the next question's.
                self.close()
                raise ConnectionError("The line to the proxy was cut.") from None
