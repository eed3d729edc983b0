"""Long copies: they show how far they are, and end before the disk is full."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from portside.files import private_folder
from portside.flows import host
from portside.supervisor.site import Site

# What stays free, since a running agent may be writing to the same disk.
SPARE_MB = 64
_LOOK_EVERY = 16 << 20


def size_text(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB" if size >= 1 << 20 else f"{-(-size >> 10)} KB"


def counter(detail: Callable[[str], None], total: int = 0) -> Callable[[int], None]:
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        detail(size_text(min(done, total)) + f" of {size_text(total)}" if total else size_text(done))

    return advance


def scratch(site: Site) -> IO[bytes]:
    """It has no name, so a kill leaves nothing. /tmp may be memory."""
    return tempfile.TemporaryFile(dir=private_folder(site.store.home))


def require(site: Site, size: int) -> None:
    host.require_room(site.store.home, (size >> 20) + SPARE_MB, "PORTSIDE_HOME")


class Guarded:
    """A sink for a stream whose size is not known beforehand."""

    def __init__(self, sink: IO[bytes], folder: Path, refusal: Callable[[], Exception]) -> None:
        self._sink, self._folder, self._refusal = sink, folder, refusal
        self._unchecked = _LOOK_EVERY

    def write(self, data: bytes) -> None:
        self._unchecked += len(data)
        if self._unchecked >= _LOOK_EVERY:
            self._unchecked = 0
            if host.free_mb(self._folder) < SPARE_MB:
                raise self._refusal()
        self._sink.write(data)
