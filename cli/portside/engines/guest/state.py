"""Packs, deletes and unpacks parts of the agent's home. It runs inside.

export SINCE PATTERN... ['' !PATTERN...]    write a tar stream, without what the patterns after '' match
import PATTERN...                           delete what matches, then unpack the tar stream on stdin, if there is one

A snapshot adds one pattern from `encode_guards`.
"""

# It works by descriptor, so pathlib does not fit.
# ruff: noqa: PTH123, PTH208

import errno
import json
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import Any

from . import protected_rows
from .copy_protocol import CHUNK, MAX_DEPTH, make_printable
from .databases import SIDECARS
from .safe_fs import RACE_ERRNOS, READ_FLAGS, chdir_home, closing_fd, ensure_folder, open_in_home, open_writable, remove

# Marks an empty entry that stands for a file which an earlier export holds.
UNCHANGED = "PORTSIDE.unchanged"
# Marks an empty entry that stands for a guarded database of this many bytes, which a later export holds.
DEFERRED = "PORTSIDE.deferred"
_GUARDS_PREFIX = "PORTSIDE.guards="
MAX_PATH_BYTES = 4000
_TOO_DEEP = f"its folders are nested over the limit of {MAX_DEPTH} levels, or of {MAX_PATH_BYTES} bytes for a path"
_TAR_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}

PathParts = tuple[str, ...]


def encode_excludes(patterns: Sequence[str]) -> list[str]:
    """Return the arguments that exclude these patterns. Before the empty one, a `!` is only part of a name."""
    return ["", *(f"!{pattern}" for pattern in patterns)]


def encode_guards(guards: Sequence[Mapping[str, Any]], *, running: bool = False) -> str:
    """Return the guards as a pattern that names no file, since that is all that engines pass on."""
    return _GUARDS_PREFIX + json.dumps({"guards": guards, "running": running})


def matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return True if a path matches a pattern, in which `**` stands for any number of folders."""
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


class RowGuards:
    def __init__(self, guards: Sequence[protected_rows.RowGuard] = (), running: bool = False) -> None:
        self.all, self.running = guards, running

    def find(self, path: Path) -> protected_rows.RowGuard | None:
        return next((guard for guard in self.all if matches(path.parts, Path(guard["path"]).parts)), None)


class ArchiveError(Exception):
    def __init__(self, path: Path, reason: str | None) -> None:
        shown = make_printable(str(path))
        super().__init__(f"~/{shown[:100]}{'...' * (len(shown) > 100)}: {reason}")


@contextmanager
def errors_at(path: Path, ignored: Sequence[int] = ()) -> Iterator[None]:
    """Raise an OSError as an ArchiveError that names the path, or suppress it if its errno is in `ignored`."""
    try:
        yield
    except OSError as error:
        if error.errno not in ignored:
            raise ArchiveError(path, error.strerror) from None


def check_depth(parts: Sequence[str]) -> None:
    if len(parts) > MAX_DEPTH or len(os.fsencode("/".join(parts))) > MAX_PATH_BYTES:
        raise ArchiveError(Path(*parts), _TOO_DEEP)


def make_entry(name: str, status: os.stat_result, link_target: str) -> tarfile.TarInfo:
    """Return a tar header. Hard links become separate files, so that each entry stands alone."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = _TAR_TYPES[stat.S_IFMT(status.st_mode)], link_target
    entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
    return entry


def find_matches(pattern: Sequence[str], within: Path, *, writable: bool) -> Iterator[tuple[int, Path]]:
    """Yield each match with its open parent folder. A link that leads out of the home is not followed."""
    with errors_at(within, RACE_ERRNOS), closing_fd(open_in_home(within, writable=writable)) as folder:
        for name in sorted(name for name in os.listdir(folder) if fnmatchcase(name, pattern[0])):
            if pattern[1:]:
                yield from find_matches(pattern[1:], within / name, writable=writable)
            else:
                yield folder, within / name


class PaddedReader:
    """Pads a file that a running agent cuts short. The export after the agent's stop has the true content."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, size: int = 0, /) -> bytes:
        return os.read(self._descriptor, size).ljust(size, b"\0")


class StateExporter:
    def __init__(self, archive: tarfile.TarFile, since: float, excluded: list[PathParts], guards: RowGuards) -> None:
        self._archive, self._since, self._excluded, self._guards = archive, since, excluded, guards
        self._skipped: set[str] = set()

    def add(self, parent: int, path: Path) -> None:
        """Add a path and all below it. What a running agent changes meanwhile is left to the export after its stop."""
        if str(path) in self._skipped or any(matches(path.parts, pattern) for pattern in self._excluded):
            return
        check_depth(path.parts)
        # EINVAL means that the link has been replaced by something else.
        with errors_at(path, (*RACE_ERRNOS, errno.EINVAL)):
            status = os.lstat(path.name, dir_fd=parent)
            if stat.S_ISLNK(status.st_mode):
                self._write(path, status, link=os.readlink(path.name, dir_fd=parent))
            elif stat.S_ISREG(status.st_mode) and (guard := self._guards.find(path)):
                self._add_guarded(path, status, guard)
            elif stat.S_ISREG(status.st_mode) and status.st_ctime < self._since:
                self._write(path, status)
            elif stat.S_IFMT(status.st_mode) in _TAR_TYPES:
                with closing_fd(os.open(path.name, READ_FLAGS, dir_fd=parent)) as descriptor:
                    self._add_opened(descriptor, path)

    def _add_guarded(self, path: Path, status: os.stat_result, guard: protected_rows.RowGuard) -> None:
        sidecars = {f"{path}{suffix}" for suffix in SIDECARS}
        if self._guards.running:
            self._skipped |= sidecars
            entry = tarfile.TarInfo(str(path))
            entry.pax_headers = {DEFERRED: str(status.st_size)}
            self._archive.addfile(entry)
            return
        try:
            copy = protected_rows.stash_rows(path, guard)
        except protected_rows.UnreadableDatabase:
            if guard["pairing"]:
                return
            copy = None
        with closing_fd(os.open(copy or path, READ_FLAGS)) as descriptor:
            if copy:
                self._skipped |= sidecars
                copy.unlink()
            self._add_opened(descriptor, path)

    def _add_opened(self, descriptor: int, path: Path) -> None:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            self._write(path, status, content=PaddedReader(descriptor))
        elif stat.S_ISDIR(status.st_mode):
            self._write(path, status)
            for name in sorted(os.listdir(descriptor)):
                self.add(descriptor, path / name)

    def _write(self, path: Path, status: os.stat_result, link: str = "", content: PaddedReader | None = None) -> None:
        entry = make_entry(str(path), status, link)
        if content:
            entry.size = status.st_size
        elif entry.isfile():
            entry.pax_headers = {UNCHANGED: "1"}
        self._archive.addfile(entry, content)
        self._archive.members.clear()  # type: ignore[attr-defined]


def export_state(since: float, patterns: list[str], guards: RowGuards) -> None:
    if guards.all and not guards.running:
        with errors_at(protected_rows.STASH_DIR):
            protected_rows.clear_stash()
    separator = patterns.index("") if "" in patterns else len(patterns)
    excluded = [Path(each.removeprefix("!")).parts for each in patterns[separator + 1 :]]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.PAX_FORMAT, bufsize=1 << 16) as archive:
        archive.copybufsize = CHUNK  # type: ignore[attr-defined]
        exporter = StateExporter(archive, since, excluded, guards)
        for pattern in patterns[:separator]:
            for parent, path in find_matches(Path(pattern).parts, Path(), writable=False):
                exporter.add(parent, path)
    sys.stdout.buffer.flush()


def import_state(patterns: list[str], guards: RowGuards) -> None:
    for pattern in patterns:
        for parent, path in find_matches(Path(pattern).parts, Path(), writable=True):
            if not ((guard := guards.find(path)) and guard["pairing"]):
                with errors_at(path):
                    remove(parent, path.name)
    if not sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        return
    databases = []
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|", bufsize=1 << 16) as archive:
        wanted = (member for member in iter(archive.next, None) if not _is_unpaired(member, guards))
        for folder, members in groupby(wanted, lambda member: _safe_path(member).parent):
            with errors_at(folder), closing_fd(ensure_folder(folder)) as parent:
                for member in members:
                    with errors_at(Path(member.name)):
                        if member.isfile() and (guard := guards.find(Path(member.name))):
                            databases.append((Path(member.name), guard))
                            for suffix in SIDECARS:
                                remove(parent, Path(member.name).name + suffix)
                        _unpack(archive, member, parent)
                    archive.members.clear()  # type: ignore[attr-defined]
    for path, guard in databases:
        with errors_at(path), suppress(protected_rows.UnreadableDatabase):
            protected_rows.restore_rows(path, guard)


def _is_unpaired(member: tarfile.TarInfo, guards: RowGuards) -> bool:
    """Return True for the database of a pairing that is gone."""
    guard = guards.find(Path(member.name))
    return bool(guard and guard["pairing"] and not protected_rows.stash_path(Path(member.name)).is_file())


def _safe_path(member: tarfile.TarInfo) -> Path:
    path = Path(member.name)
    if path.is_absolute() or ".." in path.parts or not path.name:
        raise ArchiveError(path, "it would land outside the home")
    return path


def _unpack(archive: tarfile.TarFile, member: tarfile.TarInfo, parent: int) -> None:
    name, times = Path(member.name).name, (member.mtime, member.mtime)
    if member.isdir():
        try:
            folder = open_writable(parent, name)
        except (FileNotFoundError, NotADirectoryError):
            remove(parent, name)
            os.mkdir(name, dir_fd=parent)
            folder = open_writable(parent, name)
        with closing_fd(folder), suppress(PermissionError):
            os.fchmod(folder, member.mode | 0o700)
    elif member.issym():
        remove(parent, name)
        os.symlink(member.linkname, name, dir_fd=parent)
    elif member.isfile() and (content := archive.extractfile(member)):
        remove(parent, name)
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            shutil.copyfileobj(content, file, CHUNK)
            file.flush()
            os.fchmod(file.fileno(), member.mode)
            with suppress(OverflowError, ValueError):
                os.utime(file.fileno(), times)


@contextmanager
def running_in_home() -> Iterator[None]:
    """Enter the home, and at an expected error print one line and exit."""
    try:
        chdir_home(os.environ["HOME"])
        os.umask(0o077)
        yield
    except (ArchiveError, OSError, tarfile.TarError) as error:
        print(getattr(error, "strerror", None) or error, file=sys.stderr, flush=True)
        # A normal exit would flush to the failed output again, and print that error last.
        os._exit(1)


def main(verb: str, *arguments: str) -> None:
    encoded = [each for each in arguments if each.startswith(_GUARDS_PREFIX)]
    guards = RowGuards(**json.loads(encoded[0].removeprefix(_GUARDS_PREFIX))) if encoded else RowGuards()
    plain = [each for each in arguments if each not in encoded]
    if verb == "export":
        export_state(float(plain[0]), plain[1:], guards)
    else:
        import_state(plain, guards)


if __name__ == "__main__":
    with running_in_home():
        main(*sys.argv[1:])
