"""The frames between host and guest: one byte of kind, four of length, then the payload."""

import contextlib
import selectors
import socket
import struct
import threading
import time
from typing import Protocol

REQUEST, STDIN, RESIZE, STDOUT, STDERR, EXIT = (bytes([kind]) for kind in b"qiroex")
# In place of a request: a port to connect to. The same kind comes back once that is done, and plain bytes follow.
CONNECT = b"d"
# Only a session uses these, since its stream may show neither an end of input nor that the peer has gone.
HANDSHAKE, HEARTBEAT, GOODBYE, TUNNEL, STAGE = (bytes([kind]) for kind in b"gpbcs")
HEARTBEAT_SECONDS = 15.0
IDLE_TIMEOUT = 120.0
CHUNK = 64 * 1024
_HEADER = struct.Struct("!cI")
_MAX_FRAME_BYTES = 4 << 20
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SocketLike(Protocol):
    def fileno(self) -> int: ...
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...


class FramedSocket:
    def __init__(self, connection: SocketLike, idle_timeout: float | None = None) -> None:
        self._connection = connection
        self._idle_timeout = idle_timeout
        self._send_lock, self._receive_lock = threading.Lock(), threading.Lock()
        self._ended = threading.Event()

    def send(self, kind: bytes, payload: bytes) -> None:
        with self._send_lock:
            self._connection.sendall(_HEADER.pack(kind, len(payload)) + payload)

    def receive(self, deadline: float | None = None) -> tuple[bytes, bytes]:
        """Raise EOFError when the other side has gone or fallen silent, and TimeoutError at the monotonic deadline."""
        with self._receive_lock:
            while not self._ended.is_set():
                try:
                    kind, length = _HEADER.unpack(self._read_exactly(_HEADER.size, deadline))
                    if length > _MAX_FRAME_BYTES or kind == GOODBYE:
                        break
                    payload = self._read_exactly(length, deadline)
                except (EOFError, ConnectionError):
                    break
                if kind != HEARTBEAT:
                    return kind, payload
            self._ended.set()
            raise EOFError

    def keep_alive(self) -> None:
        def send_heartbeats() -> None:
            with contextlib.suppress(OSError):
                while not self._ended.wait(HEARTBEAT_SECONDS):
                    self.send(HEARTBEAT, b"")

        threading.Thread(target=send_heartbeats, daemon=True).start()

    def send_goodbye(self) -> None:
        """Send GOODBYE if that does not block."""
        self._ended.set()
        if self._send_lock.acquire(timeout=0.1):
            with contextlib.suppress(OSError):
                if self._is_ready(selectors.EVENT_WRITE, 0):
                    self._connection.sendall(_HEADER.pack(GOODBYE, 0))
            self._send_lock.release()

    def _read_exactly(self, length: int, deadline: float | None) -> bytes:
        data = bytearray()
        while len(data) < length:
            self._wait_readable(deadline)
            more = self._connection.recv(length - len(data))
            if not more:
                raise EOFError
            data += more
        return bytes(data)

    def _wait_readable(self, deadline: float | None) -> None:
        if deadline is not None and (left := deadline - time.monotonic()) <= (self._idle_timeout or left):
            if left <= 0 or not self._is_ready(selectors.EVENT_READ, left):
                raise TimeoutError
        elif self._idle_timeout and not self._is_ready(selectors.EVENT_READ, self._idle_timeout):
            raise EOFError

    def _is_ready(self, event: int, timeout: float) -> bool:
        if (descriptor := self._connection.fileno()) < 0:
            raise ConnectionAbortedError
        with _Selector() as selector:
            selector.register(descriptor, event)
            return bool(selector.select(timeout))


def tunnel(wire: FramedSocket, local: socket.socket) -> None:
    """Join a socket to the one at the wire's other end, half-closes included, until either closes."""

    def outward() -> None:
        with contextlib.suppress(OSError):
            while data := local.recv(CHUNK):
                wire.send(TUNNEL, data)
        with contextlib.suppress(OSError):
            wire.send(TUNNEL, b"")
            try:
                local.send(b"")
            except OSError:
                # The local peer has closed fully, and not only for writing.
                wire.send(GOODBYE, b"")

    sender = threading.Thread(target=outward, daemon=True)
    sender.start()
    with contextlib.suppress(EOFError, OSError):
        while data := wire.receive()[1]:
            local.sendall(data)
        local.shutdown(socket.SHUT_WR)
        # A heartbeat that cannot be sent shows that nobody waits for the rest.
        while sender.is_alive():
            wire.send(HEARTBEAT, b"")
            sender.join(HEARTBEAT_SECONDS)
    with contextlib.suppress(OSError):
        local.shutdown(socket.SHUT_RDWR)
    sender.join(1)
