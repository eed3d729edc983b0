"""When the database is copied: the last good copy after changes, and a lasting one before an import or a repair."""

import time
from contextlib import suppress
from pathlib import Path

from portside.errors import Failure
from portside.files import keep_reserve, private_folder
from portside.store import copies
from portside.store.database import Database
from portside.store.locks import locked

_CHEAP_TO_COPY = 1 << 20
_INTERVAL = 3600
_PATIENCE = 30


def keep_last_good(database: Database, *, now: bool = False, outdated: bool = False) -> None:
    """A small store is copied at once. A large one is copied apart, hourly or when its copy is `outdated`.

    It follows a commit, so its failure must not pass for that one's. The next change tries again.
    """
    home, last_good = database.home, database.last_good
    with suppress(Failure, OSError):
        if not database.exists():
            return
        keep_reserve(home)
        if now or database.path.stat().st_size < _CHEAP_TO_COPY:
            with locked(home / "locks" / "backup", _PATIENCE) as held, database.reading() as connection:
                if held:
                    copies.write(connection, last_good, lambda copy: copies.improves_on(last_good, copy))
            return
        begun = private_folder(home / "locks") / "copier"
        if outdated or not any(map(_is_recent, (last_good, begun))):
            begun.touch(0o600)
            copies.write_apart(home)


def keep_for_good(database: Database, occasion: str) -> Path:
    """A copy that no later one replaces."""
    with locked(database.home / "locks" / "backup", -1), database.reading() as connection:
        target = database.unused_backup_name(occasion)
        copies.write(connection, target)
    return target


def _is_recent(path: Path) -> bool:
    return path.exists() and abs(time.time() - path.stat().st_mtime) < _INTERVAL
