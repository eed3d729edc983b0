"""The tar stream of a backup is refused, or is copied as one that lands wholly inside the agent's home."""

import io
import json
import tarfile
from types import SimpleNamespace
from unittest import mock

import zstandard

from portside.errors import UsageError
from portside.flows.backup import reader
from tests.fuzz.tars import END, pack, with_checksums
from tests.support.harness.archives import MANIFEST, folder, member

HOME = [
    folder("home/a"),
    member("home/a/b", b"plum\n", pax_headers={"mtime": "1.5", "size": "5", "comment": "GNU.sparse.map=0,1"}),
    member("home/c", kind=tarfile.SYMTYPE, linkname="/" + "d" * 110),
]
FIRST = pack([member("manifest.json", json.dumps(MANIFEST | {"homeFiles": 3, "homeBytes": 5}).encode())])
SEEDS = [pack(HOME), pack(HOME, tarfile.GNU_FORMAT)]


def feed(data):
    payload, copy = zstandard.compress(FIRST + with_checksums(data) + END), io.BytesIO()
    try:
        with mock.patch.object(reader, "_require_space"):
            reader.BackupArchive(SimpleNamespace(services=None), io.BytesIO(payload)).copy_home(copy, len)
    except UsageError as refusal:
        assert data not in SEEDS and refusal.remedy
        return
    folders = {""}
    with tarfile.open(fileobj=copy) as archive:
        for entry in archive:
            parent, _, name = entry.name.rpartition("/")
            assert parent in folders and name not in ("", ".", "..") and not entry.name.startswith("/")
            assert entry.isfile() or entry.isdir() or entry.issym()
            folders |= {entry.name} if entry.isdir() else set()
