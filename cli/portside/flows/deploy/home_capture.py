"""What snapshots, backups and moves use to copy an agent's home: a pipe, a disk guard and a progress counter."""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from portside.domain.wording import format_size
from portside.errors import Failure
from portside.files import make_private_dir
from portside.flows.core import host

CHUNK_BYTES = 1 << 20
# The disk space that a copy leaves free, since a running agent may be writing to the same disk.
RESERVE_MB = 64


def run_piped(write: Callable[[IO[bytes]], object], read: Callable[[IO[bytes]], object]) -> None:
    """Run `write` and `read` at the two ends of a pipe. Raise the first error, since it causes any later one."""
    errors: list[Exception] = []
    read_end, write_end = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:
            try:
                with suppress(BrokenPipeError):
                    write(pipe)
            except Exception as error:
                errors.append(error)

    writer = threading.Thread(target=feed, daemon=True)
    with os.fdopen(read_end, "rb") as pipe:
        writer.start()
        try:
            read(pipe)
            # An archive's padding may be left unread.
            while pipe.read(CHUNK_BYTES):
                pass
        except (Failure, OSError) as error:
            errors.append(error)
    writer.join()
    if errors:
        raise errors[0]


class SpaceCheckedWriter:
    """Writes a stream of unknown size, and raises `error` once less than the reserve is free."""

    def __init__(self, sink: IO[bytes], folder: Path, error: Failure, reserve_mb: int = RESERVE_MB) -> None:
        self._sink, self._folder, self._error, self._reserve_mb = sink, folder, error, reserve_mb
        self._unchecked = CHUNK_BYTES

    def write(self, data: bytes) -> None:
        self._unchecked += len(data)
        if self._unchecked >= CHUNK_BYTES:
            self._unchecked = 0
            if host.get_free_mb(self._folder) < self._reserve_mb:
                raise self._error
        self._sink.write(data)


def open_scratch(folder: Path) -> IO[bytes]:
    """Open a temporary file in `folder`, since /tmp may be memory. It has no name, so a kill leaves nothing."""
    return tempfile.TemporaryFile(dir=make_private_dir(folder))


def make_counter(show: Callable[[str], None], total: int = 0) -> Callable[[int], None]:
    """Return a function that adds to a count of bytes, and shows the count."""
    done, due = 0, 0.0

    def advance(size: int) -> None:
        nonlocal done, due
        done += size
        # Formatting each step would take longer than copying a small file.
        if size >= CHUNK_BYTES or time.monotonic() >= due:
            due = time.monotonic() + 0.05
            show(f"{format_size(min(done, total))} of {format_size(total)}" if total else format_size(done))

    return advance
