"""Keeps other users from writing to the cache, whose programs Portside runs."""

import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from portside.errors import Failure
from portside.files import make_private_dir, walk_tree

# It lists the state folders that use the cache.
USERS_FOLDER = ".portside-users"
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_REMEDY = "Set PORTSIDE_CACHE to a folder of your own."


def make_root(root: Path) -> None:
    make_private_dir(root.parent)
    root.mkdir(0o755, exist_ok=True)
    fix_permissions(root)


def fix_permissions(root: Path, in_use: Iterable[Path] = ()) -> None:
    """Stop others from writing to the folders about to run, or to the whole cache if its root was open to them."""
    if not root.is_dir():
        return
    mode = root.stat().st_mode
    if mode & _OTHERS_WRITE and mode & stat.S_ISVTX:
        raise Failure("Cannot use the cache folder, because every user may write there.", _REMEDY, detail=f"{root}.")
    # Each of Portside's folders has a lock file. Anything else here is the user's, and stays as it is.
    locks = list(root.glob(".*.lock"))
    folders = [root / "pythons", root / USERS_FOLDER, *(root / lock.name[1:].removesuffix(".lock") for lock in locks)]
    running = {root / path.relative_to(root).parts[0] for path in in_use if root in path.parents}
    for path in (*locks, *folders, *running.difference(folders)):
        if os.path.lexists(path) and (mode & _OTHERS_WRITE or path in running or _is_open(path.lstat().st_mode)):
            restrict_tree(path)
    # The root comes last, so that the next run finishes the work of a killed one.
    _restrict(str(root), mode)


def restrict_tree(top: Path) -> None:
    for path, status in walk_tree(top):
        _restrict(path, status.st_mode)


def _is_open(mode: int) -> bool:
    return bool(mode & _OTHERS_WRITE) and not stat.S_ISLNK(mode)


def _restrict(path: str, mode: int) -> None:
    try:
        if _is_open(mode):
            Path(path).chmod(stat.S_IMODE(mode) & ~_OTHERS_WRITE)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.ENOENT):
            summary = "Other users can write to the cache, and Portside cannot change that."
            raise Failure(summary, _REMEDY, detail=f"{path}: {error.strerror}.") from None
