"""Copies the database: the last good copy after each change, and a permanent one before an import or a repair."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from portside.errors import Failure
from portside.files import make_private_dir, reserve_space
from portside.store.database import Database
from portside.store.locks import file_lock
from portside.store.sandbox_rows import SELECT, parse_row

_MAX_INLINE_BYTES = 1 << 20
_INTERVAL = 3600
_LOCK_TIMEOUT = 30


def save_last_good(database: Database, *, now: bool = False, outdated: bool = False) -> None:
    """Update the last good copy: at once for a small store, else in a worker, hourly or when it is `outdated`.

    This never raises, since the commit before it has succeeded. The next change tries again.
    """
    home, last_good = database.home, database.last_good
    with suppress(Failure, OSError):
        if not database.exists():
            return
        reserve_space(home)
        if now or database.path.stat().st_size < _MAX_INLINE_BYTES:
            with file_lock(home / "locks" / "backup", _LOCK_TIMEOUT) as held, database.reading() as connection:
                if held:
                    write_copy(connection, last_good, lambda copy: _is_safe_replacement(last_good, copy))
            return
        marker = make_private_dir(home / "locks") / "copier"
        if outdated or not any(map(_is_recent, (last_good, marker))):
            marker.touch(0o600)
            _write_in_background(home)


def save_permanent(database: Database, reason: str) -> Path:
    """Make a copy that no later one replaces."""
    with file_lock(database.home / "locks" / "backup", -1), database.reading() as connection:
        target = database.pick_backup_path(reason)
        write_copy(connection, target)
    return target


def _is_recent(path: Path) -> bool:
    return path.exists() and abs(time.time() - path.stat().st_mtime) < _INTERVAL


def write_copy(source: sqlite3.Connection, target: Path, accept: Callable[[Path], bool] = lambda _: True) -> None:
    """Write the copy whole or not at all, and only if `accept` agrees. The caller holds the backup lock."""
    partial = make_private_dir(target.parent) / "partial"
    _remove(partial)
    try:
        partial.touch(0o600)
        with closing(sqlite3.connect(partial)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            source.backup(copy)
        if accept(partial):
            partial.replace(target)
    finally:
        _remove(partial)


def _remove(partial: Path) -> None:
    for path in partial.parent.glob(f"{partial.name}*"):
        path.unlink()


def _is_safe_replacement(earlier: Path, copy: Path) -> bool:
    """Return True if the copy is sound, and no entry is damaged in it that the earlier copy has intact."""
    with closing(open_copy(copy)) as new:
        if not is_sound(new):
            return False
        with suppress(sqlite3.Error), closing(open_copy(earlier)) as old:
            for old_row in old.execute(SELECT):
                new_row = new.execute(f"{SELECT} WHERE id = ?", old_row[:1]).fetchone()
                is_damaged = new_row not in (None, old_row) and isinstance(parse_row(new_row), str)
                if is_damaged and not isinstance(parse_row(old_row), str):
                    return False
    return True


def is_sound(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))


def open_copy(copy: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{copy.as_uri()}?mode=ro&immutable=1", uri=True)
    connection.text_factory = lambda stored: stored.decode(errors="replace")
    return connection


def _write_in_background(home: Path) -> None:
    """Have a worker make the last good copy. It does not get the shell's variables, which hold tokens."""
    from portside.spawn import start_worker

    passed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    start_worker("copy_database", {}, passed | {"PORTSIDE_HOME": str(home)})
