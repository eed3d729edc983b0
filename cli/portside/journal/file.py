"""Reads and writes a journal's file. Each call opens its own connection, so any thread or process may use it."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from portside.errors import Failure
from portside.journal.changes import CHANGES
from portside.journal.requests import DAILY_REQUESTS, REQUESTS
from portside.journal.table import Cell, JournalChanges, Table
from portside.journal.usage import USAGE

TABLES = (REQUESTS, DAILY_REQUESTS, CHANGES, USAGE)
PRUNE_SECONDS = 3600
_NAME = "journal.db"
_BUSY_SECONDS = 5
# The rows of one table in one answer to the supervisor, apart from the rest of the last flush.
_BATCH_ROWS = 5000

# For each table and key: the amounts to add, and when the last was counted.
Counts = Mapping[tuple[Table, tuple[Cell, ...]], tuple[Sequence[float], float]]


class JournalError(Failure):
    """The journal cannot be read or written."""


class JournalFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / _NAME

    def query(self, sql: str, *parameters: Cell) -> list[Any]:
        """Return the rows of a SELECT. A journal that was never written has none."""
        if not self.path.exists():
            return []
        with self._connect() as database:
            return database.execute(sql, parameters).fetchall() if _get_format(database) else []

    def add(self, counts: Counts) -> None:
        with self._write() as database:
            database.execute("UPDATE sources SET version = version + 1 WHERE is_own")
            source, version = _read_own(database)
            for (table, key), (amounts, last_seen) in counts.items():
                sums = "".join(f"{name} = {name} + excluded.{name}, " for name in table.sums)
                update = f"ON CONFLICT DO UPDATE SET {sums} last_seen = excluded.last_seen, version = excluded.version"
                database.execute(f"INSERT {_format_into(table)} {update}", (*key, source, *amounts, last_seen, version))

    def prune(self) -> None:
        with self._write() as database:
            for statement in (statement for table in TABLES for statement in table.prune):
                database.execute(statement, {"now": int(time.time())})

    def read_versions(self) -> dict[str, int]:
        """Return how far each other source has been collected."""
        return dict(self.query("SELECT id, version FROM sources WHERE NOT is_own"))

    def read_changes(self, collected: Mapping[str, int]) -> JournalChanges:
        """Return this file's oldest rows that the caller lacks. The caller asks again until none are left."""
        with self._write() as database:
            source, version = _read_own(database)
            after, newer = collected.get(source, 0), "WHERE source = ? AND version > ?"
            for table in TABLES:
                sql = f"SELECT version FROM {table.name} {newer} ORDER BY version LIMIT 1 OFFSET {_BATCH_ROWS}"
                version = min(version, *database.execute(sql, (source, after)).fetchone() or [version])
            rows = {}
            for table in TABLES:
                sql = f"SELECT {', '.join(table.columns)} FROM {table.name} {newer} AND version <= ?"
                if found := database.execute(sql, (source, after, version)).fetchall():
                    rows[table.name] = list(map(list, found))
            return JournalChanges(source, version, rows)

    def merge(self, changes: JournalChanges) -> None:
        with self._write() as database:
            # A command may collect while a supervisor does, and the slower one must not bring back older counts.
            known = "SELECT 1 FROM sources WHERE id = ? AND version >= ?"
            if database.execute(known, (changes.source, changes.version)).fetchone():
                return
            for table in TABLES:
                database.executemany(f"REPLACE {_format_into(table)}", changes.rows.get(table.name, ()))
            database.execute("REPLACE INTO sources VALUES (?, ?, 0)", (changes.source, changes.version))

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            remedy = "Check the disk's free space. If the file is damaged, move it away, and a new one begins."
            summary = "Cannot use the record of activity and usage."
            raise JournalError(summary, remedy, detail=f"{self.path}: {error}.") from None

    @contextmanager
    def _write(self) -> Iterator[sqlite3.Connection]:
        self.path.touch(0o600)
        with self._connect() as database:
            database.execute("BEGIN IMMEDIATE")
            if not _get_format(database):
                _create_tables(database)
            yield database
            database.execute("COMMIT")


def _get_format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _create_tables(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE sources (id PRIMARY KEY, version, is_own)")
    database.execute("INSERT INTO sources VALUES (?, 0, 1)", [os.urandom(6).hex()])
    for table in TABLES:
        columns, keys = ", ".join(table.columns), ", ".join((*table.keys, "source"))
        database.execute(f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({keys})) WITHOUT ROWID")
    database.execute("PRAGMA user_version = 1")


def _read_own(database: sqlite3.Connection) -> tuple[str, int]:
    source, version = database.execute("SELECT id, version FROM sources WHERE is_own").fetchone()
    return source, version


def _format_into(table: Table) -> str:
    return f"INTO {table.name} ({', '.join(table.columns)}) VALUES ({', '.join('?' * len(table.columns))})"
