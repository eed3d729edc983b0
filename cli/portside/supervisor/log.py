"""A sandbox's log: the agent's output, and what the supervisor and the proxy have to say."""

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

_LARGEST = 4 << 20
_LONGEST_LINE = 16 << 10
# Bytes that one source may write at once, and then in each second.
_BURST = 1 << 20
_PACE = 128 << 10
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def line_of(source: str, text: str, at: float) -> str:
    # Cut last, so that no half of a secret is left.
    clean = redact(_COLOURS.sub("", text))[:_LONGEST_LINE]
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(at))} {source}: {clean}"


class Log:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "sandbox.log"
        self._older = folder / "sandbox.log.1"
        self._writing = threading.Lock()
        # For each source, when all that it has written would have been written at the pace.
        self._due: dict[str, float] = {}

    def write(self, source: str, text: str, at: float | None = None) -> str:
        """A full disk costs the line, never the bot. Without `at` the line is live, and a flood is held back."""
        line = line_of(source, text, at or time.time())
        with self._writing, contextlib.suppress(OSError):
            with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(f"{line}\n".encode(errors="replace"))
                size = file.tell()
            if size > _LARGEST:
                self.path.replace(self._older)
        if at is None:
            self._keep_pace(source, len(line))
        return line

    def _keep_pace(self, source: str, size: int) -> None:
        """An agent that prints without end then waits on its pipe, and takes neither the disk nor the proxy's time."""
        now = time.monotonic()
        due = self._due[source] = max(self._due.get(source, now), now) + size / _PACE
        if (ahead := due - now - _BURST / _PACE) > 0:
            time.sleep(ahead)

    def tail(self, count: int) -> list[str]:
        lines: deque[str] = deque(maxlen=count)
        for path in (self._older, self.path):
            with contextlib.suppress(FileNotFoundError), path.open(errors="replace") as file:
                lines.extend(line.rstrip("\n") for line in file)
        return list(lines)

    def follow(self) -> Iterator[str]:
        """Lines from now on, across rotations, until the sandbox is destroyed."""
        file = self._opened()
        if file:
            file.seek(0, os.SEEK_END)
        return self._lines_from(file)

    def _opened(self) -> BinaryIO | None:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            return None

    def _lines_from(self, file: BinaryIO | None) -> Iterator[str]:
        try:
            while self.path.parent.exists():
                newest = self._opened()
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
