"""Tar streams, a member at a time. Members come in the order of a sorted walk, so nothing has to be remembered."""

import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from portside.flows.backup.envelope import CHUNK, damaged

END = bytes(2 * tarfile.BLOCKSIZE)
_LARGEST_HEADER = 64 << 10
_LONGEST_NAME, _LONGEST_PATH = 255, 4095
_LAST_TIME = 1 << 33


class _Bounded(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header into memory, whatever size it claims.
        if self.type == tarfile.GNUTYPE_SPARSE or (not self.isfile() and self.size > _LARGEST_HEADER):
            raise tarfile.ReadError("oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _proc_gnusparse_10(self, *_: object) -> None:
        # It would read a map of any length, before anything could refuse the file.
        raise tarfile.ReadError("sparse file")


def reading(stream: IO[bytes], *, seekable: bool) -> tarfile.TarFile:
    if seekable:
        stream.seek(0)
        return tarfile.open(fileobj=stream, mode="r:", tarinfo=_Bounded)
    return tarfile.open(fileobj=stream, mode="r|", tarinfo=_Bounded)


def entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while entry := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield entry


def content(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[bytes]:
    file = archive.extractfile(entry) if entry.isfile() else None
    while file and (chunk := file.read(CHUNK)):
        yield chunk


def packed(name: str, like: tarfile.TarInfo, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """With no owner, special bit or extended header of the original."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.size = (tarfile.REGTYPE, like.size) if like.isfile() else (like.type, 0)
    entry.mode, entry.linkname = like.mode & 0o777, like.linkname
    entry.mtime = like.mtime if 0 <= like.mtime < _LAST_TIME else 0
    yield entry.tobuf(tarfile.PAX_FORMAT)
    yield from chunks
    yield bytes(-entry.size % tarfile.BLOCKSIZE)


class Walk:
    """Admits a member only into a folder that the archive itself has just made, and only once."""

    def __init__(self, root: str) -> None:
        self._last = self._folder = [root]

    def admit(self, entry: tarfile.TarInfo) -> str:
        """Return its path below the root."""
        parts = entry.name.split("/")
        if not (entry.isfile() or entry.isdir() or entry.issym()) or entry.issparse():
            raise damaged("it holds a hard link, a device or another special file")
        if len(parts) < 2 or {"", ".", ".."} & set(parts) or parts[:-1] != self._folder[: len(parts) - 1]:
            raise damaged("it holds a file that would land outside the sandbox")
        if parts <= self._last:
            raise damaged("it holds a file twice, or out of order")
        path = "/".join(parts[1:])
        fitting = [(path, _LONGEST_PATH), (entry.linkname, _LONGEST_PATH), (parts[-1], _LONGEST_NAME)]
        if any("\0" in text or len(text.encode(errors="surrogateescape")) > most for text, most in fitting):
            raise damaged("it holds a file with an impossible name")
        if entry.size < 0 or (entry.issym() and not entry.linkname):
            raise damaged()
        self._last, self._folder = parts, parts if entry.isdir() else parts[:-1]
        return path
