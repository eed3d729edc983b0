"""Turns a file or folder into a parcel."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from .folders import READING, closing
from .parcel import CHUNK, DEEPEST, Identity, Problem, blaming, identity, line, to_wire

Progress = Callable[[int, int], None]
_SPECIAL = "it is a socket, pipe or device"


def pack(
    path: str,
    barred: Collection[Identity] = (),
    progress: Progress = lambda *_: None,
    enter: Callable[[str], int] | None = None,
) -> Iterator[bytes]:
    """A link at `path` is followed. Those under it are packed as links. With `enter`, that opens its folder."""
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116 - Path drops a last slash
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise Problem("missing", path, "it is neither a file nor a folder")
        real = os.path.realpath(path)
        os.close(os.open(real, READING))
    except OSError as error:
        raise Problem("missing", path, error.strerror or "") from None
    return _Packer(barred, progress).parcel(real, enter)


class _Packer:
    def __init__(self, barred: Collection[Identity], progress: Progress) -> None:
        self._barred, self._progress = barred, progress
        self._done = self._total = 0

    def parcel(self, path: str, enter: Callable[[str], int] | None) -> Iterator[bytes]:
        self._total = self._size(path, 0)
        yield line("start", total=self._total)
        if enter is None:
            yield from self._entry(None, path, path, 0)
        else:
            folder, name = (path, ".") if os.path.isdir(path) else os.path.split(path)  # noqa: PTH112
            with blaming(folder, "missing"), closing(enter(folder)) as parent:
                yield from self._entry(parent, name, path, 0)
        yield line("end")

    def _size(self, path: str, depth: int) -> int:
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                return status.st_size
            if stat.S_ISDIR(status.st_mode) and identity(status) not in self._barred:
                if depth > DEEPEST:
                    raise Problem("deep")
                with os.scandir(path) as entries:
                    return sum(self._size(entry.path, depth + 1) for entry in entries)
        return 0

    def _entry(self, parent: int | None, name: str, path: str, depth: int) -> Iterator[bytes]:
        wired = to_wire(name) if depth else ""
        try:
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                yield line("link", name=wired, to=to_wire(os.readlink(name, dir_fd=parent)), mtime=status.st_mtime_ns)
                return
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                yield line("skipped", name=wired, reason=_SPECIAL)
                return
            descriptor = os.open(name, READING, dir_fd=parent)
        except OSError as error:
            yield line(
                "skipped" if isinstance(error, FileNotFoundError) else "unread", name=wired, reason=error.strerror
            )
            return
        with closing(descriptor), blaming(path, "system"):
            yield from self._content(descriptor, wired, path, depth)

    def _content(self, descriptor: int, wired: str, path: str, depth: int) -> Iterator[bytes]:
        status = os.fstat(descriptor)
        if identity(status) in self._barred:
            yield line("skipped", name=wired, reason="it is Portside's own")
            return
        if depth > DEEPEST:
            raise Problem("deep")
        is_folder = stat.S_ISDIR(status.st_mode)
        if not (is_folder or stat.S_ISREG(status.st_mode)):
            yield line("skipped", name=wired, reason=_SPECIAL)
            return
        yield line("folder" if is_folder else "file", name=wired, mode=status.st_mode & 0o777, mtime=status.st_mtime_ns)
        if is_folder:
            for child in sorted(os.listdir(descriptor)):
                yield from self._entry(descriptor, child, f"{path}/{child}", depth + 1)
        else:
            while data := os.read(descriptor, CHUNK):
                yield line("data", size=len(data))
                yield data
                self._done += len(data)
                self._progress(self._done, self._total)
        yield line("close")
