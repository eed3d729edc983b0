"""Unpacks a parcel, which may come from the agent. Each file arrives whole or not at all, and no link is followed."""

# It works by descriptor, and on paths whose last slash counts, so pathlib does not fit.
# ruff: noqa: PTH112, PTH114, PTH118, PTH123

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import IO

from .folders import FOLDER, closing, open_folder
from .parcel import CHUNK, DEEPEST, Identity, Line, Problem, blaming, from_wire, identity, read_line

_MOST_LISTED = 20


@dataclass
class Landed:
    path: str = ""
    files: int = 0
    size: int = 0
    # How many were left out, and how many of those because they could not be read.
    omitted: int = 0
    unread: int = 0
    # The path and the reason, for the first few.
    omissions: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Landing:
    stream: IO[bytes]
    # Leave out links that lead out of what is copied.
    confined: bool = False
    barred: Collection[Identity] = ()
    progress: Callable[[int, int], None] = lambda *_: None
    enter: Callable[[str], int] = open_folder
    _total: int = 0
    _landed: Landed = field(default_factory=Landed)

    def land(self, target: str, name: str) -> Landed:
        """By cp's rules: under `name` if `target` is a folder, and else as `target`. The name `.` is that folder."""
        try:
            self._total = int(self._expect("start")["total"])
            top = read_line(self.stream)
            folder, name = _place(target, name, top["kind"] == "folder")
            self._landed.path = os.path.normpath(os.path.join(folder, name))
            with blaming(folder, "missing"):
                parent = self.enter(folder)
            with closing(parent):
                self._entry(top, parent, name, self._landed.path, 0)
            self._expect("end")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise Problem("broken") from None
        return self._landed

    def _expect(self, *kinds: str) -> Line:
        if (found := read_line(self.stream))["kind"] not in kinds:
            raise Problem("broken")
        return found

    def _entry(self, entry: Line, parent: int, name: str, path: str, depth: int) -> None:
        with blaming(path, "system"):
            if entry["kind"] == "folder":
                self._folder(entry, parent, name, path, depth)
            elif entry["kind"] == "file":
                self._file(entry, parent, name, path)
            elif entry["kind"] == "link":
                self._link(entry, parent, name, path, depth)
            elif entry["kind"] in ("skipped", "unread"):
                self._landed.unread += entry["kind"] == "unread"
                self._omit(path, str(entry["reason"])[:100])
            else:
                raise Problem("broken")

    def _omit(self, path: str, reason: str) -> None:
        self._landed.omitted += 1
        if len(self._landed.omissions) < _MOST_LISTED:
            self._landed.omissions.append((path[-400:], reason))

    def _folder(self, entry: Line, parent: int, name: str, path: str, depth: int) -> None:
        if depth > DEEPEST:
            raise Problem("deep")
        there = _kind_of(parent, name)
        if there not in ("", "folder"):
            raise Problem("clash", path, f"a folder cannot replace the {there} there")
        if not there:
            os.mkdir(name, 0o700, dir_fd=parent)
        with closing(os.open(name, FOLDER, dir_fd=parent)) as folder:
            if identity(os.fstat(folder)) in self.barred:
                raise Problem("barred", path)
            while (child := read_line(self.stream))["kind"] != "close":
                inner = from_wire(child["name"])
                if inner in ("", ".", "..") or "/" in inner:
                    raise Problem("broken")
                self._entry(child, folder, inner, os.path.join(path, inner), depth + 1)
            # A folder that was there keeps its mode, so that a copy cannot open it to other users.
            if not there:
                _stamp(folder, entry)

    def _file(self, entry: Line, parent: int, name: str, path: str) -> None:
        there = _replaceable(parent, name, path)
        with _replacing(parent, name) as partial:
            unnamed = _unnamed(parent)
            descriptor = unnamed or os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(descriptor, "wb") as file:
                while (piece := self._expect("data", "close"))["kind"] == "data":
                    if not 0 < piece["size"] <= CHUNK:
                        raise Problem("broken")
                    self._landed.size += file.write(self.stream.read(piece["size"]))
                    self.progress(self._landed.size, self._total)
                file.flush()
                _stamp(descriptor, entry)
                # Only a replaced file has anything to lose to a power cut, and a sync for each is slow.
                if there:
                    os.fsync(descriptor)
                if unnamed:
                    os.link(f"/proc/self/fd/{descriptor}", partial, dst_dir_fd=parent)
        self._landed.files += 1

    def _link(self, entry: Line, parent: int, name: str, path: str, depth: int) -> None:
        leads_to = from_wire(entry["to"])
        if self.confined and not _stays_within(leads_to, depth - 1):
            self._omit(path, "it is a link that leads out of what was copied")
            return
        _replaceable(parent, name, path)
        with _replacing(parent, name) as partial:
            os.symlink(leads_to, partial, dir_fd=parent)
            os.utime(partial, ns=(entry["mtime"], entry["mtime"]), dir_fd=parent, follow_symlinks=False)
        self._landed.files += 1


def _place(target: str, name: str, is_folder: bool) -> tuple[str, str]:
    if os.path.isdir(target):
        return target, name
    if target.endswith("/") and not is_folder:
        raise Problem("missing", target, "there is no such folder")
    if os.path.islink(target):
        raise Problem("clash", target, "it is a link, and a copy writes through none")
    folder, last = os.path.split(target.rstrip("/"))
    return folder or ".", last


def _stays_within(leads_to: str, headroom: int) -> bool:
    """`..` may only come first, since after another link there is no telling where it leads."""
    steps = [step for step in leads_to.split("/") if step not in ("", ".")]
    climbs = len(list(takewhile("..".__eq__, steps)))
    return not leads_to.startswith("/") and climbs <= headroom and ".." not in steps[climbs:]


def _kind_of(parent: int, name: str) -> str:
    try:
        mode = os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return ""
    return {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}.get(stat.S_IFMT(mode), "special file")


def _replaceable(parent: int, name: str, path: str) -> str:
    if (there := _kind_of(parent, name)) not in ("", "file", "link"):
        raise Problem("clash", path, f"a file cannot replace the {there} there")
    return there


def _unnamed(parent: int) -> int | None:
    """Where the system has them, a file with no name leaves nothing behind even when the copy is killed."""
    with suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=parent)
    return None


def _stamp(descriptor: int, entry: Line) -> None:
    # Some disks, such as a FAT stick, keep no modes.
    with suppress(PermissionError):
        os.fchmod(descriptor, entry["mode"] & 0o777)
    with suppress(PermissionError):
        os.utime(descriptor, ns=(entry["mtime"], entry["mtime"]))


@contextmanager
def _replacing(parent: int, name: str) -> Iterator[str]:
    partial = f".portside-{os.urandom(8).hex()}.partial"
    try:
        yield partial
        os.replace(partial, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(OSError):
            os.unlink(partial, dir_fd=parent)
