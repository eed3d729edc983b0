"""Copies parts of a backup into a scratch folder. An agent wrote the files, so no name, link or size is trusted."""

import hashlib
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import IO

from portside.errors import Failure
from portside.files import decode_text, is_low_on_space
from portside.flows.backup import tar
from portside.flows.deploy.home_capture import RESERVE_MB
from portside.legacy.importers.nemoclaw.backups import ARCHIVE, CONFIG_FILES, MANIFEST, Backup

# The agent's home in a NemoClaw sandbox.
OLD_HOME = "/sandbox"
_MAX_ENTRIES = 1_000_000
_MAX_DEPTH, _MAX_NAME_BYTES, _MAX_PATH_BYTES = 100, 255, 3000
_MAX_CONFIG_BYTES = 1 << 20
# Looking for the config reads at most this many of an archive's headers.
_MAX_PEEKED = 2000
_TAR_ERRORS = (tarfile.TarError, ValueError, OverflowError, RecursionError)

PathParts = tuple[str, ...]


class DamagedBackup(Exception):
    """The message says what is wrong with the backup."""


def read_config(backup: Backup) -> str:
    """Return the text of the agent's config, or "" if it cannot be had cheaply. The archive's hash is not checked."""
    name = CONFIG_FILES[backup.agent]
    path = backup.folder / (ARCHIVE if backup.is_archive else name)
    with suppress(OSError, Failure, *_TAR_ERRORS), _open(path) as file:
        if not backup.is_archive:
            return decode_text(file.read(_MAX_CONFIG_BYTES), name)
        with tar.open_file(file) as archive:
            for entry in islice(tar.iter_entries(archive), _MAX_PEEKED):
                wanted = entry.isfile() and _split(entry.name) == (f".{backup.agent}", name)
                if wanted and (content := archive.extractfile(entry)):
                    return decode_text(content.read(_MAX_CONFIG_BYTES), name)
    return ""


class BackupUnpacker:
    """Fills `home` with the files whose paths, relative to the old home, `is_wanted` accepts."""

    def __init__(self, home: Path, is_wanted: Callable[[PathParts], bool]) -> None:
        self._home, self._is_wanted = home, is_wanted
        self._links: dict[PathParts, str] = {}
        self._count = 0
        # The paths that are unsafe, and the first three parts of those that are not wanted.
        self.refused: list[str] = []
        self.unwanted: set[PathParts] = set()

    def unpack(self, backup: Backup) -> None:
        if backup.is_archive:
            self._unpack_archive(backup)
        else:
            self._copy_folder(backup)
        self._make_links()

    def _unpack_archive(self, backup: Backup) -> None:
        with _open(backup.folder / ARCHIVE) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != backup.checksum:
                raise DamagedBackup("its archive does not match the hash in its manifest")
            # Each hard link becomes a copy, so together they may add no more than the archive's own size.
            size = link_budget = file.seek(0, os.SEEK_END)
            file.seek(0)
            for entry, content in _read_entries(file):
                parts = _split(entry.name)
                if not 0 <= entry.size <= size and not entry.issparse():
                    raise DamagedBackup("its archive is cut off or malformed")
                if not self._accept(parts, is_folder=entry.isdir()):
                    continue
                if entry.issym():
                    self._links[parts] = entry.linkname
                elif content:
                    try:
                        self._write(parts, content, entry.size, entry.mode, entry.mtime)
                    except tarfile.TarError:
                        raise DamagedBackup("its archive is cut off or malformed") from None
                elif (
                    entry.islnk() and (first := self._find_file(entry.linkname)) and first.stat().st_size < link_budget
                ):
                    link_budget -= first.stat().st_size
                    self._copy_file(first, parts)
                else:
                    self._refuse(parts)

    def _copy_folder(self, backup: Backup) -> None:
        waiting: list[tuple[Path, PathParts]] = [(backup.folder, (f".{backup.agent}",))]
        while waiting:
            folder, inside = waiting.pop()
            for path in sorted(folder.iterdir()):
                parts, status = (*inside, path.name), path.lstat()
                if path == backup.folder / MANIFEST:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    self._accept(parts, is_folder=True)
                    waiting += [(path, parts)] if _is_safe(parts) else []
                elif not self._accept(parts, is_folder=False):
                    continue
                elif stat.S_ISLNK(status.st_mode):
                    self._links[parts] = str(path.readlink())
                elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
                    self._copy_file(path, parts)
                else:
                    self._refuse(parts)

    def _accept(self, parts: PathParts, *, is_folder: bool) -> bool:
        """Return True if the entry's content is wanted. A wanted folder is made here."""
        self._count += 1
        if self._count > _MAX_ENTRIES:
            raise DamagedBackup(f"it is over the limit of {_MAX_ENTRIES:,} files")
        if not _is_safe(parts):
            self._refuse(parts)
        elif not (parts and self._is_wanted(parts)):
            self.unwanted |= set() if is_folder else {parts[:3]}
        elif not is_folder:
            return True
        elif len(parts) > 2:
            self._make_folder(parts)
        return False

    def _make_folder(self, parts: PathParts) -> bool:
        try:
            self._home.joinpath(*parts).mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            self._refuse(parts)
            return False
        return True

    def _find_file(self, name: str) -> Path | None:
        path = self._home.joinpath(*_split(name))
        return path if _is_safe(_split(name)) and path.is_file() else None

    def _copy_file(self, source: Path, parts: PathParts) -> None:
        with _open(source) as file:
            status = os.fstat(file.fileno())
            self._write(parts, file, status.st_size, status.st_mode, status.st_mtime)

    def _write(self, parts: PathParts, content: IO[bytes], size: int, mode: int, mtime: float) -> None:
        path = self._home.joinpath(*parts)
        if is_low_on_space(self._home, size + (RESERVE_MB << 20)):
            raise Failure("The disk has no room to unpack NemoClaw's backup.", "Free some space, then import again.")
        if not self._make_folder(parts[:-1]) or path.is_dir():
            self._refuse(parts)
            return
        # A later entry replaces an earlier one, as it does in tar.
        path.unlink(missing_ok=True)
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o600 | mode & stat.S_IXUSR)
        with suppress(OverflowError, ValueError):
            os.utime(path, (mtime, mtime))

    def _make_links(self) -> None:
        """Make the links last, so that nothing is written through one. Keep those that stay in their own tree."""
        made = []
        for parts in [parts for parts in self._links if self._make_folder(parts[:-1])]:
            path, target = self._home.joinpath(*parts), self._links[parts]
            if target.startswith(f"{OLD_HOME}/"):
                target = os.path.relpath(self._home / target.removeprefix(f"{OLD_HOME}/"), path.parent)
            try:
                path.symlink_to(target)
                made.append(parts)
            except (OSError, ValueError):
                self._refuse(parts)
        home = self._home.resolve()
        for parts in [parts for parts in made if not _stays_in_tree(home, parts)]:
            self._home.joinpath(*parts).unlink()
            self._refuse(parts)

    def _refuse(self, parts: PathParts) -> None:
        self.refused.append("/".join(parts))


def _read_entries(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each member, with its content if it is an ordinary file."""
    try:
        with tar.open_file(file) as archive:
            for entry in tar.iter_entries(archive):
                yield entry, archive.extractfile(entry) if entry.isfile() and not entry.issparse() else None
    except _TAR_ERRORS:
        raise DamagedBackup("its archive is cut off or malformed") from None


def _stays_in_tree(home: Path, parts: PathParts) -> bool:
    """Return True if the link is inside a folder of the state folder, such as the workspace, and ends there too."""
    try:
        return len(parts) > 2 and Path(os.path.realpath(home.joinpath(*parts))).is_relative_to(
            home.joinpath(*parts[:2])
        )
    except (OSError, RecursionError):
        return False


def _open(path: Path) -> BufferedReader:
    """Open a file without following a link or waiting for a pipe."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def _split(name: str) -> PathParts:
    """Return a name's parts. An absolute name starts with an empty one."""
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    return ("", *parts) if name.startswith("/") else parts


def _is_safe(parts: PathParts) -> bool:
    names = [part.encode(errors="surrogateescape") for part in parts]
    if len(names) > _MAX_DEPTH or len(b"/".join(names)) > _MAX_PATH_BYTES:
        return False
    return all(name not in (b"", b"..") and b"\0" not in name and len(name) <= _MAX_NAME_BYTES for name in names)
