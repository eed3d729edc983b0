"""Long copies: they show how far they are, and end before the disk is full."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from portside.files import make_private_dir
from portside.flows.core import host
from portside.services import Services

# What stays free, since a running agent may be writing to the same disk.
RESERVE_MB = 64
_CHECK_EVERY_BYTES = 16 << 20


def format_size(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB" if size >= 1 << 20 else f"{-(-size >> 10)} KB"


def make_counter(detail: Callable[[str], None], total: int = 0) -> Callable[[int], None]:
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        detail(format_size(min(done, total)) + f" of {format_size(total)}" if total else format_size(done))

    return advance


def open_scratch(services: Services) -> IO[bytes]:
    """It has no name, so a kill leaves nothing. /tmp may be memory."""
    return tempfile.TemporaryFile(dir=make_private_dir(services.store.home))


def require_space(services: Services, size: int) -> None:
    host.require_space(services.store.home, (size >> 20) + RESERVE_MB, "PORTSIDE_HOME")


class SpaceCheckedWriter:
    """A sink for a stream whose size is not known beforehand."""

    def __init__(self, sink: IO[bytes], folder: Path, make_error: Callable[[], Exception]) -> None:
        self._sink, self._folder, self._make_error = sink, folder, make_error
        self._unchecked = _CHECK_EVERY_BYTES

    def write(self, data: bytes) -> None:
        self._unchecked += len(data)
        if self._unchecked >= _CHECK_EVERY_BYTES:
            self._unchecked = 0
            if host.get_free_mb(self._folder) < RESERVE_MB:
                raise self._make_error()
        self._sink.write(data)
