"""What was imported, many sandboxes at a time.

A receipt is written before its sandbox's files and deleted after them, so a kill leaves none that nothing names.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from portside.plan.conflicts import Claim
from portside.plan.sandbox import Sandbox
from portside.store import backups, rows
from portside.store.database import Database
from portside.store.locks import locked

# The revision of a sandbox that nothing has changed since its import.
UNTOUCHED = 1


@dataclass(frozen=True)
class Receipt:
    sandbox_id: str
    run: int
    name: str
    # Hashes of what the source held, and of the overrides file as it was written.
    digest: str
    overrides: str
    # False before its sandbox is committed, and again once that is taken back.
    landed: bool = False


class Imports:
    def __init__(self, database: Database) -> None:
        self._database = database

    def lock(self, patience: float) -> AbstractContextManager[bool]:
        return locked(self._database.home / "locks" / "import", patience)

    def receipts(self) -> dict[str, Receipt]:
        found = self._read("SELECT sandbox_id, run, name, digest, overrides, landed FROM imports ORDER BY name")
        return {row[0]: Receipt(*row) for row in found}

    def _read(self, query: str) -> list[Any]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            return connection.execute(query).fetchall()

    def back_up(self, occasion: str) -> Path | None:
        """None where there is no store yet."""
        return backups.keep_for_good(self._database, occasion) if self._database.exists() else None

    def announce(self, receipts: Collection[Receipt]) -> None:
        with self._database.writing() as db:
            db.conn.executemany("INSERT OR REPLACE INTO imports VALUES (?, ?, ?, ?, ?, ?)", map(astuple, receipts))

    def land(self, entries: Sequence[tuple[Sandbox, Collection[Claim]]]) -> set[str]:
        """Commit new sandboxes, conflicts and all. Return the ids of those whose name was taken meanwhile."""
        refused = set()
        with self._database.writing() as db:
            for sandbox, claims in entries:
                if db.execute("SELECT 1 FROM sandboxes WHERE name = ?", [sandbox.name]).fetchone():
                    refused.add(sandbox.id)
                    continue
                for table, values in (
                    ("sandboxes", [{"id": sandbox.id} | rows.entry(sandbox)]),
                    ("sessions", [rows.session(sandbox)]),
                    ("claims", rows.claims(sandbox, claims)),
                ):
                    # sqlite-utils looks at the schema for each insert, which would take most of the time.
                    for row in values:
                        db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
                db.execute("UPDATE imports SET landed = 1 WHERE sandbox_id = ?", [sandbox.id])
        return refused

    def take_back(self, sandbox_ids: Collection[str]) -> None:
        """Delete those that are still untouched. The receipts of all that are gone stay, for `forget`."""
        with self._database.writing() as db:
            for sandbox_id in sandbox_ids:
                db.execute("DELETE FROM sandboxes WHERE id = ? AND revision = ?", [sandbox_id, UNTOUCHED])
                if not db.execute("SELECT 1 FROM sandboxes WHERE id = ?", [sandbox_id]).fetchone():
                    db.execute("UPDATE imports SET landed = 0 WHERE sandbox_id = ?", [sandbox_id])
        self._database.empty_log()

    def forget(self, sandbox_ids: Collection[str]) -> None:
        """The last step of an import, and of its undoing."""
        with self._database.writing() as db:
            db.conn.executemany("DELETE FROM imports WHERE sandbox_id = ?", ([each] for each in sandbox_ids))
        backups.keep_last_good(self._database, now=True)
