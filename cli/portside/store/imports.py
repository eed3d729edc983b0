"""Commits and undoes imports, many sandboxes at a time.

An import record is written before its sandbox's files and deleted after them, so a kill leaves no untracked file.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass
from pathlib import Path

from portside.domain.conflicts import Claim
from portside.domain.sandbox import Sandbox
from portside.store import backups, sandbox_rows
from portside.store.database import Database
from portside.store.locks import file_lock

# The revision of a sandbox that nothing has changed since its import.
IMPORT_REVISION = 1


@dataclass(frozen=True)
class ImportRecord:
    sandbox_id: str
    run: int
    name: str
    # Hashes of what the source held, and of the overrides file as it was written.
    digest: str
    overrides: str
    # False before its sandbox is committed, and again once that is undone.
    committed: bool = False


class ImportStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def lock(self, timeout: float) -> AbstractContextManager[bool]:
        return file_lock(self._database.home / "locks" / "import", timeout)

    def read_records(self) -> dict[str, ImportRecord]:
        query = "SELECT sandbox_id, run, name, digest, overrides, landed FROM imports ORDER BY name"
        return {row[0]: ImportRecord(*row) for row in self._database.query(query)}

    def back_up(self, reason: str) -> Path | None:
        """Make a permanent copy of the database, if there is one, and return its path."""
        return backups.save_permanent(self._database, reason) if self._database.exists() else None

    def mark_pending(self, records: Collection[ImportRecord]) -> None:
        with self._database.writing() as db:
            db.conn.executemany("INSERT OR REPLACE INTO imports VALUES (?, ?, ?, ?, ?, ?)", map(astuple, records))

    def commit(self, entries: Sequence[tuple[Sandbox, Collection[Claim]]]) -> set[str]:
        """Commit new sandboxes, conflicts and all. Return the ids of those whose name was taken meanwhile."""
        refused = set()
        with self._database.writing() as db:
            for sandbox, claims in entries:
                if db.execute("SELECT 1 FROM sandboxes WHERE name = ?", [sandbox.name]).fetchone():
                    refused.add(sandbox.id)
                    continue
                sandbox_rows.write_rows(db.conn, sandbox, claims)
                db.execute("UPDATE imports SET landed = 1 WHERE sandbox_id = ?", [sandbox.id])
        return refused

    def undo(self, sandbox_ids: Collection[str]) -> None:
        """Delete the sandboxes that are unchanged since their import. Their records stay, for `delete_records`."""
        with self._database.writing() as db:
            for sandbox_id in sandbox_ids:
                db.execute("DELETE FROM sandboxes WHERE id = ? AND revision = ?", [sandbox_id, IMPORT_REVISION])
                if not db.execute("SELECT 1 FROM sandboxes WHERE id = ?", [sandbox_id]).fetchone():
                    db.execute("UPDATE imports SET landed = 0 WHERE sandbox_id = ?", [sandbox_id])
        self._database.truncate_wal()

    def delete_records(self, sandbox_ids: Collection[str]) -> None:
        """Delete import records, as the last step of an import or of its undo."""
        with self._database.writing() as db:
            db.conn.executemany("DELETE FROM imports WHERE sandbox_id = ?", ([each] for each in sandbox_ids))
        backups.save_last_good(self._database, now=True)
