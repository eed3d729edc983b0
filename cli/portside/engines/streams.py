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

from portside.engines import remote
from portside.engines.guest import frames
from portside.engines.guest.frames import CHUNK, DIAL, ERRORS, EXIT, GREETING, INPUT, OUTPUT, REQUEST, Wire
from portside.errors import Failure
from portside.spec import HOME

_OWN_ENVIRONMENT = {"HOME": HOME, "LANG": "C.UTF-8"}
_KEPT_ERRORS = 4096


class Cut(Failure):
    """The stream ended before its command did."""

    def __init__(self) -> None:
        super().__init__(
            "The connection to the sandbox's container broke off.", "Check it with `portside doctor`, then try again."
        )


class Session:
    """Owns the stream."""

    def __init__(self, stream: socket.socket) -> None:
        stream.settimeout(None)
        self._stream = stream
        self.wire = Wire(stream, frames.SILENCE_SECONDS)
        # How far the container's clock is ahead of ours, at least.
        self.clock_lead = 0.0

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.wire.part()
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        self._stream.close()

    def greeted(self, seconds: float) -> bool:
        """False if the program never started. TimeoutError if there is no telling."""
        try:
            kind, payload = Wire(self._stream).receive(time.monotonic() + seconds)
            lead = float(json.loads(payload)["time"]) - time.time()
        except (EOFError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
            return False
        self.clock_lead = lead if math.isfinite(lead) else 0
        self.wire.keep_alive()
        return kind == GREETING

    def dial(self, address: int | str, seconds: float) -> socket.socket | None:
        """The session ends with the socket, or at once if there is none."""
        try:
            self.wire.send(DIAL, json.dumps(address).encode())
            self.wire.receive(time.monotonic() + seconds)
        except (EOFError, OSError):
            self.close()
            return None
        ours, theirs = socket.socketpair()

        def attend() -> None:
            with self, ours:
                frames.carry(self.wire, ours)

        threading.Thread(target=attend, daemon=True).start()
        theirs.settimeout(seconds)
        return theirs

    def stage(self, files: Mapping[str, str]) -> None:
        """Have these written, by path, before the request that follows."""
        try:
            for path, text in files.items():
                self.wire.send(frames.STAGE, json.dumps([path, text], ensure_ascii=False).encode())
        except OSError:
            raise Cut from None

    def run(self, command: Sequence[str], feed: Iterable[bytes], seconds: float | None) -> "Run":
        """Start one of Portside's own programs."""
        return Run(self.wire, command, feed, seconds)


class Run(io.RawIOBase):
    """A command's output. It ends only once the command has: otherwise reading raises Cut, or what the feed raised."""

    def __init__(self, wire: Wire, command: Sequence[str], feed: Iterable[bytes], seconds: float | None) -> None:
        self._wire = wire
        self._deadline = time.monotonic() + seconds if seconds else None
        self._waiting = memoryview(b"")
        self._errors = b""
        self._feed_error: Exception | None = None
        self.exit_code: int | None = None
        self._feeder = threading.Thread(target=self._feed, args=[command, feed], daemon=True)
        self._feeder.start()

    @property
    def complaint(self) -> str:
        return remote.last_line(self._errors) or f"it ended with code {self.exit_code}"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._waiting and self.exit_code is None:
            self._take_frame()
        size = min(len(buffer), len(self._waiting))
        buffer[:size], self._waiting = self._waiting[:size], self._waiting[size:]
        return size

    def _take_frame(self) -> None:
        try:
            kind, payload = self._wire.receive(self._deadline)
            if kind == EXIT:
                self.exit_code = remote.exit_code(payload)
        except (EOFError, OSError, ValueError):
            raise self._feed_error or Cut() from None
        if self._feed_error:
            raise self._feed_error
        if kind == OUTPUT:
            self._waiting = memoryview(payload)
        elif kind == ERRORS:
            self._errors = (self._errors + payload)[-_KEPT_ERRORS:]

    def _feed(self, command: Sequence[str], feed: Iterable[bytes]) -> None:
        if not self._send(REQUEST, remote.request(command, environment=_OWN_ENVIRONMENT)):
            return
        try:
            for piece in feed:
                if not all(self._send(INPUT, piece[at : at + CHUNK]) for at in range(0, len(piece), CHUNK)):
                    return
        except Exception as error:
            self._feed_error = error
            # Not an end of input, which would pass a part off as the whole.
            self._send(frames.GOODBYE, b"")
        else:
            self._send(INPUT, b"")

    def _send(self, kind: bytes, payload: bytes) -> bool:
        try:
            self._wire.send(kind, payload)
        except OSError:
            return False
        return True


def pieces(source: IO[bytes]) -> Iterator[bytes]:
    while piece := source.read(CHUNK):
        yield piece
