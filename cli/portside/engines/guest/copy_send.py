"""Packs a file or folder as a copy stream."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from .copy_protocol import CHUNK, MAX_DEPTH, CopyError, FileId, encode_line, encode_name, file_id, wrap_os_error
from .safe_fs import READ_FLAGS, closing_fd

ProgressCallback = Callable[[int, int], None]
_SPECIAL_FILE = "it is a socket, pipe or device"


def pack(
    path: str,
    forbidden: Collection[FileId] = (),
    progress: ProgressCallback = lambda *_: None,
    open_dir: Callable[[str], int] | None = None,
) -> Iterator[bytes]:
    """Pack a path. A link at `path` is followed, and those below it are not. `open_dir` opens its folder."""
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116 - Path drops a last slash
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise CopyError("missing", path, "it is neither a file nor a folder")
        real = os.path.realpath(path)
        os.close(os.open(real, READ_FLAGS))
    except OSError as error:
        raise CopyError("missing", path, error.strerror or "") from None
    return _Packer(forbidden, progress).stream(real, open_dir)


class _Packer:
    def __init__(self, forbidden: Collection[FileId], progress: ProgressCallback) -> None:
        self._forbidden, self._progress = forbidden, progress
        self._done = self._total = 0

    def stream(self, path: str, open_dir: Callable[[str], int] | None) -> Iterator[bytes]:
        self._total = self._measure(path, 0)
        yield encode_line("start", total=self._total)
        if open_dir is None:
            yield from self._pack_entry(None, path, path, 0)
        else:
            folder, name = (path, ".") if os.path.isdir(path) else os.path.split(path)  # noqa: PTH112
            with wrap_os_error(folder, "missing"), closing_fd(open_dir(folder)) as parent:
                yield from self._pack_entry(parent, name, path, 0)
        yield encode_line("end")

    def _measure(self, path: str, depth: int) -> int:
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                return status.st_size
            if stat.S_ISDIR(status.st_mode) and file_id(status) not in self._forbidden:
                if depth > MAX_DEPTH:
                    raise CopyError("deep")
                with os.scandir(path) as entries:
                    return sum(self._measure(entry.path, depth + 1) for entry in entries)
        return 0

    def _pack_entry(self, parent: int | None, name: str, path: str, depth: int) -> Iterator[bytes]:
        wire_name = encode_name(name) if depth else ""
        try:
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                target = encode_name(os.readlink(name, dir_fd=parent))
                yield encode_line("link", name=wire_name, to=target, mtime=status.st_mtime_ns)
                return
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                yield encode_line("skipped", name=wire_name, reason=_SPECIAL_FILE)
                return
            descriptor = os.open(name, READ_FLAGS, dir_fd=parent)
        except OSError as error:
            kind = "skipped" if isinstance(error, FileNotFoundError) else "unread"
            yield encode_line(kind, name=wire_name, reason=error.strerror)
            return
        with closing_fd(descriptor), wrap_os_error(path, "system"):
            yield from self._pack_content(descriptor, wire_name, path, depth)

    def _pack_content(self, descriptor: int, wire_name: str, path: str, depth: int) -> Iterator[bytes]:
        status = os.fstat(descriptor)
        if file_id(status) in self._forbidden:
            yield encode_line("skipped", name=wire_name, reason="it is Portside's own")
            return
        if depth > MAX_DEPTH:
            raise CopyError("deep")
        is_folder = stat.S_ISDIR(status.st_mode)
        if not (is_folder or stat.S_ISREG(status.st_mode)):
            yield encode_line("skipped", name=wire_name, reason=_SPECIAL_FILE)
            return
        kind = "folder" if is_folder else "file"
        yield encode_line(kind, name=wire_name, mode=status.st_mode & 0o777, mtime=status.st_mtime_ns)
        if is_folder:
            for child in sorted(os.listdir(descriptor)):
                yield from self._pack_entry(descriptor, child, f"{path}/{child}", depth + 1)
        else:
            while data := os.read(descriptor, CHUNK):
                yield encode_line("data", size=len(data))
                yield data
                self._done += len(data)
                self._progress(self._done, self._total)
        yield encode_line("close")
