"""Rows of an agent's SQLite databases that a rollback leaves as they are today."""

from typing import NamedTuple


class ProtectedRows(NamedTuple):
    table: str
    where: str = "1"
    # No snapshot holds secret rows.
    secret: bool = True
    # SQL for the restored rows when today's cannot be read or do not fit. By default they are deleted.
    otherwise: str = ""


class ProtectedDatabase(NamedTuple):
    # A pattern of database files in the home. `**` stands for any number of folders.
    path: str
    rows: tuple[ProtectedRows, ...]
    # It belongs to a channel's pairing, so a rollback neither deletes it nor brings it back.
    pairing: bool = False
