"""A sandbox's log, with the lines of the agent, the proxy and the supervisor."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from portside.redact import redact

_MAX_FILE_BYTES = 4 << 20
_MAX_LINE_LENGTH = 16 << 10
# Bytes that one source may write at once, and then in each second.
_BURST_BYTES = 1 << 20
_BYTES_PER_SECOND = 128 << 10
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def format_line(source: str, text: str, at: float) -> str:
    # Truncate after redacting, so that no half of a secret is left.
    clean = redact(_COLOURS.sub("", text))[:_MAX_LINE_LENGTH]
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(at))} {source}: {clean}"


class SandboxLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "sandbox.log"
        self._rotated = folder / "sandbox.log.1"
        self._lock = threading.Lock()
        # For each source, the time by which its lines so far would have been written at the allowed rate.
        self._due: dict[str, float] = {}

    def write(self, source: str, text: str, at: float | None = None) -> str:
        """Append a line and return it. A full disk loses only the line. Lines without `at` are rate-limited."""
        line = format_line(source, text, at or time.time())
        with self._lock, contextlib.suppress(OSError):
            with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(f"{line}\n".encode(errors="replace"))
                size = file.tell()
            if size > _MAX_FILE_BYTES:
                self.path.replace(self._rotated)
        if at is None:
            self._throttle(source, len(line))
        return line

    def _throttle(self, source: str, size: int) -> None:
        """Sleep if the source is over its rate, so that a flooding agent blocks on its pipe and fills no disk."""
        now = time.monotonic()
        due = self._due[source] = max(self._due.get(source, now), now) + size / _BYTES_PER_SECOND
        if (ahead := due - now - _BURST_BYTES / _BYTES_PER_SECOND) > 0:
            time.sleep(ahead)

    def tail(self, count: int) -> list[str]:
        lines: deque[str] = deque(maxlen=count)
        for path in (self._rotated, self.path):
            with contextlib.suppress(FileNotFoundError), path.open(errors="replace") as file:
                lines.extend(line.rstrip("\n") for line in file)
        return list(lines)

    def follow(self) -> Iterator[str]:
        """Yield new lines, across rotations, until the sandbox is destroyed."""
        file = self._open()
        if file:
            file.seek(0, os.SEEK_END)
        return self._follow_file(file)

    def _open(self) -> BinaryIO | None:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            return None

    def _follow_file(self, file: BinaryIO | None) -> Iterator[str]:
        try:
            while self.path.parent.exists():
                newest = self._open()
                if file:
                    yield from (line.decode(errors="replace").rstrip("\n") for line in file)
                if file and newest and os.path.sameopenfile(file.fileno(), newest.fileno()):
                    newest.close()
                elif newest:
                    if file:
                        file.close()
                    file = newest
                    continue
                time.sleep(0.2)
        finally:
            if file:
                file.close()
