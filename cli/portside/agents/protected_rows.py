"""Rows of an agent's SQLite databases that a rollback keeps at their current values."""

from typing import NamedTuple


class ProtectedRows(NamedTuple):
    table: str
    where: str = "1"
    # No snapshot holds secret rows.
    secret: bool = True
    # SQL for the restored rows when the current ones cannot be read or do not fit. By default they are deleted.
    otherwise: str = ""


class ProtectedDatabase(NamedTuple):
    # A pattern of database files in the home. `**` stands for any number of folders.
    path: str
    rows: tuple[ProtectedRows, ...]
    # Whether the database belongs to a channel's pairing. A rollback then neither deletes nor recreates it.
    pairing: bool = False
