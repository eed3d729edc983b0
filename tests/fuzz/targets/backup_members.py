"""The tar stream of a backup is refused, or is copied as one that lands wholly inside the agent's home."""

import io
import json
import tarfile
from types import SimpleNamespace
from unittest import mock

import zstandard

from portside.errors import UsageError
from portside.flows.backup import reader
from tests.support.harness.archives import MANIFEST, folder, member

BLOCK = tarfile.BLOCKSIZE
HOME = [
    folder("home/a"),
    member("home/a/b", b"plum\n", pax_headers={"mtime": "1.5", "size": "5", "comment": "GNU.sparse.map=0,1"}),
    member("home/c", kind=tarfile.SYMTYPE, linkname="/" + "d" * 110),
]


def _tar(members, form=tarfile.PAX_FORMAT):
    return b"".join(entry.tobuf(form) + content + bytes(-len(content) % BLOCK) for entry, content in members)


FIRST = _tar([member("manifest.json", json.dumps(MANIFEST | {"homeFiles": 3, "homeBytes": 5}).encode())])
SEEDS = [_tar(HOME), _tar(HOME, tarfile.GNU_FORMAT)]


def _with_checksums(data):
    """Otherwise no change to a header would get past its checksum."""
    for at in range(0, len(data), BLOCK):
        block = data[at : at + BLOCK]
        if block[257:262] == b"ustar":
            block = block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:]
        yield block


def feed(data):
    payload, copy = zstandard.compress(FIRST + b"".join(_with_checksums(data)) + bytes(2 * BLOCK)), io.BytesIO()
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
