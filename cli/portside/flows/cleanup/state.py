"""Tells Portside's files in the state folder from the user's, since PORTSIDE_HOME may hold other things."""

import re
from pathlib import Path

from portside.flows.cleanup import trees

_ID, _TIME = "[0-9a-f]{12}", "[0-9]{8}-[0-9]{6}"
# The names of Portside's files, by folder. The database comes last, so that an uninstall which is cut off finds it.
_OWN_NAMES = {
    "secrets": rf"{_ID}|set-aside",
    "sandboxes": _ID,
    "instances": rf"portside-{_ID}",
    "views": rf"portside-{_ID}",
    "runs": "[0-9a-f]{8}",
    "restoring": _ID,
    "reserve": "[0-3]",
    "backups": rf"(last-good\.db|partial|before-[\w.-]+\.db)(-wal|-shm|-journal)?|(damaged|set-aside)-{_TIME}-\w+",
    "locks": "database|backup|import|copier|change-[0-9a-f]{24}",
    "": r"debug\.log(\.1)?|portside\.(db|partial)(-wal|-shm|-journal)?",
}


def list_own(home: Path, folder: str) -> list[Path]:
    # The second form is that of a write which was cut off.
    pattern = rf"{_OWN_NAMES[folder]}|\.({_OWN_NAMES[folder]})\.[0-9]+\.partial"
    return [path for path in trees.list_children(home / folder) if re.fullmatch(pattern, path.name)]


def list_all_own(home: Path) -> list[Path]:
    return [path for folder in _OWN_NAMES for path in list_own(home, folder)]


def remove(home: Path) -> None:
    """Delete Portside's files, and each of its folders that is then empty."""
    for path in list_all_own(home):
        trees.remove(path)
    for folder in _OWN_NAMES:
        trees.remove_if_empty(home / folder)
