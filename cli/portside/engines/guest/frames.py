"""The messages at the door: one byte of kind, four of length, then the payload."""

import contextlib
import selectors
import socket
import struct
import threading
import time
from typing import Protocol

REQUEST, INPUT, RESIZE, OUTPUT, ERRORS, EXIT = (bytes([kind]) for kind in b"qiroex")
# In place of a request: a port to connect to. The same kind comes back once that is done, and plain bytes follow.
DIAL = b"d"
# Only in a session, whose stream may neither carry an end of input nor tell that the other side has gone.
GREETING, PULSE, GOODBYE, CARRY, STAGE = (bytes([kind]) for kind in b"gpbcs")
PULSE_SECONDS = 15.0
SILENCE_SECONDS = 120.0
CHUNK = 64 * 1024
_HEAD = struct.Struct("!cI")
_LARGEST = 4 << 20
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Channel(Protocol):
    def fileno(self) -> int: ...
    def recv(self, most: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...


class Wire:
    def __init__(self, connection: Channel, silence: float | None = None) -> None:
        self._connection = connection
        self._silence = silence
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._ended = threading.Event()

    def send(self, kind: bytes, payload: bytes) -> None:
        with self._sending:
            self._connection.sendall(_HEAD.pack(kind, len(payload)) + payload)

    def receive(self, deadline: float | None = None) -> tuple[bytes, bytes]:
        """Raise EOFError when the other side has gone or fallen silent, and TimeoutError at the monotonic deadline."""
        with self._receiving:
            while not self._ended.is_set():
                try:
                    kind, length = _HEAD.unpack(self._exactly(_HEAD.size, deadline))
                    if length > _LARGEST or kind == GOODBYE:
                        break
                    payload = self._exactly(length, deadline)
                except (EOFError, ConnectionError):
                    break
                if kind != PULSE:
                    return kind, payload
            self._ended.set()
            raise EOFError

    def keep_alive(self) -> None:
        def pulse() -> None:
            with contextlib.suppress(OSError):
                while not self._ended.wait(PULSE_SECONDS):
                    self.send(PULSE, b"")

        threading.Thread(target=pulse, daemon=True).start()

    def part(self) -> None:
        """Say goodbye, if that takes no waiting."""
        self._ended.set()
        if self._sending.acquire(timeout=0.1):
            with contextlib.suppress(OSError):
                if self._ready(selectors.EVENT_WRITE, 0):
                    self._connection.sendall(_HEAD.pack(GOODBYE, 0))
            self._sending.release()

    def _exactly(self, length: int, deadline: float | None) -> bytes:
        data = bytearray()
        while len(data) < length:
            self._wait(deadline)
            more = self._connection.recv(length - len(data))
            if not more:
                raise EOFError
            data += more
        return bytes(data)

    def _wait(self, deadline: float | None) -> None:
        if deadline is not None and (left := deadline - time.monotonic()) <= (self._silence or left):
            if left <= 0 or not self._ready(selectors.EVENT_READ, left):
                raise TimeoutError
        elif self._silence and not self._ready(selectors.EVENT_READ, self._silence):
            raise EOFError

    def _ready(self, event: int, seconds: float) -> bool:
        if (descriptor := self._connection.fileno()) < 0:
            raise ConnectionAbortedError
        with _Selector() as selector:
            selector.register(descriptor, event)
            return bool(selector.select(seconds))


def carry(wire: Wire, near: socket.socket) -> None:
    """Join a socket to the one at the wire's other end, half-closes included, until either is done with."""

    def outward() -> None:
        with contextlib.suppress(OSError):
            while data := near.recv(CHUNK):
                wire.send(CARRY, data)
        with contextlib.suppress(OSError):
            wire.send(CARRY, b"")
            try:
                near.send(b"")
            except OSError:
                # It has not just finished writing: it reads no more either.
                wire.send(GOODBYE, b"")

    sender = threading.Thread(target=outward, daemon=True)
    sender.start()
    with contextlib.suppress(EOFError, OSError):
        while data := wire.receive()[1]:
            near.sendall(data)
        near.shutdown(socket.SHUT_WR)
        # A pulse that cannot be sent shows that nobody waits for the rest.
        while sender.is_alive():
            wire.send(PULSE, b"")
            sender.join(PULSE_SECONDS)
    with contextlib.suppress(OSError):
        near.shutdown(socket.SHUT_RDWR)
    sender.join(1)
