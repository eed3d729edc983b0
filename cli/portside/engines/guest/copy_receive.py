"""Unpacks a copy stream, which may be the agent's. Each file arrives whole or not at all, and no link is followed."""

# It works by descriptor, and on paths whose last slash counts, so pathlib does not fit.
# ruff: noqa: PTH112, PTH114, PTH118, PTH123

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import IO, Any

from .copy_protocol import CHUNK, MAX_DEPTH, CopyError, FileId, decode_name, file_id, read_line, wrap_os_error
from .safe_fs import DIR_FLAGS, closing_fd, open_folder

_MAX_LISTED = 20


@dataclass
class CopyResult:
    path: str = ""
    files: int = 0
    size: int = 0
    # How many were left out, and how many of those because they could not be read.
    omitted: int = 0
    unread: int = 0
    # The path and the reason, for the first few.
    omissions: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Unpacker:
    stream: IO[bytes]
    # Leave out links that lead out of what is copied.
    confined: bool = False
    forbidden: Collection[FileId] = ()
    progress: Callable[[int, int], None] = lambda *_: None
    open_dir: Callable[[str], int] = open_folder
    _total: int = 0
    _result: CopyResult = field(default_factory=CopyResult)

    def unpack(self, target: str, name: str) -> CopyResult:
        """Unpack as cp would: under `name` if `target` is a folder, else as `target`. The name `.` is that folder."""
        try:
            self._total = int(self._expect("start")["total"])
            top = read_line(self.stream)
            folder, name = _resolve_target(target, name, top["kind"] == "folder")
            self._result.path = os.path.normpath(os.path.join(folder, name))
            with wrap_os_error(folder, "missing"):
                parent = self.open_dir(folder)
            with closing_fd(parent):
                self._write_entry(top, parent, name, self._result.path, 0)
            self._expect("end")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise CopyError("broken") from None
        return self._result

    def _expect(self, *kinds: str) -> dict[str, Any]:
        if (found := read_line(self.stream))["kind"] not in kinds:
            raise CopyError("broken")
        return found

    def _write_entry(self, entry: dict[str, Any], parent: int, name: str, path: str, depth: int) -> None:
        with wrap_os_error(path, "system"):
            if entry["kind"] == "folder":
                self._write_folder(entry, parent, name, path, depth)
            elif entry["kind"] == "file":
                self._write_file(entry, parent, name, path)
            elif entry["kind"] == "link":
                self._write_link(entry, parent, name, path, depth)
            elif entry["kind"] in ("skipped", "unread"):
                self._result.unread += entry["kind"] == "unread"
                self._omit(path, str(entry["reason"])[:100])
            else:
                raise CopyError("broken")

    def _omit(self, path: str, reason: str) -> None:
        self._result.omitted += 1
        if len(self._result.omissions) < _MAX_LISTED:
            self._result.omissions.append((path[-400:], reason))

    def _write_folder(self, entry: dict[str, Any], parent: int, name: str, path: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise CopyError("deep")
        existing = _get_file_type(parent, name)
        if existing not in ("", "folder"):
            raise CopyError("clash", path, f"a folder cannot replace the {existing} there")
        if not existing:
            os.mkdir(name, 0o700, dir_fd=parent)
        with closing_fd(os.open(name, DIR_FLAGS, dir_fd=parent)) as folder:
            if file_id(os.fstat(folder)) in self.forbidden:
                raise CopyError("barred", path)
            while (child := read_line(self.stream))["kind"] != "close":
                inner = decode_name(child["name"])
                if inner in ("", ".", "..") or "/" in inner:
                    raise CopyError("broken")
                self._write_entry(child, folder, inner, os.path.join(path, inner), depth + 1)
            # A folder that was there keeps its mode, so that a copy cannot open it to other users.
            if not existing:
                _set_metadata(folder, entry)

    def _write_file(self, entry: dict[str, Any], parent: int, name: str, path: str) -> None:
        existing = _check_replaceable(parent, name, path)
        with _atomic_replace(parent, name) as partial:
            unnamed = _open_tmpfile(parent)
            descriptor = unnamed or os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(descriptor, "wb") as file:
                while (message := self._expect("data", "close"))["kind"] == "data":
                    if not 0 < message["size"] <= CHUNK:
                        raise CopyError("broken")
                    self._result.size += file.write(self.stream.read(message["size"]))
                    self.progress(self._result.size, self._total)
                file.flush()
                _set_metadata(descriptor, entry)
                # Only a replaced file has anything to lose to a power cut, and a sync for each is slow.
                if existing:
                    os.fsync(descriptor)
                if unnamed:
                    os.link(f"/proc/self/fd/{descriptor}", partial, dst_dir_fd=parent)
        self._result.files += 1

    def _write_link(self, entry: dict[str, Any], parent: int, name: str, path: str, depth: int) -> None:
        link_target = decode_name(entry["to"])
        if self.confined and not _stays_within(link_target, depth - 1):
            self._omit(path, "it is a link that leads out of what was copied")
            return
        _check_replaceable(parent, name, path)
        with _atomic_replace(parent, name) as partial:
            os.symlink(link_target, partial, dir_fd=parent)
            os.utime(partial, ns=(entry["mtime"], entry["mtime"]), dir_fd=parent, follow_symlinks=False)
        self._result.files += 1


def _resolve_target(target: str, name: str, is_folder: bool) -> tuple[str, str]:
    if os.path.isdir(target):
        return target, name
    if target.endswith("/") and not is_folder:
        raise CopyError("missing", target, "there is no such folder")
    if os.path.islink(target):
        raise CopyError("clash", target, "it is a link, and a copy writes through none")
    folder, last = os.path.split(target.rstrip("/"))
    return folder or ".", last


def _stays_within(link_target: str, depth: int) -> bool:
    """Return True if a link stays within the copy. `..` may only come first, since after a link it leads anywhere."""
    steps = [step for step in link_target.split("/") if step not in ("", ".")]
    climbs = len(list(takewhile("..".__eq__, steps)))
    return not link_target.startswith("/") and climbs <= depth and ".." not in steps[climbs:]


def _get_file_type(parent: int, name: str) -> str:
    try:
        mode = os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return ""
    return {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}.get(stat.S_IFMT(mode), "special file")


def _check_replaceable(parent: int, name: str, path: str) -> str:
    if (existing := _get_file_type(parent, name)) not in ("", "file", "link"):
        raise CopyError("clash", path, f"a file cannot replace the {existing} there")
    return existing


def _open_tmpfile(parent: int) -> int | None:
    """Open a file with no name, if the system can. It leaves nothing behind even when the copy is killed."""
    with suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=parent)
    return None


def _set_metadata(descriptor: int, entry: dict[str, Any]) -> None:
    # Some disks, such as a FAT stick, keep no modes.
    with suppress(PermissionError):
        os.fchmod(descriptor, entry["mode"] & 0o777)
    with suppress(PermissionError):
        os.utime(descriptor, ns=(entry["mtime"], entry["mtime"]))


@contextmanager
def _atomic_replace(parent: int, name: str) -> Iterator[str]:
    partial = f".portside-{os.urandom(8).hex()}.partial"
    try:
        yield partial
        os.replace(partial, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(OSError):
            os.unlink(partial, dir_fd=parent)
