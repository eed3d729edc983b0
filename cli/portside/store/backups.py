"""When the database is copied: the last good copy after changes, and a lasting one before an import or a repair."""

import time
from contextlib import suppress
from pathlib import Path

from portside.errors import Failure
from portside.files import make_private_dir, reserve_space
from portside.store import copies
from portside.store.database import Database
from portside.store.locks import file_lock

_MAX_INLINE_BYTES = 1 << 20
_INTERVAL = 3600
_LOCK_TIMEOUT = 30


def save_last_good(database: Database, *, now: bool = False, outdated: bool = False) -> None:
    """A small store is copied at once. A large one is copied apart, hourly or when its copy is `outdated`.

    It follows a commit, so its failure must not pass for that one's. The next change tries again.
    """
    home, last_good = database.home, database.last_good
    with suppress(Failure, OSError):
        if not database.exists():
            return
        reserve_space(home)
        if now or database.path.stat().st_size < _MAX_INLINE_BYTES:
            with file_lock(home / "locks" / "backup", _LOCK_TIMEOUT) as held, database.reading() as connection:
                if held:
                    copies.write(connection, last_good, lambda copy: copies.is_safe_replacement(last_good, copy))
            return
        begun = make_private_dir(home / "locks") / "copier"
        if outdated or not any(map(_is_recent, (last_good, begun))):
            begun.touch(0o600)
            copies.write_in_background(home)


def save_permanent(database: Database, reason: str) -> Path:
    """A copy that no later one replaces."""
    with file_lock(database.home / "locks" / "backup", -1), database.reading() as connection:
        target = database.pick_backup_path(reason)
        copies.write(connection, target)
    return target


def _is_recent(path: Path) -> bool:
    return path.exists() and abs(time.time() - path.stat().st_mtime) < _INTERVAL
