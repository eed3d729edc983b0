"""Snapshots of the agent's own databases. Most is copied while it runs, and only the difference after it stops."""

import os
import tarfile
import tempfile
import time
from pathlib import Path
from typing import IO

from portside import agents
from portside.engines.guest.state import UNCHANGED
from portside.errors import Failure
from portside.files import private_folder, remove_tree, sync_folder
from portside.plan.sandbox import Sandbox, Snapshot
from portside.supervisor.site import Site

KEPT = 3
# File times are coarser than the clock.
_CLOCK_MARGIN = 2
_END = bytes(2 * tarfile.BLOCKSIZE)


class DamagedSnapshot(Failure):
    """It was found out before anything was deleted."""


class SnapshotFiles:
    def __init__(self, site: Site, sandbox: Sandbox, snapshot: Snapshot) -> None:
        self._engine, self._instance = site.engine(sandbox), sandbox.instance
        self._paths = agents.get(sandbox.agent).snapshot_paths
        self._folder = _root(site, sandbox) / str(snapshot.number)
        self._early, self._final = self._folder / "early.tar", self._folder / "final.tar"
        self._begun = 0.0

    def begin(self) -> int:
        """Return its size so far."""
        remove_tree(self._folder)
        self._begun = time.time() - _CLOCK_MARGIN
        self._export(self._early, 0)
        return self._early.stat().st_size

    def finish(self) -> None:
        """Call it once the agent has stopped."""
        self._export(self._final, self._begun)
        with tarfile.open(self._early) as early, tarfile.open(self._final) as final:
            held = {(entry.name, entry.mtime) for entry in early}
            whole = all((entry.name, entry.mtime) in held for entry in final if UNCHANGED in entry.pax_headers)
        # A folder that was moved brings files that look old and were never copied.
        if not whole:
            self._export(self._final, 0)
        sync_folder(self._folder)

    def restore(self) -> None:
        """The two parts are joined first, so a damaged snapshot is found before anything is deleted."""
        with tempfile.TemporaryFile(dir=private_folder(self._folder.parent)) as stream:
            try:
                self._join(stream)
            except (tarfile.TarError, KeyError, FileNotFoundError):
                raise DamagedSnapshot(
                    f"The snapshot in {self._folder} is damaged.",
                    "It cannot be restored. `portside restore` brings back a backup, if you have one.",
                ) from None
            stream.seek(0)
            self._engine.import_state(self._instance, self._paths, stream)

    def _join(self, stream: IO[bytes]) -> None:
        with (
            tarfile.open(self._early) as early,
            tarfile.open(self._final) as final,
            tarfile.open(fileobj=stream, mode="w") as joined,
        ):
            earlier = {entry.name: entry for entry in early}
            for listed in final:
                source, entry = (early, earlier[listed.name]) if UNCHANGED in listed.pax_headers else (final, listed)
                joined.addfile(entry, source.extractfile(entry) if entry.isfile() else None)
            # tarfile takes a cut between two members, or a spoilt header, for the end.
            with self._final.open("rb") as file:
                file.seek(final.offset)
                if file.read(len(_END)) != _END:
                    raise tarfile.ReadError

    def _export(self, target: Path, since: float) -> None:
        private_folder(self._folder)
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as sink:
            self._engine.export_state(self._instance, self._paths, sink, since)
            os.fsync(sink.fileno())


def next_snapshot(sandbox: Sandbox) -> Snapshot:
    number = max((snapshot.number for snapshot in sandbox.record.snapshots), default=0) + 1
    return Snapshot(number, sandbox.record.agent_version, time.strftime("%Y-%m-%d %H:%M:%S %Z"))


def prune(site: Site, sandbox: Sandbox) -> None:
    """Delete the snapshots that the record does not list. Call it when no job is under way."""
    listed = {str(snapshot.number) for snapshot in sandbox.record.snapshots}
    for folder in _root(site, sandbox).glob("*"):
        if folder.name not in listed:
            remove_tree(folder)


def _root(site: Site, sandbox: Sandbox) -> Path:
    return site.folder(sandbox) / "snapshots"
