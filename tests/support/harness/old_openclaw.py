"""An install of bare OpenClaw, written by a test."""

import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from io import BytesIO

from portside.legacy.importers.base import UnusableItem
from portside.legacy.importers.openclaw import IMPORTER

TOKEN = "7001:telegram-token-of-the-old-bot"
KEY = "sk-proj-key-of-the-old-model"
OTHER = "a-secret-that-cannot-be-bound"


def contents(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


class Install:
    def __init__(self, home, folder=".openclaw"):
        self.home, self.state = home, home / folder

    def write(self, name, content):
        path = self.state / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def database(self, name, **tables):
        """Left open, so that its rows are in the WAL alone."""
        database = sqlite3.connect(self.write(name, ""), isolation_level=None)
        database.execute("PRAGMA journal_mode = WAL")
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
            for row in rows:
                values = [json.dumps(each) if isinstance(each, dict) else each for each in row.values()]
                database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", values)
        return closing(database)

    def read(self, config=None, **variables):
        if config is not None:
            self.write("openclaw.json", config)
        (self.found,) = IMPORTER.read(IMPORTER.locate(self.state), {"HOME": str(self.home), **variables})
        return self.found

    def channel(self, key, block, **rest):
        (channel,) = self.read({"channels": {key: block}, **rest}).channels
        return channel

    @property
    def said(self):
        remarks = [self.found.note] if isinstance(self.found, UnusableItem) else self.found.notes
        return "\n".join(remark.text for remark in remarks)

    def unpack(self):
        stream, target = BytesIO(), self.home.parent / "unpacked"
        self.packing = "\n".join(remark.text for remark in self.found.pack_home(stream))
        assert not [secret for secret in (TOKEN, KEY, OTHER) if secret.encode() in stream.getvalue()]
        subprocess.run(
            ["tar", "-x", "--one-top-level=unpacked"], input=stream.getvalue(), cwd=target.parent, check=True
        )
        stream.seek(0)
        with tarfile.open(fileobj=stream) as archive:
            self.names = {member.name for member in archive if not member.isdir()}
        return target / ".openclaw"
