"""Packs, deletes and unpacks parts of the agent's home. It runs inside, so a link there leads nowhere else.

export SINCE PATTERN... ['' !PATTERN...]    write a tar stream, without what the patterns after '' match
import PATTERN...                           delete what matches, then unpack the tar stream on stdin, if there is one
"""

import glob
import os
import shutil
import sys
import tarfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

# Marks an empty entry that stands for a file which an earlier export holds.
UNCHANGED = "PORTSIDE.unchanged"


def excluding(patterns: Sequence[str]) -> list[str]:
    """To follow an export's patterns. The empty one names no file, so a `!` before it is only a name's first letter."""
    return ["", *(f"!{pattern}" for pattern in patterns)]


def fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """`**` stands for any number of folders."""
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return fits(parts, pattern[1:]) or fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and fits(parts[1:], pattern[1:])


def walk(path: Path, excluded: Sequence[Sequence[str]] = ()) -> Iterator[Path]:
    if any(fits(path.parts, pattern) for pattern in excluded):
        return
    yield path
    if path.is_dir() and not path.is_symlink():
        try:
            children = sorted(path.iterdir())
        except FileNotFoundError:
            return
        for child in children:
            yield from walk(child, excluded)


class Exactly:
    """A file that a running agent may cut short meanwhile. The export after its stop has the true content."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, size: int = 0, /) -> bytes:
        return os.read(self._descriptor, size).ljust(size, b"\0")


def matching(patterns: list[str]) -> list[Path]:
    return [Path(match) for pattern in patterns for match in sorted(glob.glob(pattern, include_hidden=True))]  # noqa: PTH207


def export(since: float, patterns: list[str]) -> None:
    divide = patterns.index("") if "" in patterns else len(patterns)
    patterns, excluded = patterns[:divide], [Path(each.removeprefix("!")).parts for each in patterns[divide + 1 :]]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.PAX_FORMAT, bufsize=1 << 16) as archive:
        archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
        for path in (path for top in matching(patterns) for path in walk(top, excluded)):
            try:
                add(archive, path, since)
            except FileNotFoundError:
                continue


def add(archive: tarfile.TarFile, path: Path, since: float) -> None:
    # Forget hard links, so that each entry stands alone.
    archive.inodes.clear()  # type: ignore[attr-defined]
    entry = archive.gettarinfo(path)
    if entry is None or not (entry.isfile() or entry.isdir() or entry.issym()):
        return
    if not entry.isfile():
        archive.addfile(entry)
    elif path.lstat().st_ctime < since:
        entry.size, entry.pax_headers = 0, {UNCHANGED: "1"}
        archive.addfile(entry)
    else:
        with path.open("rb") as file:
            archive.addfile(entry, Exactly(file.fileno()))


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    # Tools leave read-only folders, as Go's module cache does.
    for inner in walk(path):
        if inner.is_dir() and not inner.is_symlink():
            inner.chmod(0o700)
    shutil.rmtree(path)


def replace(patterns: list[str]) -> None:
    for path in matching(patterns):
        remove(path)
    if not sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        return
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        archive.extraction_filter = lambda member, _: member
        for member in archive:
            target = Path(member.name)
            for parent in reversed(target.parents):
                if parent.is_symlink() and not parent.exists():
                    parent.unlink()
            if not (member.isdir() and target.is_dir() and not target.is_symlink()):
                remove(target)
            archive.extract(member, set_attrs=not member.isdir())
            if member.isdir():
                target.chmod(member.mode | 0o700)


if __name__ == "__main__":
    os.chdir(os.environ["HOME"])
    os.umask(0o077)
    if sys.argv[1] == "export":
        export(float(sys.argv[2]), sys.argv[3:])
    else:
        replace(sys.argv[2:])
