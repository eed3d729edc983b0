"""The outer end of one `guest.session`, and the streams that pass through it."""

import contextlib
import io
import json
import math
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from portside.engines import guest_client
from portside.engines.guest import frames
from portside.engines.guest.frames import CHUNK, CONNECT, EXIT, HANDSHAKE, REQUEST, STDERR, STDIN, STDOUT, FramedSocket
from portside.errors import Failure
from portside.spec import HOME

_GUEST_ENV = {"HOME": HOME, "LANG": "C.UTF-8"}
_MAX_STDERR_BYTES = 4096


class StreamClosed(Failure):
    """The stream ended before its command did."""

    def __init__(self) -> None:
        super().__init__(
            "The connection to the sandbox's container broke off.", "Check it with `portside doctor`, then try again."
        )


class GuestConnection:
    """Owns the stream."""

    def __init__(self, stream: socket.socket) -> None:
        stream.settimeout(None)
        self._stream = stream
        self.wire = FramedSocket(stream, frames.IDLE_TIMEOUT)
        # How far the container's clock is ahead of ours, at least.
        self.clock_skew = 0.0

    def __enter__(self) -> "GuestConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.wire.send_goodbye()
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self._stream.close()

    def read_handshake(self, timeout: float) -> bool:
        """False if the program never started. TimeoutError if there is no telling."""
        try:
            kind, payload = FramedSocket(self._stream).receive(time.monotonic() + timeout)
            lead = float(json.loads(payload)["time"]) - time.time()
        except (EOFError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
            return False
        self.clock_skew = lead if math.isfinite(lead) else 0
        self.wire.keep_alive()
        return kind == HANDSHAKE

    def connect(self, address: int | str, timeout: float) -> socket.socket | None:
        """The session ends with the socket, or at once if there is none."""
        try:
            self.wire.send(CONNECT, json.dumps(address).encode())
            self.wire.receive(time.monotonic() + timeout)
        except (EOFError, OSError):
            self.close()
            return None
        ours, theirs = socket.socketpair()

        def attend() -> None:
            with self, ours:
                frames.tunnel(self.wire, ours)

        threading.Thread(target=attend, daemon=True).start()
        theirs.settimeout(timeout)
        return theirs

    def stage_files(self, files: Mapping[str, str]) -> None:
        """Have these written, by path, before the request that follows."""
        try:
            for path, text in files.items():
                self.wire.send(frames.STAGE, json.dumps([path, text], ensure_ascii=False).encode())
        except OSError:
            raise StreamClosed from None

    def run(self, command: Sequence[str], stdin: Iterable[bytes], timeout: float | None) -> "RemoteOutput":
        """Start one of Portside's own programs."""
        return RemoteOutput(self.wire, command, stdin, timeout)


class RemoteOutput(io.RawIOBase):
    """A command's output. It ends only once the command has: otherwise reading raises Cut, or what the feed raised."""

    def __init__(
        self, wire: FramedSocket, command: Sequence[str], stdin: Iterable[bytes], timeout: float | None
    ) -> None:
        self._wire = wire
        self._deadline = time.monotonic() + timeout if timeout else None
        self._buffer = memoryview(b"")
        self._stderr = b""
        self._feed_error: Exception | None = None
        self.exit_code: int | None = None
        self._feeder = threading.Thread(target=self._feed, args=[command, stdin], daemon=True)
        self._feeder.start()

    @property
    def error_message(self) -> str:
        return guest_client.last_line(self._stderr) or f"it ended with code {self.exit_code}"

    def readable(self) -> bool:
        return True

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
            self._stderr = (self._stderr + payload)[-_MAX_STDERR_BYTES:]

    def _feed(self, command: Sequence[str], stdin: Iterable[bytes]) -> None:
        if not self._send(REQUEST, guest_client.encode_request(command, environment=_GUEST_ENV)):
            return
        try:
            for piece in stdin:
                if not all(self._send(STDIN, piece[at : at + CHUNK]) for at in range(0, len(piece), CHUNK)):
                    return
        except Exception as error:
            self._feed_error = error
            # Not an end of input, which would pass a part off as the whole.
            self._send(frames.GOODBYE, b"")
        else:
            self._send(STDIN, b"")

    def _send(self, kind: bytes, payload: bytes) -> bool:
        try:
            self._wire.send(kind, payload)
        except OSError:
            return False
        return True


def read_chunks(source: IO[bytes]) -> Iterator[bytes]:
    while piece := source.read(CHUNK):
        yield piece
