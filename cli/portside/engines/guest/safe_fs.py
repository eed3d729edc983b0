"""Reaches and deletes parts of the agent's home, by descriptor, so that no link leads out of it.

The sandbox alone is not enough: in an agent's own container, links can lead to the user's shared folders.
"""

# ruff: noqa: PTH101, PTH208

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .copy_protocol import FileId, file_id

DIR_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# These flags follow no link that was swapped in after a stat, and do not wait on a pipe.
READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# The errors of an open when the name has vanished or changed its type.
RACE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)


@contextmanager
def closing_fd(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def chdir_home(home: str) -> None:
    """Enter the home, even if the agent has removed its own access."""
    if not os.access(home, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            os.chmod(home, 0o700)
    os.chdir(home)


def open_folder(path: str) -> int:
    """Open a folder anywhere and through any link. Use this only for the user's own paths."""
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def open_in_home(path: str | Path, *, writable: bool = False) -> int:
    """Open a folder of the home, which is the working folder. Only a link that stays in the home is followed."""
    real, home = Path(os.path.realpath(path)), Path.cwd()
    if not real.is_relative_to(home):
        raise OSError(errno.ELOOP, "it is a link that leads out of the home", str(path))
    folder = os.open(".", DIR_FLAGS)
    for name in real.relative_to(home).parts:
        with closing_fd(folder) as parent:
            folder = open_writable(parent, name) if writable else os.open(name, DIR_FLAGS, dir_fd=parent)
    return folder


def ensure_folder(path: Path) -> int:
    """Open a folder of the home, creating it and its parents. Anything else in their place is deleted."""
    folder = os.open(".", DIR_FLAGS)
    for depth, name in enumerate(path.parts, 1):
        with closing_fd(folder) as parent:
            try:
                if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                    folder = open_in_home(Path(*path.parts[:depth]), writable=True)
                else:
                    folder = open_writable(parent, name)
            except OSError as error:
                if error.errno not in RACE_ERRNOS:
                    raise
                remove(parent, name)
                os.mkdir(name, 0o700, dir_fd=parent)
                folder = open_writable(parent, name)
    return folder


def open_writable(parent: int, name: str) -> int:
    """Open a folder in order to change it. Tools leave read-only ones, as Go's module cache does."""
    with closing_fd(os.open(name, os.O_PATH | DIR_FLAGS, dir_fd=parent)) as handle:
        status = os.fstat(handle)
        # A cluster's volume may belong to root, and be open to the agent's group.
        if ~status.st_mode & 0o700 and status.st_uid == os.geteuid():
            os.chmod(f"/proc/self/fd/{handle}", status.st_mode | 0o700)
        return os.open(".", DIR_FLAGS, dir_fd=handle)


def remove(parent: int, name: str) -> None:
    """Delete a file or a tree of any depth, with no recursion and one folder open at a time."""
    folder, pending = os.dup(parent), [name]
    above: list[tuple[FileId, list[str]]] = []
    try:
        while pending or above:
            if not pending:
                expected, pending = above.pop()
                folder = _replace_fd(folder, os.open("..", DIR_FLAGS, dir_fd=folder))
                if file_id(os.fstat(folder)) != expected:
                    raise OSError(errno.EBUSY, "it was moved while it was being deleted", name)
                os.rmdir(pending.pop(), dir_fd=folder)
            elif _try_unlink(folder, pending[-1]):
                pending.pop()
            else:
                above.append((file_id(os.fstat(folder)), pending))
                folder = _replace_fd(folder, open_writable(folder, pending[-1]))
                pending = os.listdir(folder)
    finally:
        os.close(folder)


def remove_path(path: Path) -> None:
    """Delete a path whose parents the agent cannot change."""
    if os.path.lexists(path):
        with closing_fd(open_folder(str(path.parent))) as parent:
            remove(parent, path.name)


def _try_unlink(folder: int, name: str) -> bool:
    """Delete a name, or return False if it is a folder."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return False
        os.unlink(name, dir_fd=folder)
    return True


def _replace_fd(old: int, new: int) -> int:
    os.close(old)
    return new
