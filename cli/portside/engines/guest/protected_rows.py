"""Keeps a rollback from changing some rows of the agent's SQLite databases. The agent is stopped meanwhile.

A guard names a database and its guarded rows: secrets, pairing keys and approvals. An export stashes the current rows
in the home, and packs a copy without the secret ones. An import then puts the stashed rows into what it has unpacked.
"""

import hashlib
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from .databases import SIDECARS
from .safe_fs import ensure_folder, remove_path

# Under .cache, which no backup or move takes along.
STASH_DIR = Path(".cache/portside-rows")

RowGuard = Mapping[str, Any]


class UnreadableDatabase(Exception):
    """The file is damaged, or is no database."""


def clear_stash() -> None:
    os.close(ensure_folder(STASH_DIR.parent))
    remove_path(STASH_DIR)
    STASH_DIR.mkdir()


def stash_path(path: Path) -> Path:
    return STASH_DIR / hashlib.sha256(os.fsencode(path)).hexdigest()


def stash_rows(path: Path, guard: RowGuard) -> Path:
    """Save the guarded rows, and return a copy of the database without the secret ones."""
    aside, copy = stash_path(path), STASH_DIR / "copy"
    for stale in (aside, copy):
        remove_path(stale)
    with _connect(path) as database:
        present = [rows for rows in guard["rows"] if _list_columns(database, "main", rows["table"])]
        database.execute("ATTACH ? AS aside", [str(aside)])
        database.execute("BEGIN")
        database.execute("CREATE TABLE aside.definitions AS SELECT tbl_name, sql FROM main.sqlite_master")
        for rows in present:
            table = rows["table"]
            database.execute(f"CREATE TABLE aside.{table} AS SELECT * FROM main.{table} WHERE {rows['where']}")
        database.execute("COMMIT")
        # It copies pages. VACUUM would fail on a schema that names a function of a newer SQLite.
        with _connect(copy) as target:
            target.execute("PRAGMA synchronous = OFF")
            database.backup(target)
            _erase_rows(target, [rows for rows in present if rows["secret"]])
    return copy


def _erase_rows(database: sqlite3.Connection, secrets: list[Mapping[str, Any]]) -> None:
    """Overwrite these rows, and the free space in which their earlier values linger."""
    database.execute("PRAGMA journal_mode = OFF")
    database.execute("PRAGMA temp_store = MEMORY")
    for rows in secrets:
        table = rows["table"]
        database.executescript(
            f"""CREATE TEMP TABLE others AS SELECT * FROM main.{table} WHERE ({rows["where"]}) IS NOT TRUE;
            DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM temp.others; DROP TABLE temp.others"""
        )
    (free,), (size,) = (database.execute(f"PRAGMA {name}").fetchone() for name in ("freelist_count", "page_size"))
    # Each row takes a page of its own.
    database.executescript(
        f"""CREATE TABLE portside_filler AS
            WITH RECURSIVE pages(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM pages WHERE n < {free})
            SELECT zeroblob({size * 3 // 4}) FROM pages;
        DROP TABLE portside_filler"""
    )


def restore_rows(path: Path, guard: RowGuard) -> None:
    """Replace the guarded rows by the stashed ones. If those are missing or do not fit, nothing stays granted."""
    with _connect(path) as database:
        aside = stash_path(path)
        database.execute("ATTACH ? AS aside", [str(aside) if aside.is_file() else ":memory:"])
        database.execute("BEGIN")
        for rows in guard["rows"]:
            database.execute("SAVEPOINT rows")
            try:
                if _replace_rows(database, rows["table"], rows["where"]):
                    continue
            except sqlite3.IntegrityError:
                database.execute("ROLLBACK TO rows")
            if _list_columns(database, "main", rows["table"]):
                database.execute(rows["otherwise"] or f"DELETE FROM main.{rows['table']} WHERE {rows['where']}")
        database.execute("COMMIT")


def _replace_rows(database: sqlite3.Connection, table: str, where: str) -> bool:
    """Replace one table's guarded rows. Return False if the stash has no such table, or no column in common."""
    if not (stashed := _list_columns(database, "aside", table)):
        return False
    if not _list_columns(database, "main", table):
        if not database.execute(f"SELECT 1 FROM aside.{table}").fetchall():
            return True
        # The agent makes some tables only when it first needs them.
        query = "SELECT sql FROM aside.definitions WHERE tbl_name = ? AND sql NOT NULL ORDER BY rowid"
        for (definition,) in database.execute(query, [table]).fetchall():
            database.execute(definition)
    if not (shared := ", ".join(name for name in _list_columns(database, "main", table) if name in stashed)):
        return False
    database.execute(f"DELETE FROM main.{table} WHERE {where}")
    database.execute(f"INSERT INTO main.{table} ({shared}) SELECT {shared} FROM aside.{table}")
    return True


def _list_columns(database: sqlite3.Connection, schema: str, table: str) -> list[str]:
    """Return a table's quoted column names, or none if there is no such table."""
    names = (column[1] for column in database.execute(f"PRAGMA {schema}.table_info({table})"))
    return ['"' + name.replace('"', '""') + '"' for name in names]


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    # SQLite opens these by name, so it would follow a link or wait on a pipe.
    for file in (f"{path}{suffix}" for suffix in ("", *SIDECARS)):
        if os.path.lexists(file) and not stat.S_ISREG(os.lstat(file).st_mode):
            raise UnreadableDatabase
    try:
        with closing(sqlite3.connect(path.absolute(), isolation_level=None)) as database:
            database.execute("PRAGMA secure_delete = ON")
            yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise UnreadableDatabase from None
        raise OSError(0, str(error)) from None
