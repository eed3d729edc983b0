"""The messages at the door: one byte of kind, four of length, then the payload."""

import socket
import struct
import threading

REQUEST, INPUT, RESIZE, OUTPUT, ERRORS, EXIT = (bytes([kind]) for kind in b"qiroex")
# In place of a request: a port to connect to. The same kind comes back once that is done, and plain bytes follow.
DIAL = b"d"
CHUNK = 64 * 1024
_HEAD = struct.Struct("!cI")
_LARGEST = 4 << 20


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    def send(self, kind: bytes, payload: bytes) -> None:
        with self._sending:
            self._connection.sendall(_HEAD.pack(kind, len(payload)) + payload)

    def receive(self) -> tuple[bytes, bytes]:
        """Raise EOFError when the other side has gone."""
        kind, length = _HEAD.unpack(self._exactly(_HEAD.size))
        if length > _LARGEST:
            raise EOFError
        return kind, self._exactly(length)

    def _exactly(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            more = self._connection.recv(length - len(data))
            if not more:
                raise EOFError
            data += more
        return data
