"""The host's end of one `guest.session`, which is how a container is reached."""

import contextlib
import json
import math
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from portside.engines import guest_client
from portside.engines.guest import frames
from portside.engines.guest.frames import CHUNK, CONNECT, EXIT, HANDSHAKE, REQUEST, STDERR, STDIN, STDOUT, FramedSocket
from portside.errors import Failure
from portside.spec import HOME

_GUEST_ENV = {"HOME": HOME, "LANG": "C.UTF-8"}
_MAX_STDERR_BYTES = 4096
DOCTOR_REMEDY = "Check it with `portside doctor`, then try again."


class StreamClosed(Failure):
    """The stream ended before its command did."""

    def __init__(self) -> None:
        super().__init__("The connection to the sandbox's container broke off.", DOCTOR_REMEDY)


class GuestConnection(contextlib.AbstractContextManager["GuestConnection"]):
    """A session over a stream, which it owns and closes."""

    def __init__(self, stream: socket.socket) -> None:
        stream.settimeout(None)
        self._stream = stream
        self.wire = FramedSocket(stream, frames.IDLE_TIMEOUT)
        self.clock_skew = 0.0

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.wire.send_goodbye()
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self._stream.close()

    def read_handshake(self, timeout: float) -> bool:
        """Return False if the program never started. Raise TimeoutError if it stays silent."""
        try:
            kind, payload = FramedSocket(self._stream).receive(time.monotonic() + timeout)
            skew = float(json.loads(payload)["time"]) - time.time()
        except (EOFError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
            return False
        self.clock_skew = skew if math.isfinite(skew) else 0
        self.wire.keep_alive()
        return kind == HANDSHAKE

    def connect(self, address: int | str, timeout: float) -> socket.socket | None:
        """Tunnel to a port or socket path inside. The session ends with the returned socket, or at once on None."""
        try:
            self.wire.send(CONNECT, json.dumps(address).encode())
            self.wire.receive(time.monotonic() + timeout)
        except (EOFError, OSError):
            self.close()
            return None
        ours, theirs = socket.socketpair()

        def relay() -> None:
            with self, ours:
                frames.tunnel(self.wire, ours)

        threading.Thread(target=relay, daemon=True).start()
        theirs.settimeout(timeout)
        return theirs

    def stage_files(self, files: Mapping[str, str]) -> None:
        """Send files, by path, for the guest to write before it serves the next request."""
        try:
            for path, text in files.items():
                self.wire.send(frames.STAGE, json.dumps([path, text], ensure_ascii=False).encode())
        except OSError:
            raise StreamClosed from None

    def run(self, command: Sequence[str], stdin: Iterable[bytes], timeout: float | None) -> "RemoteOutput":
        return RemoteOutput(self.wire, command, stdin, timeout)


class RemoteOutput(guest_client.ProgramOutput):
    """Output that ends only when its command has. Otherwise a read raises StreamClosed, or the error of `stdin`."""

    def __init__(self, wire: FramedSocket, command: Sequence[str], stdin: Iterable[bytes], limit: float | None) -> None:
        self._wire = wire
        self._deadline = time.monotonic() + limit if limit else None
        self._buffer = memoryview(b"")
        self._feed_error: Exception | None = None
        threading.Thread(target=self._feed, args=[command, stdin], daemon=True).start()

    def readinto(self, buffer: Any) -> int:
        while not self._buffer and self.exit_code is None:
            self._read_frame()
        size = min(len(buffer), len(self._buffer))
        buffer[:size], self._buffer = self._buffer[:size], self._buffer[size:]
        return size

    def _read_frame(self) -> None:
        try:
            kind, payload = self._wire.receive(self._deadline)
            if kind == EXIT:
                self.exit_code = guest_client.parse_exit_code(payload)
        except (EOFError, OSError, ValueError):
            raise self._feed_error or StreamClosed() from None
        if self._feed_error:
            raise self._feed_error
        if kind == STDOUT:
            self._buffer = memoryview(payload)
        elif kind == STDERR:
            self.stderr = (self.stderr + payload)[-_MAX_STDERR_BYTES:]

    def _feed(self, command: Sequence[str], stdin: Iterable[bytes]) -> None:
        # The reader reports a stream that has broken.
        with contextlib.suppress(OSError):
            self._wire.send(REQUEST, guest_client.encode_request(command, environment=_GUEST_ENV))
            for kind, payload in self._frame_input(stdin):
                self._wire.send(kind, payload)

    def _frame_input(self, stdin: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        try:
            for chunk in stdin:
                yield from ((STDIN, chunk[at : at + CHUNK]) for at in range(0, len(chunk), CHUNK))
        except Exception as error:
            self._feed_error = error
        # After an error, an end of input would make the guest take a part for the whole.
        yield frames.GOODBYE if self._feed_error else STDIN, b""
