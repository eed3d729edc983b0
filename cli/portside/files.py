"""Writes private files atomically, reserves disk space, and reads text files in the usual encodings."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside.errors import Failure, UsageError

MAX_FILE_BYTES = 64 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
DISK_FULL_REMEDY = "Free some space on that disk (`df -h` and `df -i` show it), then try again."
# A commit needs two new files, SQLite's log and its index, of about 100 kB together.
_RESERVED_FILES = 4
_RESERVED_BYTES_EACH = 64 << 10
_LOW_SPACE_BYTES = 1 << 20
# With less free space than this, no reserve is made, since the user needs the space.
_RESERVE_MIN_FREE = 8 << 20


class DiskFull(Failure):
    """The disk is full. The same operation succeeds once space is freed."""


def to_failure(error: Failure | OSError) -> Failure:
    return error if isinstance(error, Failure) else explain_os_error(error)


def explain_os_error(error: OSError) -> Failure:
    """Convert an OSError to a Failure with a suitable remedy."""
    detail = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull("The disk is full.", DISK_FULL_REMEDY, detail=detail)
    if error.errno == errno.EROFS:
        return Failure("The disk is read-only.", "Mount that disk for writing, then try again.", detail=detail)
    if isinstance(error, PermissionError):
        return Failure("Access denied.", "Check the owner and the permissions there, then try again.", detail=detail)
    return Failure("I/O failed.", "Check that path, its permissions and its disk, then try again.", detail=detail)


def is_low_on_space(folder: Path, needed: int = _LOW_SPACE_BYTES) -> bool:
    disk = os.statvfs(folder)
    # A file system with no inode limit reports f_files as 0.
    return bool(disk.f_files and disk.f_favail < _RESERVED_FILES) or disk.f_bavail * disk.f_frsize < needed


def reserve_space(folder: Path) -> None:
    """Reserve a little disk space, so that an agent which has filled the rest can still be stopped."""
    with suppress(OSError):
        for path in (folder / "reserve" / str(number) for number in range(_RESERVED_FILES)):
            if not (path.exists() or is_low_on_space(folder, _RESERVE_MIN_FREE)):
                write_private(make_private_dir(path.parent) / path.name, bytes(_RESERVED_BYTES_EACH))


def release_reserve(folder: Path) -> None:
    with suppress(OSError):
        for path in (folder / "reserve").iterdir():
            path.unlink()


def make_private_dir(path: Path) -> Path:
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A failed write names no file, and a failed open names the partial one.
        error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def walk_tree(top: Path, *ignored: type[OSError]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `top` and everything in it, each with its status, without following links. What vanishes is left out."""
    pending = [str(top)]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError, *ignored):
            status = os.lstat(path := pending.pop())
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending += [entry.path for entry in os.scandir(path)]


def remove_tree(path: Path) -> None:
    """Remove a folder that nothing writes to any more, read-only parts too. Links are never followed."""
    if not path.exists():
        return
    waiting = [path]
    while waiting:
        folder = waiting.pop()
        folder.chmod(stat.S_IRWXU)
        with os.scandir(folder) as entries:
            waiting += [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
    # Imported late, since completion loads this module.
    import shutil

    shutil.rmtree(path)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _read_error(f"{path}: {error.strerror}.", "Check the path and its permissions.") from None
    if len(content) > MAX_FILE_BYTES:
        raise _read_error(f"{path} is over the limit of 64 MiB for a file.", "Check that it is the right file.")
    return decode_text(content, str(path))


def decode_text(content: bytes, source: str) -> str:
    """Decode UTF-8 or UTF-16, with or without a BOM, or Windows-1252. Every line ending becomes a newline."""
    import chardet

    # chardet calls a short file binary for one Ctrl-Z or paste marker, which Portside's parsers accept.
    sample = content.translate(bytes.maketrans(b"\x1a\x1b", b"  "))
    encoding = chardet.detect(sample, max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None or "\0" in (text := content.decode(encoding, errors="replace")):
        raise _read_error(f"{source} is not a text file: it holds binary data.", "Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_error(detail: str, remedy: str) -> UsageError:
    return UsageError("Cannot read the file.", remedy, detail=detail)
