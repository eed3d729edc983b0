"""Snapshots of the agent's own databases. Most is copied while it runs, and only the difference after it stops."""

import os
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from portside import agents
from portside.engines.guest.state import UNCHANGED
from portside.errors import Failure
from portside.files import private_folder, remove_tree, sync_folder
from portside.flows import host
from portside.flows.piping import piped
from portside.plan.sandbox import Sandbox, Snapshot
from portside.supervisor.site import Site

KEPT = 3
# File times are coarser than the clock.
_CLOCK_MARGIN = 2
_PIECE = 1 << 20
_SPARE_MB = 16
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
        self._held: set[tuple[str, float]] = set()

    def begin(self) -> int:
        """Return its size so far."""
        remove_tree(self._folder)
        self._begun = time.time() - _CLOCK_MARGIN
        self._export(self._early, 0)
        with tarfile.open(self._early, "r:") as early:
            self._held = {(entry.name, entry.mtime) for entry in early}
        return self._early.stat().st_size

    def finish(self) -> None:
        """Call it once the agent has stopped."""
        self._export(self._final, self._begun)
        with tarfile.open(self._final, "r:") as final:
            whole = all((entry.name, entry.mtime) in self._held for entry in final if UNCHANGED in entry.pax_headers)
        # A folder that was moved brings files that look old and were never copied.
        if not whole:
            self._export(self._final, 0)
        sync_folder(self._folder)

    def size(self) -> int:
        """What a restore would write."""
        with self._members() as members:
            return sum(entry.size for _, entry in members)

    def restore(self) -> None:
        """It needs no room of its own, since a full disk may be the very reason for it."""
        with self._members() as members:

            def join(pipe: IO[bytes]) -> None:
                with tarfile.open(fileobj=pipe, mode="w|") as joined:
                    for source, entry in members:
                        joined.addfile(entry, source.extractfile(entry) if entry.isfile() else None)

            piped(join, lambda pipe: self._engine.import_state(self._instance, self._paths, pipe))

    @contextmanager
    def _members(self) -> Iterator[list[tuple[tarfile.TarFile, tarfile.TarInfo]]]:
        """Each with the part that holds it. All are read first, so damage is found before anything is deleted."""
        with ExitStack() as parts:
            try:
                early, final = (parts.enter_context(tarfile.open(each, "r:")) for each in (self._early, self._final))
                earlier = {entry.name: entry for entry in early}
                members = [
                    (early, earlier[entry.name]) if UNCHANGED in entry.pax_headers else (final, entry)
                    for entry in final
                ]
                # tarfile takes a cut between two members, or a spoilt header, for the end.
                with self._final.open("rb") as file:
                    file.seek(final.offset)
                    if file.read(len(_END)) != _END:
                        raise tarfile.ReadError
            except (tarfile.TarError, KeyError, FileNotFoundError):
                raise DamagedSnapshot(
                    f"The snapshot in {self._folder} is damaged.",
                    "It cannot be restored. `portside restore` brings back a backup, if you have one.",
                ) from None
            except OSError as error:
                raise Failure(
                    f"The snapshot in {self._folder} cannot be read: {error.strerror}.",
                    "Mend that and try again. To go on with the agent's databases as they are now, delete that folder.",
                ) from None
            yield members

    def _export(self, target: Path, since: float) -> None:
        private_folder(self._folder)
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as sink:

            def save(pipe: IO[bytes]) -> None:
                while piece := pipe.read(_PIECE):
                    # The agent may be writing to the same disk, and a sparse file of its own may be of any size.
                    if len(piece) == _PIECE and host.free_mb(self._folder) < _SPARE_MB:
                        raise self._no_room()
                    sink.write(piece)

            piped(lambda pipe: self._engine.export_state(self._instance, self._paths, pipe, since), save)
            sink.flush()
            os.fsync(sink.fileno())

    def _no_room(self) -> Failure:
        held = ", ".join(f"~/{path}" for path in self._paths)
        return Failure(
            f"{self._folder.parent} has no room for a snapshot of the agent's databases ({held}).",
            "Free some space on that disk, or look for a huge file among them, then try again.",
        )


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
