"""Measures and deletes files and folders without following links."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from portside.files import remove_tree, walk_tree


class SpaceCounter:
    """Counts the bytes that deleting some paths frees. A file with several names counts when its last one does."""

    def __init__(self) -> None:
        self._names_seen: Counter[tuple[int, int]] = Counter()

    def add(self, paths: Iterable[Path]) -> int:
        statuses = (status for path in paths for _, status in walk_tree(path, PermissionError))
        return sum(status.st_blocks * 512 for status in statuses if self._is_last_name(status))

    def _is_last_name(self, status: os.stat_result) -> bool:
        if stat.S_ISDIR(status.st_mode) or status.st_nlink == 1:
            return True
        self._names_seen[status.st_dev, status.st_ino] += 1
        return self._names_seen[status.st_dev, status.st_ino] >= status.st_nlink


def is_real_dir(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def list_children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if is_real_dir(folder) else []


def remove(path: Path) -> None:
    if is_real_dir(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
