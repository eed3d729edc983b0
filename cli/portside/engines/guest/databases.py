"""Copies a SQLite database that may be in use. It runs inside, since the agent wrote the file."""

# ruff: noqa: PTH123

import errno
import fcntl
import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .copy_protocol import CHUNK
from .safe_fs import DIR_FLAGS, RACE_ERRNOS, READ_FLAGS, closing_fd, remove

HEADER = b"SQLite format 3\0"
# What SQLite appends to a database's name for the files that it keeps beside it.
SIDECARS = ("-journal", "-wal", "-shm")
# The folder of the home in which a database is staged when it is too large for /tmp, which is memory.
STAGING = ".portside-backup"
MAX_ATTEMPTS = 6

_COPY = "copy"
_MAX_IN_MEMORY_BYTES = 64 << 20
_SPARE_BYTES = 64 << 20
_LOCK_TIMEOUT = 1
# File times are coarser than the clock, so a change this soon after another may leave them as they were.
_MTIME_RESOLUTION = 0.02

FileStats = dict[str, os.stat_result]


def wait_mtime_tick(status: os.stat_result) -> None:
    """Wait until a further change to this file is sure to show in its time."""
    if 0 <= (age := time.time() - status.st_mtime) < _MTIME_RESOLUTION:
        time.sleep(_MTIME_RESOLUTION - age)


def is_unchanged(before: os.stat_result, after: os.stat_result) -> bool:
    return (before.st_ino, before.st_size, before.st_mtime_ns) == (after.st_ino, after.st_size, after.st_mtime_ns)


@contextmanager
def copy_database(parent: int, name: str, statements: Sequence[str]) -> Iterator[dict[str, Path]]:
    """Yield the copy's files by suffix, after running the statements on it. There are none if the database is gone.

    SQLite's backup API gives one whole file. A database that is closed, locked or damaged is copied with its journal
    at a moment when neither changes, which SQLite recovers from as it does after a crash.
    """
    for attempt in range(MAX_ATTEMPTS):
        before = _stat_files(parent, name)
        if "" not in before or not stat.S_ISREG(before[""].st_mode):
            yield {}
            return
        # Opening a closed database would leave a -wal and a -shm beside it, and a pipe in their place would hang.
        in_use = attempt > 0 or "-shm" in before or "-journal" in before
        openable = all(stat.S_ISREG(status.st_mode) for status in before.values())
        with _staging_dir(sum(status.st_size for status in before.values())) as folder:
            copy = folder / _COPY
            if (in_use and openable and _back_up(parent, name, copy)) or _copy_files(parent, name, copy):
                _run_statements(copy, statements)
                yield {path.name.removeprefix(_COPY): path for path in sorted(folder.iterdir())}
                return
    raise OSError(errno.EBUSY, "a program keeps this database locked and keeps writing to it")


def _stat_files(parent: int, name: str) -> FileStats:
    found = {}
    for suffix in ("", *SIDECARS):
        try:
            found[suffix] = os.lstat(name + suffix, dir_fd=parent)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                raise
    return found


@contextmanager
def _staging_dir(size: int) -> Iterator[Path]:
    if size <= _MAX_IN_MEMORY_BYTES:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
        return
    with closing_fd(os.open(".", DIR_FLAGS)) as home:
        # Two backups take turns, so whatever is there was left by one that was killed.
        fcntl.flock(home, fcntl.LOCK_EX)
        remove(home, STAGING)
        if shutil.disk_usage(".").free < size + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"the agent's disk has no room for a temporary copy of {size >> 20} MB")
        os.mkdir(STAGING, 0o700, dir_fd=home)
        try:
            yield Path(STAGING)
        finally:
            remove(home, STAGING)


def _back_up(parent: int, name: str, copy: Path) -> bool:
    address = Path(f"/proc/self/fd/{parent}", name).as_uri() + "?mode=ro"
    try:
        with (
            closing(sqlite3.connect(address, timeout=_LOCK_TIMEOUT, uri=True, isolation_level=None)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            # `backup` would wait for a lock without end. This takes it, and parses no schema of a newer SQLite.
            source.execute("BEGIN")
            source.execute("PRAGMA schema_version").fetchall()
            target.execute("PRAGMA synchronous = OFF")
            source.backup(target)
    except sqlite3.Error:
        for path in copy.parent.iterdir():
            path.unlink()
        return False
    return True


def _copy_files(parent: int, name: str, copy: Path) -> bool:
    """Copy a database's files as they are. Return False if any of them changed meanwhile."""

    def stat_regular() -> FileStats:
        files = _stat_files(parent, name).items()
        return {suffix: status for suffix, status in files if suffix != "-shm" and stat.S_ISREG(status.st_mode)}

    before = stat_regular()
    for status in before.values():
        wait_mtime_tick(status)
    for suffix in before:
        try:
            descriptor = os.open(name + suffix, READ_FLAGS, dir_fd=parent)
        except OSError as error:
            if error.errno not in RACE_ERRNOS:
                raise
            return False
        with closing_fd(descriptor), open(f"{copy}{suffix}", "wb") as target:
            if not is_unchanged(before[suffix], os.fstat(descriptor)):
                return False
            while target.tell() < before[suffix].st_size and (chunk := os.read(descriptor, CHUNK)):
                target.write(chunk)
    after = stat_regular()
    return "" in before and before.keys() == after.keys() and all(is_unchanged(before[at], after[at]) for at in before)


def _run_statements(copy: Path, statements: Sequence[str]) -> None:
    """Run each statement on the copy. One that fails, as on another version's database or a damaged one, is skipped."""
    if statements:
        with closing(sqlite3.connect(copy, isolation_level=None)) as database:
            for statement in statements:
                with suppress(sqlite3.Error):
                    database.execute(statement)
