"""The stream of `cp`: lines of JSON, where a `data` line is followed by its bytes. Both ends use this module.

start TOTAL, then one entry, then end. An entry is one of:
    file, any number of data, close
    folder, any number of entries, close
    link, skipped or unread

Tar would not do: it takes a cut-off stream for a whole one, and needs each file's size before it is read. Here an
entry also has a name and no path, so there is no way to spell a place outside the target.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

CHUNK = 1 << 20
MAX_DEPTH = 200
_MAX_LINE_BYTES = 1 << 16

# A folder's device and inode.
FileId = tuple[int, int]


class CopyError(Exception):
    """Ends a copy. `cause` is one of: missing, outside, clash, barred, deep, system, broken."""

    def __init__(self, cause: str, path: str = "", detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.path, self.detail = cause, path, detail

    def to_line(self) -> bytes:
        return encode_line("problem", cause=self.cause, path=self.path, detail=self.detail)


@contextmanager
def wrap_os_error(path: str, cause: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CopyError(cause, path, error.strerror or "") from None


def encode_line(kind: str, **fields: Any) -> bytes:
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


def read_line(stream: IO[bytes]) -> dict[str, Any]:
    try:
        found = json.loads(stream.readline(_MAX_LINE_BYTES))
        if found["kind"] == "problem":
            raise CopyError(str(found["cause"]), str(found["path"]), str(found["detail"]))
        return dict(found)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise CopyError("broken") from None


def encode_name(name: str) -> str:
    """Encode a file name byte for byte, since the two ends may have different locales."""
    return os.fsencode(name).decode("latin-1")


def decode_name(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def make_printable(text: str) -> str:
    """Replace control characters, so that a name that the agent chose cannot control the terminal."""
    return "".join(each if each.isprintable() else "?" for each in text)


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino
