"""Copies of the database. Each appears whole, or not at all."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from portside.files import make_private_dir
from portside.store import entries


def write(source: sqlite3.Connection, target: Path, accept: Callable[[Path], bool] = lambda _: True) -> None:
    """The caller holds the backup lock. A copy that is not `fit` is dropped."""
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


def is_safe_replacement(earlier: Path, copy: Path) -> bool:
    """Whether the copy is sound, and has spoilt no entry that the earlier one has whole."""
    with closing(_open_read_only(copy)) as new:
        if new.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            return False
        with suppress(sqlite3.Error), closing(_open_read_only(earlier)) as old:
            for was in old.execute(entries.SELECT):
                now = new.execute(f"{entries.SELECT} WHERE id = ?", was[:1]).fetchone()
                if now not in (None, was) and not entries.parse_row(now) and entries.parse_row(was):
                    return False
    return True


def _open_read_only(copy: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{copy.as_uri()}?mode=ro&immutable=1", uri=True)
    connection.text_factory = lambda stored: stored.decode(errors="replace")
    return connection


def write_in_background(home: Path) -> None:
    """Have a process of its own make the last good copy. It is not given the shell's variables, which hold tokens."""
    passed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    subprocess.Popen(
        [sys.executable, "-P", "-m", "portside.workers.copy_database"],
        cwd="/",
        env=passed | {"PORTSIDE_HOME": str(home)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
