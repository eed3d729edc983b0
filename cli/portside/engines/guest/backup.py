"""Writes the agent's home as `backup_protocol` records while the agent runs. Its argument is `BackupRules`, as JSON.

The stream is a sorted walk, and then what appeared behind the walk. A file that changed while it was read is written
again, and the last record of a name is the one that counts.
"""

import errno
import fnmatch
import glob
import json
import os
import stat
import sys
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from . import databases
from .backup_protocol import END, FILE, FOLDER, HEADER, LINK, UNSTABLE_FILE, pack_record
from .copy_protocol import CHUNK, MAX_DEPTH
from .databases import MAX_ATTEMPTS, SIDECARS, is_unchanged, wait_mtime_tick
from .safe_fs import DIR_FLAGS, RACE_ERRNOS, READ_FLAGS, closing_fd
from .state import MAX_PATH_BYTES, ArchiveError, PathParts, check_depth, errors_at, matches, running_in_home

# File times are coarser than the clock.
_CLOCK_MARGIN = 2
_MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class BackupRules:
    """What a backup leaves out and changes. Each path is relative to the home, and a pattern except in `markers`."""

    excluded: Sequence[str] = ()
    # These are excluded too, and so is the place in the home that a link has moved them to.
    secret: Sequence[str] = ()
    # Empty files that the copy gets, if it has their folders.
    markers: Sequence[str] = ()
    # SQL to run on the copies of databases.
    statements: Mapping[str, Sequence[str]] = field(default_factory=dict)


class BackupWriter:
    def __init__(self, output: IO[bytes], rules: BackupRules) -> None:
        self._output, self._rules = output, rules
        patterns = (databases.STAGING, *rules.excluded, *rules.secret, *_resolve_patterns(rules.secret))
        self._excluded = [Path(pattern).parts for pattern in patterns]
        self._databases: set[PathParts] = set()
        # The names that each folder has had, joined by slashes to save memory.
        self._seen: dict[PathParts, str] = {}
        self._since = time.time() - _CLOCK_MARGIN

    def write(self) -> None:
        with errors_at(Path()), closing_fd(os.open(".", DIR_FLAGS)) as home:
            self._add_new_names(home, ())
        # What the agent moves from ahead of the walk to behind it would otherwise be in neither place.
        for _ in range(MAX_ATTEMPTS):
            if not sum(self._rescan(parts) for parts in list(self._seen)):
                break
        for marker in (Path(each).parts for each in self._rules.markers):
            if marker[:-1] in self._seen and marker not in self._seen:
                self._output.write(pack_record(FILE, _encode_path(marker), 0o600, int(time.time())))
        self._output.write(pack_record(END))
        self._output.flush()

    def _rescan(self, parts: PathParts) -> int:
        """Add what is new in a folder, and return how many names that is."""
        path = Path("/".join(parts))
        with errors_at(path, RACE_ERRNOS):
            if os.lstat(path).st_ctime >= self._since:
                with closing_fd(_open_folder(parts)) as folder:
                    return self._add_new_names(folder, parts)
        return 0

    def _add_new_names(self, folder: int, parts: PathParts) -> int:
        seen = set(self._seen.get(parts, "").split("/"))
        with os.scandir(folder) as entries:
            is_file = {each.name: each.is_file(follow_symlinks=False) for each in entries}
        names = sorted(is_file.keys() - seen)
        excluded = self._list_excluded(parts, names)
        prefix = _encode_path((*parts, ""))
        # Near a limit, each path has to be checked.
        shallow = len(parts) < MAX_DEPTH and len(prefix) + _MAX_NAME_BYTES <= MAX_PATH_BYTES
        for name in names:
            if (
                name in excluded
                or (shallow and is_file[name] and self._add_small_file(folder, prefix, name))
                or self._add(folder, (*parts, name))
            ):
                seen.add(name)
        self._seen[parts] = "/".join(seen)
        return len(names)

    def _list_excluded(self, parts: PathParts, names: list[str]) -> set[str]:
        # Most patterns cannot match anything in this folder.
        possible = (each for each in self._excluded if len(each) == len(parts) + 1 or "**" in each[:-1])
        here = (each[-1] for each in possible if matches((*parts, "name"), (*each[:-1], "*")))
        return {name for pattern in here for name in fnmatch.filter(names, pattern)}

    def _add_small_file(self, parent: int, prefix: bytes, name: str) -> bool:
        """Add a small file that nothing is writing to, as nearly all are. Return False to leave it to `_add`."""
        if name.endswith(SIDECARS):
            return False
        encoded = name.encode("utf-8", "surrogateescape")
        try:
            descriptor = os.open(encoded, READ_FLAGS, dir_fd=parent)
            try:
                before = os.fstat(descriptor)
                mode, size, mtime = before.st_mode, before.st_size, before.st_mtime
                if size > CHUNK or mtime >= self._since or not stat.S_ISREG(mode):
                    return False
                content = os.read(descriptor, size)
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return False
        if after.st_mtime != mtime or not after.st_size == len(content) == size or content.startswith(databases.HEADER):
            return False
        path = prefix + encoded
        self._output.write(HEADER.pack(FILE, mode, int(mtime), size, len(path), 0) + path + content)
        return True

    def _add(self, parent: int, parts: PathParts) -> bool:
        """Add a path. Return False if it has vanished or changed its type."""
        check_depth(parts)
        try:
            status = os.lstat(parts[-1], dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                self._write_header(LINK, parts, status, link=os.readlink(parts[-1], dir_fd=parent))
            elif stat.S_ISDIR(status.st_mode):
                with closing_fd(os.open(parts[-1], DIR_FLAGS, dir_fd=parent)) as folder:
                    self._write_header(FOLDER, parts, status)
                    self._add_new_names(folder, parts)
            elif stat.S_ISREG(status.st_mode) and not self._is_sidecar(parts):
                return self._add_file(parent, parts)
        except OSError as error:
            # EINVAL means that the link has been replaced by something else.
            if error.errno not in (*RACE_ERRNOS, errno.EINVAL):
                raise ArchiveError(Path(*parts), error.strerror) from None
            return False
        return True

    def _is_sidecar(self, parts: PathParts) -> bool:
        name, dash, suffix = parts[-1].rpartition("-")
        return dash + suffix in SIDECARS and (*parts[:-1], name) in self._databases

    def _add_file(self, parent: int, parts: PathParts) -> bool:
        with closing_fd(os.open(parts[-1], READ_FLAGS, dir_fd=parent)) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return False
            if os.pread(descriptor, len(databases.HEADER), 0) != databases.HEADER:
                self._add_plain_file(descriptor, parts)
                return True
        return self._add_database(parent, parts, status)

    def _add_plain_file(self, descriptor: int, parts: PathParts) -> None:
        for tries_left in reversed(range(MAX_ATTEMPTS)):
            before = os.fstat(descriptor)
            wait_mtime_tick(before)
            checksum = self._write_file(parts, before, descriptor, before.st_size, unstable=not tries_left)
            after = os.fstat(descriptor)
            if checksum is None:
                continue
            if is_unchanged(before, after) or not tries_left:
                return
            # A file that was only appended to, such as a log, is whole as far as it was read.
            if 0 < before.st_size < after.st_size and checksum == _checksum(descriptor, before.st_size):
                return
        raise ArchiveError(Path(*parts), "a program keeps cutting it short")

    def _add_database(self, parent: int, parts: PathParts, status: os.stat_result) -> bool:
        rules = self._rules.statements.items()
        statements = [each for pattern, listed in rules if matches(parts, Path(pattern).parts) for each in listed]
        with databases.copy_database(parent, parts[-1], statements) as files:
            for suffix, path in files.items():
                with closing_fd(os.open(path, READ_FLAGS)) as descriptor:
                    self._write_file((*parts[:-1], parts[-1] + suffix), status, descriptor, path.stat().st_size)
        if files:
            self._databases.add(parts)
        return bool(files)

    def _write_file(
        self, parts: PathParts, status: os.stat_result, descriptor: int, size: int, *, unstable: bool = False
    ) -> int | None:
        """Return the content's checksum, or None if the file ended early and the record was filled with zeros."""
        self._write_header(UNSTABLE_FILE if unstable else FILE, parts, status, size=size)
        checksum, missing = 0, size
        for chunk in _read_chunks(descriptor, size):
            self._output.write(chunk)
            checksum, missing = zlib.crc32(chunk, checksum), missing - len(chunk)
        for left in range(missing, 0, -CHUNK):
            self._output.write(bytes(min(left, CHUNK)))
        return None if missing else checksum

    def _write_header(
        self, kind: bytes, parts: PathParts, status: os.stat_result, size: int = 0, link: str = ""
    ) -> None:
        path, mtime = _encode_path(parts), int(status.st_mtime)
        self._output.write(pack_record(kind, path, status.st_mode, mtime, size, os.fsencode(link)))


def _encode_path(parts: PathParts) -> bytes:
    return os.fsencode("/".join(parts))


def _read_chunks(descriptor: int, size: int) -> Iterator[bytes]:
    done = 0
    while done < size and (chunk := os.pread(descriptor, min(CHUNK, size - done), done)):
        done += len(chunk)
        yield chunk


def _checksum(descriptor: int, size: int) -> int:
    checksum = 0
    for chunk in _read_chunks(descriptor, size):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _open_folder(parts: PathParts) -> int:
    """Open a folder of the home without following any link."""
    folder = os.open(".", DIR_FLAGS)
    for name in parts:
        with closing_fd(folder) as parent:
            folder = os.open(name, DIR_FLAGS, dir_fd=parent)
    return folder


def _resolve_patterns(patterns: Sequence[str]) -> list[str]:
    home = Path.cwd()
    real = (Path(os.path.realpath(path)) for pattern in patterns if "**" not in pattern for path in home.glob(pattern))
    return [glob.escape(str(path.relative_to(home))) for path in real if home in path.parents]


if __name__ == "__main__":
    with running_in_home():
        output = os.fdopen(sys.stdout.fileno(), "wb", 1 << 16, closefd=False)
        BackupWriter(output, BackupRules(**json.loads(sys.argv[1]))).write()
