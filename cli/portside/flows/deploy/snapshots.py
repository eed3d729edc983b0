"""Snapshots of the agent's databases: early.tar is copied while it runs, final.tar has the changes until it stops."""

import hashlib
import os
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from portside import agents
from portside.domain.sandbox import Sandbox, Snapshot
from portside.engines.guest.protected_rows import STASH_DIR
from portside.engines.guest.state import DEFERRED, UNCHANGED, encode_guards
from portside.errors import Failure
from portside.files import make_private_dir, remove_tree, sync_folder
from portside.flows.deploy.home_capture import CHUNK_BYTES, SpaceCheckedWriter, run_piped
from portside.services import Services

# File times are coarser than the clock.
_CLOCK_MARGIN = 2
_RESERVE_MB = 16
_END = bytes(2 * tarfile.BLOCKSIZE)


class DamagedSnapshot(Failure):
    """The snapshot cannot be restored. Nothing has been deleted."""


class SnapshotFiles:
    def __init__(self, services: Services, sandbox: Sandbox, snapshot: Snapshot) -> None:
        self._engine, self._instance = services.engine(sandbox), sandbox.instance
        self._snapshot, self._agent = snapshot, agents.get(sandbox.agent)
        self._paths = snapshot.paths or self._agent.legacy_snapshot_paths or self._agent.snapshot_paths
        self._folder = _get_root(services, sandbox) / str(snapshot.number)
        self._early, self._final = self._folder / "early.tar", self._folder / "final.tar"
        self._started_at = 0.0
        self._digests: dict[Path, bytes] = {}
        self._copied: set[tuple[str, float]] = set()

    def begin(self) -> int:
        """Take the early copy while the agent runs, and return the snapshot's approximate size."""
        remove_tree(self._folder)
        self._started_at = time.time() - _CLOCK_MARGIN
        self._export(self._early, 0)
        with tarfile.open(self._early, "r:") as early:
            self._copied = {(entry.name, entry.mtime) for entry in early}
            deferred = [entry.pax_headers.get(DEFERRED, "") for entry in early]
        return self._early.stat().st_size + sum(int(size) for size in deferred if size.isdecimal())

    def finish(self) -> Snapshot:
        """Take the final copy once the agent has stopped, and return the snapshot with its checksum."""
        self._export(self._final, self._started_at)
        with tarfile.open(self._final, "r:") as final:
            intact = all((entry.name, entry.mtime) in self._copied for entry in final if UNCHANGED in entry.pax_headers)
        # A folder that was moved brings files that look old and were never copied.
        if not intact:
            self._export(self._final, 0)
        sync_folder(self._folder)
        return replace(self._snapshot, checksum=self._compute_checksum())

    def read_finish_time(self) -> float:
        """Return a time between the old agent's end and the new one's start. 0 if the files are gone."""
        with suppress(OSError):
            return self._final.stat().st_mtime
        return 0

    def measure(self) -> int:
        """Return how many bytes a restore would write."""
        with self._open_members() as members:
            return sum(entry.size for _, entry in members)

    def restore(self) -> None:
        """Replace the agent's databases. This uses no temporary file, since the disk may be full."""
        with self._open_members() as members:

            def join(pipe: IO[bytes]) -> None:
                with tarfile.open(fileobj=pipe, mode="w|") as joined:
                    for source, entry in members:
                        joined.addfile(entry, source.extractfile(entry) if entry.isfile() else None)

            run_piped(join, lambda pipe: self._engine.import_state(self._instance, self._list_patterns(), pipe))

    def _list_patterns(self, *, running: bool = False) -> list[str]:
        databases = self._agent.protected_databases
        guards = [each._asdict() | {"rows": [rows._asdict() for rows in each.rows]} for each in databases]
        return [*self._paths, encode_guards(guards, running=running)] if guards else [*self._paths]

    def _compute_checksum(self) -> str:
        """Hash each file at most once, so that a restore after `measure` adds no downtime."""
        for path in {self._early, self._final} - self._digests.keys():
            with path.open("rb") as file:
                self._digests[path] = hashlib.file_digest(file, "sha256").digest()
        return hashlib.sha256(self._digests[self._early] + self._digests[self._final]).hexdigest()

    @contextmanager
    def _open_members(self) -> Iterator[list[tuple[tarfile.TarFile, tarfile.TarInfo]]]:
        """Yield the members, each with its tar file. All are checked first, before anything is deleted."""
        name = f"Snapshot {self._snapshot.number}"
        with ExitStack() as parts:
            try:
                if self._snapshot.checksum and self._snapshot.checksum != self._compute_checksum():
                    raise tarfile.ReadError
                early, final = (parts.enter_context(tarfile.open(each, "r:")) for each in (self._early, self._final))
                copied = {entry.name: (early, entry) for entry in early}
                members = [copied[entry.name] if UNCHANGED in entry.pax_headers else (final, entry) for entry in final]
                # tarfile mistakes a cut between two members, or a corrupt header, for the end.
                with self._final.open("rb") as file:
                    file.seek(final.offset)
                    if file.read(len(_END)) != _END:
                        raise tarfile.ReadError
            except (tarfile.TarError, KeyError, FileNotFoundError):
                remedy = "It cannot be restored. `portside restore` brings back a backup, if you have one."
                raise DamagedSnapshot(f"{name} is damaged.", remedy, detail=f"It is in {self._folder}.") from None
            except OSError as error:
                remedy = "Fix that and try again. To keep the agent's current databases, delete the snapshot's folder."
                raise Failure(f"{name} cannot be read.", remedy, detail=f"{self._folder}: {error.strerror}.") from None
            yield members

    def _export(self, target: Path, since: float) -> None:
        make_private_dir(self._folder)
        digest, patterns = hashlib.sha256(), self._list_patterns(running=target == self._early)
        sources = ", ".join(sorted({f"~/{Path(path).parts[0]}" for path in self._paths}))
        disk_full = Failure(
            "The disk has no room for a snapshot of the agent's databases.",
            "Free some space on that disk, or look for a huge file among them, then try again.",
            detail=f"They are in {sources}, and snapshots go to {self._folder.parent}.",
        )
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            # The agent may have made a sparse file of any size.
            sink = SpaceCheckedWriter(file, self._folder, disk_full, _RESERVE_MB)

            def save(pipe: IO[bytes]) -> None:
                while chunk := pipe.read(CHUNK_BYTES):
                    sink.write(chunk)
                    digest.update(chunk)

            run_piped(lambda pipe: self._engine.export_state(self._instance, patterns, pipe, since), save)
            file.flush()
            os.fsync(file.fileno())
        self._digests[target] = digest.digest()


def plan_snapshot(services: Services, sandbox: Sandbox, back_to: Snapshot | None = None) -> Snapshot:
    """Describe the snapshot to take now. A rollback's also holds every path that the rollback will replace."""
    number = max((snapshot.number for snapshot in sandbox.record.snapshots), default=0) + 1
    paths = [*back_to.paths] if back_to else []
    if agent := agents.find(sandbox.agent):
        overrides = services.get_private_text(sandbox, sandbox.record.overrides_hash)
        paths += [*agent.snapshot_paths, *agent.list_configured_paths(agent.read_overrides(overrides or "{}"))]
    version, now = sandbox.record.agent_version, time.strftime("%Y-%m-%d %H:%M:%S %Z")
    return Snapshot(number, version, now, tuple(dict.fromkeys(paths)), rolled_back_to=back_to.number if back_to else 0)


def drop_saved_rows(services: Services, sandbox: Sandbox) -> None:
    """Delete the copy of the protected rows that a job kept in the home. If that fails, the next job does it."""
    if (agent := agents.find(sandbox.agent)) and agent.protected_databases:
        with suppress(Failure):
            services.engine(sandbox).import_state(sandbox.instance, [str(STASH_DIR)], None)


def prune(services: Services, sandbox: Sandbox) -> None:
    """Delete the snapshots that the record does not list. Call it when no job is under way."""
    listed = {str(snapshot.number) for snapshot in sandbox.record.snapshots}
    for folder in _get_root(services, sandbox).glob("*"):
        if folder.name not in listed:
            remove_tree(folder)


def _get_root(services: Services, sandbox: Sandbox) -> Path:
    return services.folder(sandbox) / "snapshots"
