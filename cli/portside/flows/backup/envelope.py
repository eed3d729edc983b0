"""The outer layer of a backup: its format version, its encryption and its checksum."""

import base64
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyrage  # type: ignore[import-untyped]

from portside import __version__
from portside.errors import UsageError
from portside.flows.deploy.home_capture import CHUNK_BYTES

VERSION = 1
_FIRST_LINE = re.compile(rb"portside-backup ([1-9][0-9]{0,8}) ([0-9][0-9A-Za-z.+-]{0,39})\n")
_SECOND_LINE = re.compile(rb"(?:plain|age ((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?))\n")
_MAX_LINE_BYTES = 4096
_CHECKSUM_BYTES = 32


def damaged_error(reason: str = "it is cut off, or was altered", detail: str = "") -> UsageError:
    remedy = "Copy the file again, or use another backup."
    return UsageError(f"The backup cannot be restored: {reason}.", remedy, detail=detail)


def seal(sink: Callable[[bytes], object], payload: Iterable[bytes], passphrase: str) -> None:
    checksum = hashlib.sha256()

    def write(data: bytes) -> None:
        checksum.update(data)
        sink(data)

    write(f"portside-backup {VERSION} {__version__}\n".encode())
    if passphrase:
        # pyrage streams only to a key, so the passphrase locks a key that is made for this one archive.
        identity = pyrage.x25519.Identity.generate()
        locked = pyrage.passphrase.encrypt(f"{identity}\n".encode(), passphrase)
        write(b"age " + base64.b64encode(locked) + b"\n")
        _AgeStream(payload, write).run(pyrage.encrypt_io, [identity.to_public()], OSError)
    else:
        write(b"plain\n")
        for chunk in payload:
            write(chunk)
    sink(checksum.digest())


@dataclass(frozen=True)
class Envelope:
    source: IO[bytes]
    # Empty if the backup is not encrypted.
    encrypted_key: bytes
    start: int
    end: int

    @classmethod
    def parse(cls, source: IO[bytes]) -> "Envelope":
        first = _FIRST_LINE.fullmatch(source.readline(_MAX_LINE_BYTES))
        if first is None:
            raise UsageError("That file is not a Portside backup.", "Name a file that `portside backup` wrote.")
        if int(first[1]) > VERSION:
            origin = f"format {int(first[1])}, from Portside {first[2].decode()}"
            raise UsageError(f"The backup has {origin}, which is newer than this.", "Upgrade Portside.")
        second = _SECOND_LINE.fullmatch(source.readline(_MAX_LINE_BYTES))
        start, end = source.tell(), os.fstat(source.fileno()).st_size - _CHECKSUM_BYTES
        if second is None or end < start:
            raise damaged_error()
        return cls(source, base64.b64decode(second[1] or b""), start, end)

    def verify(self, progress: Callable[[int], None]) -> None:
        checksum = hashlib.sha256()
        for chunk in self._read_chunks(0):
            checksum.update(chunk)
            progress(len(chunk))
        if self.source.read() != checksum.digest():
            raise damaged_error()

    def unlock(self, passphrase: str) -> Any:
        """Return the archive's key, or None if the passphrase is wrong."""
        try:
            key = pyrage.passphrase.decrypt(self.encrypted_key, passphrase)
            return pyrage.x25519.Identity.from_str(key.decode().strip())
        except pyrage.DecryptError as error:
            if "work" in str(error).lower():
                summary = "The passphrase would take too long to check on this machine."
                raise UsageError(summary, "Try again when it is less busy.") from None
            return None
        except (pyrage.IdentityError, UnicodeDecodeError):
            raise damaged_error() from None

    def extract(self, key: Any, write: Callable[[bytes], object]) -> None:
        if self.encrypted_key:
            _AgeStream(self._read_chunks(self.start), write).run(pyrage.decrypt_io, [key], lambda _: damaged_error())
        else:
            for chunk in self._read_chunks(self.start):
                write(chunk)

    def _read_chunks(self, start: int) -> Iterator[bytes]:
        self.source.seek(start)
        while chunk := self.source.read(min(CHUNK_BYTES, self.end - self.source.tell())):
            yield chunk


class _AgeStream:
    """The reader and writer for pyrage. It keeps their exceptions, such as Ctrl-C, which pyrage would replace."""

    def __init__(self, chunks: Iterable[bytes], write: Callable[[bytes], object]) -> None:
        self._chunks, self._write = filter(None, chunks), write
        self._buffer = io.BytesIO()
        self._error: BaseException | None = None

    def read(self, size: int) -> bytes:
        if not (data := self._buffer.read(size)) and size:
            self._buffer = io.BytesIO(self._call(next, self._chunks, b""))
        return data or self._buffer.read(size)

    def write(self, data: bytes) -> int:
        self._call(self._write, data)
        return len(data)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:
            self._error = self._error or error
            raise

    def flush(self) -> None:
        """Do nothing: the sink's owner flushes it."""

    def run(self, stream: Callable[..., None], keys: list[Any], make_error: Callable[[str], Exception]) -> None:
        """Run a pyrage stream function. An error of pyrage's own is raised as `make_error` of its text."""
        try:
            stream(self, self, keys)
        except (pyrage.EncryptError, pyrage.DecryptError, OSError) as error:
            self._error = self._error or make_error(str(error))
        if self._error:
            raise self._error
