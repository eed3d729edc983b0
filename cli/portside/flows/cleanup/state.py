"""Tells Portside's files in the state folder from the user's, since PORTSIDE_HOME may hold other things."""

import re
from contextlib import suppress
from pathlib import Path

from portside.flows.cleanup import trees

# Twelve digits with no letter may be the user's own date and time.
_ID, _TIME = "(?![0-9]{12})[0-9a-f]{12}", "[0-9]{8}-[0-9]{6}"
_COPY = rf"last-good\.db|partial|before-([0-9]{{4}}_\w+|[a-z-]+-{_TIME}(-[0-9]+)?)\.db"
# The names of Portside's files, by folder. The database comes last, so that an uninstall which is cut off finds it.
_OWN_NAMES = {
    "secrets": rf"{_ID}|set-aside",
    "sandboxes": _ID,
    "instances": "portside-[0-9a-z]{6,32}",
    "views": "portside-[0-9a-z]{6,32}",
    "runs": "[0-9a-f]{8}",
    "restoring": _ID,
    "reserve": "[0-3]",
    "backups": rf"({_COPY})(-wal|-shm|-journal)?|(damaged|set-aside)-{_TIME}-\w+",
    "locks": "database|backup|import|copier|change-[0-9a-f]{24}",
    "": r"debug\.log(\.1)?|portside\.(db|partial)(-wal|-shm|-journal)?",
}


def _has_own_content(path: Path, folder: str) -> bool:
    """Check the files whose names a user might also choose."""
    if folder in ("runs", "locks", "reserve"):
        return path.is_file() and not _read_start(path).strip(b"\0")
    if path.name.startswith("debug.log"):
        return path.is_file() and bool(re.match(rb"--- [0-9-]{10} \S+, process |$", _read_start(path)))
    return True


def _read_start(path: Path) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(4096)
    return b""


def list_own(home: Path, folder: str) -> list[Path]:
    # The second form is that of a write which was cut off.
    pattern = rf"{_OWN_NAMES[folder]}|\.({_OWN_NAMES[folder]})\.[0-9]+\.partial"
    named = (path for path in trees.list_children(home / folder) if re.fullmatch(pattern, path.name))
    return [path for path in named if _has_own_content(path, folder)]


def list_all_own(home: Path) -> list[Path]:
    return [path for folder in _OWN_NAMES for path in list_own(home, folder)]


def remove(home: Path) -> None:
    """Delete Portside's files, and each of its folders that is then empty."""
    for path in list_all_own(home):
        trees.remove(path)
    for folder in _OWN_NAMES:
        trees.remove_if_empty(home / folder)
