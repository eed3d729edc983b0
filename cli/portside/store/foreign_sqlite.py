"""Other tools' SQLite files. They are copied before they are opened, since even a reader writes an -shm file."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from portside.errors import Failure

_MAGIC = b"SQLite format 3\0"
_JOURNALS = ("-wal", "-journal")
_TRIES = 3


class _NoColumn(Exception):
    pass


class _Row(dict[str, Any]):
    def __missing__(self, column: str) -> Any:
        raise _NoColumn(column)


class ForeignDatabase:
    """A private copy, with its journal replayed."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection

    @staticmethod
    def is_sqlite(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC

    @classmethod
    @contextmanager
    def open_copy(cls, source: Path) -> Iterator["ForeignDatabase"]:
        with tempfile.TemporaryDirectory(prefix="portside-") as folder:
            path = Path(folder, "copy.sqlite")
            try:
                _copy(source, path)
                with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                    connection.text_factory = lambda cell: cell.decode(errors="surrogateescape")
                    # Schemas use it in their checks, and SQLite before 3.43 lacks it.
                    connection.create_function("octet_length", 1, _octet_length, deterministic=True)
                    connection.execute("PRAGMA synchronous = OFF")
                    yield cls(path, connection)
            except _NoColumn as column:
                summary = "A version of the agent that Portside does not know wrote this database."
                remedy = "Let the old agent bring it up to date, or upgrade Portside, then import again."
                raise Failure(summary, remedy, detail=f"{source} has no column {column}.") from None
            except sqlite3.Error as error:
                # Its message may quote the file.
                detail = f"{source}: {getattr(error, 'sqlite_errorname', 'damaged')}."
                raise Failure("Cannot read the database.", "Restore it from a backup.", detail=detail) from None

    def list_tables(self) -> list[str]:
        """Return the tables that store rows. A virtual table's rows are in its shadow tables."""
        return [row["name"] for row in self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")]

    def list_columns(self, table: str) -> list[str]:
        """Return the names of the columns, or none if the table does not exist."""
        return [row["name"] for row in self.query("SELECT name FROM pragma_table_info(?)", table)]

    def query(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        cursor = self._connection.execute(query, parameters)
        return [_Row(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def execute(self, statement: str, *parameters: Any) -> int:
        """Run a statement, and return the number of rows that it changed."""
        return self._connection.execute(statement, parameters).rowcount

    def clear(self, table: str) -> int:
        return self.execute(f"DELETE FROM {_quote(table)}") if self.list_columns(table) else 0

    def rewrite(self, patterns: Sequence[bytes], change: Callable[[bytes], bytes], tables: Sequence[str] = ()) -> int:
        """Pass each cell that contains a pattern through `change`, in these tables or all. Return how many changed."""
        if not patterns:
            return 0
        self._connection.create_function("holds", 1, lambda cell: any(each in (cell or b"") for each in patterns))
        self._connection.create_function("changed", 1, change)
        count = 0
        with self.without_triggers():
            for table in tables or self.list_tables():
                for column in map(_quote, self.list_columns(table)):
                    cell = f"CAST({column} AS BLOB)"
                    new = f"iif(typeof({column}) = 'text', CAST(changed({cell}) AS TEXT), changed({cell}))"
                    wanted = f"typeof({column}) IN ('text', 'blob') AND holds({cell}) AND changed({cell}) != {cell}"
                    # A cell that cannot change stays, for the scan of the whole file to find.
                    with suppress(sqlite3.IntegrityError):
                        count += self.execute(f"UPDATE {_quote(table)} SET {column} = {new} WHERE {wanted}")
        return count

    @contextmanager
    def without_triggers(self) -> Iterator[None]:
        """Drop the triggers meanwhile, since they may refuse a change or call a function that only the agent has."""
        triggers = self.query("SELECT name, sql FROM sqlite_master WHERE type = 'trigger' ORDER BY rowid")
        self.execute("BEGIN")
        for trigger in triggers:
            self.execute(f"DROP TRIGGER {_quote(trigger['name'])}")
        yield
        for trigger in triggers:
            self.execute(trigger["sql"])
        self.execute("COMMIT")

    def rebuild_indexes(self) -> None:
        """Rebuild the full-text indexes, which keep the words of rows that have changed."""
        for row in self.query("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING fts%'"):
            name = _quote(row["name"])
            with suppress(sqlite3.OperationalError):
                self.execute(f"INSERT INTO {name}({name}) VALUES ('rebuild')")

    def compact(self) -> Path:
        """Return the copy as one file, with no trace of deleted data. The file is removed when the copy closes."""
        self.execute("VACUUM")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return self._path


def _copy(source: Path, target: Path) -> None:
    def stamps() -> list[tuple[str, int, int]]:
        parts = [(suffix, Path(f"{source}{suffix}")) for suffix in ("", *_JOURNALS)]
        return [(suffix, part.stat().st_size, part.stat().st_mtime_ns) for suffix, part in parts if part.is_file()]

    try:
        for _ in range(_TRIES):
            for suffix in _JOURNALS:
                Path(f"{target}{suffix}").unlink(missing_ok=True)
            # SQLite deletes a journal when a write ends.
            with suppress(FileNotFoundError):
                before = stamps()
                for suffix, _size, _time in before:
                    shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")
                if before == stamps():
                    return
    except OSError as error:
        detail, remedy = f"{source}: {error.strerror}.", "Check its permissions, and free space."
    else:
        detail, remedy = f"{source} is being written to.", "Stop the old agent, then import again."
    raise Failure("Cannot copy the database.", remedy, detail=detail)


def _octet_length(cell: Any) -> int | None:
    return None if cell is None else len(cell if isinstance(cell, bytes) else str(cell).encode())


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
