"""Keeps other users from writing to the cache, whose programs Portside runs."""

import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from portside.errors import Failure
from portside.files import make_private_dir

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_REMEDY = "Set PORTSIDE_CACHE to a folder of your own."


def make_root(root: Path) -> None:
    make_private_dir(root.parent)
    root.mkdir(0o755, exist_ok=True)
    fix_permissions(root)


def fix_permissions(root: Path, in_use: Iterable[Path] = ()) -> None:
    """Close the folders that are about to run. If the cache itself was made under a loose umask, close all of it."""
    if not root.is_dir():
        return
    mode = root.stat().st_mode
    if mode & _OTHERS_WRITE and mode & stat.S_ISVTX:
        raise Failure(f"The cache cannot be {root}, since every user may write there.", _REMEDY)
    # Each folder of Portside's has a lock, and whatever else the user keeps here is not Portside's to change.
    locks = list(root.glob(".*.lock"))
    folders = [root / "pythons", *(root / lock.name[1:].removesuffix(".lock") for lock in locks)]
    running = {root / path.relative_to(root).parts[0] for path in in_use if root in path.parents}
    for path in (*locks, *folders, *running.difference(folders)):
        if os.path.lexists(path) and (
            mode & _OTHERS_WRITE or path in running or _others_can_write(path.lstat().st_mode)
        ):
            restrict_tree(path)
    # The root comes last, so that a run which is killed is taken up again.
    _restrict(str(root), mode)


def restrict_tree(top: Path) -> None:
    waiting = [str(top)]
    while waiting:
        mode = os.lstat(path := waiting.pop()).st_mode
        _restrict(path, mode)
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                waiting += [entry.path for entry in entries]


def _others_can_write(mode: int) -> bool:
    return bool(mode & _OTHERS_WRITE) and not stat.S_ISLNK(mode)


def _restrict(path: str, mode: int) -> None:
    try:
        if _others_can_write(mode):
            Path(path).chmod(stat.S_IMODE(mode) & ~_OTHERS_WRITE)
    except OSError as error:
        if error.errno != errno.EROFS:
            message = f"Other users can write to {path}, and Portside cannot change that: {error.strerror}."
            raise Failure(message, _REMEDY) from None
