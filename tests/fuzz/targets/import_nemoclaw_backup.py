"""NemoClaw's backup, which an agent wrote: it is called damaged, or every file and link stays in the new home."""

import hashlib
import os
import tarfile
import tempfile
from pathlib import Path

from portside.legacy.importers.nemoclaw.backups import ARCHIVE, Backup
from portside.legacy.importers.nemoclaw.unpack import BackupUnpacker, DamagedBackup, read_config
from tests.fuzz.tars import END, pack, with_checksums
from tests.support.harness.archives import folder, member

WORKSPACE = "./.openclaw/workspace"
MEMBERS = [
    folder(WORKSPACE),
    member("./.openclaw/openclaw.json", b"{}"),
    member(f"{WORKSPACE}/in", kind=tarfile.SYMTYPE, linkname="/sandbox/.openclaw/workspace/a"),
    member(f"{WORKSPACE}/out", kind=tarfile.SYMTYPE, linkname="../../.."),
    member(f"{WORKSPACE}/hard", kind=tarfile.LNKTYPE, linkname="./.openclaw/openclaw.json"),
    member(f"{WORKSPACE}/../../../a", b"plum"),
]
SEEDS = [pack(MEMBERS), pack(MEMBERS, tarfile.GNU_FORMAT)]


def feed(data):
    content = with_checksums(data) + END
    manifest = {"version": 2, "nativeState": {"sha256": hashlib.sha256(content).hexdigest()}}
    with tempfile.TemporaryDirectory() as scratch:
        (home := Path(scratch, "home")).mkdir()
        Path(scratch, ARCHIVE).write_bytes(content)
        backup = Backup(Path(scratch), None, "openclaw", manifest)
        assert read_config(backup) == "{}" or data not in SEEDS
        try:
            BackupUnpacker(home, lambda _: True).unpack(backup)
        except DamagedBackup:
            assert data not in SEEDS
        assert {path.name for path in Path(scratch).iterdir()} == {"home", ARCHIVE}
        for path in home.rglob("*"):
            assert Path(os.path.realpath(path)).is_relative_to(home.resolve())
