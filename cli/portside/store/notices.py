"""Where a sandbox's notices go, and which troubles its owner has been told of. Neither is part of its entry."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from portside.errors import Failure
from portside.store import backups
from portside.store.database import Database

_CHANNEL_ID = re.compile(r"[a-z][a-z0-9-]{0,62}")


class DamagedSubscription(Failure):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The choice of where {name}'s notices go is damaged, so none are sent.",
            f"Choose again with `portside notify set {name} CHANNEL`, or run `portside notify clear {name}`.",
        )


def write_subscription(
    connection: sqlite3.Connection, sandbox_id: str, channel_ids: Sequence[str], since: float
) -> None:
    row = [sandbox_id, json.dumps(list(channel_ids)), since]
    connection.execute("INSERT OR REPLACE INTO notice_choices VALUES (?, ?, ?)", row)


class NoticeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_subscription(self, sandbox_id: str) -> tuple[str, ...] | None:
        """None if none was ever made, and empty once it is cleared."""
        query = """
            SELECT name, CAST(channels AS BLOB), typeof(since)
            FROM notice_choices JOIN sandboxes ON id = sandbox_id WHERE id = ?
        """
        found = self._read(query, sandbox_id)
        if not found:
            return None
        name, stored, since_type = found[0]
        with suppress(ValueError, TypeError, RecursionError):
            ids = json.loads(stored)
            if isinstance(ids, list) and all(map(_CHANNEL_ID.fullmatch, ids)) and since_type == "real":
                return tuple(dict.fromkeys(ids))
        raise DamagedSubscription(name)

    def get_subscribed_at(self, sandbox_id: str) -> float | None:
        """Runs that began before this are owed no late notice."""
        found = self._read("SELECT CAST(since AS REAL) FROM notice_choices WHERE sandbox_id = ?", sandbox_id)
        return found[0][0] if found else None

    def subscribe(self, sandbox_id: str, channel_ids: Sequence[str], since: float) -> None:
        with self._database.writing() as db:
            write_subscription(db.conn, sandbox_id, channel_ids, since)
        backups.save_last_good(self._database)

    def get_sent_alerts(self, sandbox_id: str) -> dict[str, str]:
        """The episode of each trouble, by its subject."""
        return dict(self._read("SELECT subject, episode FROM alerts WHERE sandbox_id = ?", sandbox_id))

    def claim_alert(self, sandbox_id: str, subject: str, dedupe_key: str) -> bool:
        """True once for an episode."""
        query = """
            INSERT INTO alerts VALUES (?, ?, ?)
            ON CONFLICT (sandbox_id, subject) DO UPDATE SET episode = excluded.episode WHERE episode != excluded.episode
        """
        with self._database.writing() as db:
            return bool(db.execute(query, [sandbox_id, subject, dedupe_key]).rowcount)

    def clear_alert(self, sandbox_id: str, subject: str) -> None:
        with self._database.writing() as db:
            db.execute("DELETE FROM alerts WHERE sandbox_id = ? AND subject = ?", [sandbox_id, subject])

    def _read(self, query: str, sandbox_id: str) -> list[Any]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            return connection.execute(query, [sandbox_id]).fetchall()
