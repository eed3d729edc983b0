"""Reads and writes tar streams a member at a time. Members are sorted by path, so checks need constant memory."""

import struct
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from portside.flows.backup.envelope import damaged_error
from portside.flows.deploy.home_capture import CHUNK_BYTES

END = bytes(2 * tarfile.BLOCKSIZE)
_MAX_HEADER_BYTES = 64 << 10
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 4095
# A header has 11 octal digits for a time or a size, and 100 bytes for a name.
_MAX_NUMBER, _FIELD_BYTES = 1 << 33, 100
# The name, the numbers from mode to mtime, the checksum, the type, the link's target and the magic.
_HEADER = struct.Struct("100s48s8sc100s8s247x")
_NUMBERS = b"%07o\0" + 2 * b"0000000\0" + 2 * b"%011o\0"
# The checksum counts its own field as spaces. Adler-32 starts its sum at 1.
_CHECKSUM_BASE = sum(b" " * 8 + tarfile.POSIX_MAGIC) - 1


class _BoundedTarInfo(tarfile.TarInfo):
    """Bounds what tarfile reads into memory. It overrides private methods, so a test checks that they exist."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header into memory, whatever size it claims.
        if self.type == tarfile.GNUTYPE_SPARSE or (not self.isfile() and self.size > _MAX_HEADER_BYTES):
            raise tarfile.ReadError("oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _proc_gnusparse_10(self, *_: object) -> None:
        # tarfile would read a sparse map of any length, before anything could refuse it.
        raise tarfile.ReadError("sparse file")


def open_reader(stream: IO[bytes]) -> tarfile.TarFile:
    return tarfile.open(fileobj=stream, mode="r|", tarinfo=_BoundedTarInfo)


def open_file(file: IO[bytes]) -> tarfile.TarFile:
    """Open an uncompressed archive, in which the content of a member that is not read is skipped by a seek."""
    return tarfile.open(fileobj=file, mode="r:", tarinfo=_BoundedTarInfo)


def iter_entries(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while entry := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield entry


def iter_content(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[bytes]:
    file = archive.extractfile(entry) if entry.isfile() else None
    while file and (chunk := file.read(CHUNK_BYTES)):
        yield chunk


def pack_member(name: str, original: tarfile.TarInfo, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a member's header, content and padding, without the original's owner, special bits or extended headers."""
    kind, size = (tarfile.REGTYPE, original.size) if original.isfile() else (original.type, 0)
    path, link = (text.encode("utf-8", "surrogateescape") for text in (name, original.linkname))
    yield pack_header(kind, path, original.mode, original.mtime, size, link)
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE)


def pack_header(kind: bytes, path: bytes, mode: int, mtime: float, size: int, link: bytes) -> bytes:
    """Return a pax header. tarfile takes ten times as long for one, which would be most of a backup's time."""
    if kind == tarfile.DIRTYPE:
        path += b"/"
    if not 0 <= mtime < _MAX_NUMBER:
        mtime = 0
    extended = b""
    if len(path) > _FIELD_BYTES or not path.isascii():
        extended, path = _pack_pax_record(b"path", path), path[:_FIELD_BYTES]
    if link and (len(link) > _FIELD_BYTES or not link.isascii()):
        extended, link = extended + _pack_pax_record(b"linkpath", link), link[:_FIELD_BYTES]
    if size >= _MAX_NUMBER:
        extended, size = extended + _pack_pax_record(b"size", b"%d" % size), 0
    if mtime % 1:
        extended += _pack_pax_record(b"mtime", str(mtime).encode())
    numbers = _NUMBERS % (mode & 0o777, size, int(mtime))
    # The low half of Adler-32 is the sum of the bytes, since these few cannot reach its modulus.
    checksum = (zlib.adler32(path + numbers + kind + link) & 0xFFFF) + _CHECKSUM_BASE
    header = _HEADER.pack(path, numbers, b"%06o\0 " % checksum, kind, link, tarfile.POSIX_MAGIC)
    if not extended:
        return header
    try:
        extended.decode()
    except UnicodeDecodeError:
        extended = _pack_pax_record(b"hdrcharset", b"BINARY") + extended
    first = pack_header(tarfile.XHDTYPE, b"././@PaxHeader", 0, 0, len(extended), b"")
    return first + extended + bytes(-len(extended) % tarfile.BLOCKSIZE) + header


def _pack_pax_record(key: bytes, value: bytes) -> bytes:
    """Return a line that starts with its own length."""
    rest = len(key) + len(value) + len(" =\n")
    return b"%d %s=%s\n" % (rest + len(str(rest + len(str(rest)))), key, value)


class MemberValidator:
    """Accepts each path only once, and only in a folder that the archive itself has just made."""

    def __init__(self, root: str) -> None:
        self._last = self._folder = [root]

    def validate(self, entry: tarfile.TarInfo) -> str:
        """Check the next member, and return its path below the root."""
        parts = entry.name.split("/")
        if not (entry.isfile() or entry.isdir() or entry.issym()) or entry.issparse():
            raise damaged_error("it holds a hard link, a device or another special file")
        if len(parts) < 2 or {"", ".", ".."} & set(parts) or parts[:-1] != self._folder[: len(parts) - 1]:
            raise damaged_error("it holds a file that would land outside the sandbox")
        if parts <= self._last:
            raise damaged_error("it holds a file twice, or out of order")
        path = "/".join(parts[1:])
        limits = [(path, _MAX_PATH_BYTES), (entry.linkname, _MAX_PATH_BYTES), (parts[-1], _MAX_NAME_BYTES)]
        if any("\0" in text or len(text.encode(errors="surrogateescape")) > limit for text, limit in limits):
            raise damaged_error("it holds a file with an impossible name")
        if entry.size < 0 or (entry.issym() and not entry.linkname):
            raise damaged_error()
        self._last, self._folder = parts, parts if entry.isdir() else parts[:-1]
        return path
