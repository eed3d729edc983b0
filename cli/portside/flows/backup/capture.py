"""A temporary copy of the agent's home, taken while the agent runs."""

import heapq
import json
import os
import struct
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import groupby, pairwise
from typing import IO, NamedTuple

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.engines.guest.backup import UNSTABLE, BackupRules
from portside.errors import Failure
from portside.flows.backup import manifest, tar
from portside.flows.deploy.home_capture import CHUNK_BYTES, SpaceCheckedWriter, run_piped
from portside.services import Services

# Precedes each member in the copy: the lengths of its name, of its header and of its content. The name follows.
_PREFIX = struct.Struct("<IIQ")


class _StoredMember(NamedTuple):
    parts: list[str]
    offset: int
    length: int
    size: int


def build_rules(sandbox: Sandbox, *, with_secrets: bool) -> BackupRules:
    agent = agents.get(sandbox.agent)
    # Every channel counts, since an import can bring the keys of a channel that is not in the plan.
    paired_inside = (each.id for each in channels.load_manifests().values() if each.pairs_in_sandbox)
    keys = [*agent.key_paths, *(path for channel_id in paired_inside for path in agent.channel_paths(channel_id))]
    secret_paths = () if with_secrets else keys
    return BackupRules(agent.disposable_paths, secret_paths, agent.clean_exit_files, agent.backup_statements)


class HomeCapture:
    """Stores the sorted runs of tar members that the sandbox sends, and merges them when they are read."""

    def __init__(self, services: Services, scratch: IO[bytes]) -> None:
        self._services, self._scratch = services, scratch
        # Where each run begins, and where the last one ends.
        self._run_offsets: list[int] = []
        # The files that were rewritten during every attempt to read them.
        self.unstable_files: list[str] = []

    def copy_home(self, sandbox: Sandbox, rules: BackupRules, progress: Callable[[int], None]) -> None:
        self._run_offsets, self.unstable_files = [0], []
        self._scratch.seek(0)
        self._scratch.truncate()
        engine = self._services.engine(sandbox)
        run_piped(
            lambda pipe: engine.export_home(sandbox.instance, json.dumps(asdict(rules)), pipe),
            lambda pipe: self._store_members(pipe, progress),
        )

    def count(self) -> tuple[int, int]:
        """Return the number of members, and the size of their content."""
        files = size = 0
        for member in self._merge_runs():
            files, size = files + 1, size + member.size
        return files, size

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the members as the bytes of a tar stream."""
        for member in self._merge_runs():
            for done in range(0, member.length, CHUNK_BYTES):
                yield os.pread(self._scratch.fileno(), min(CHUNK_BYTES, member.length - done), member.offset + done)

    def _store_members(self, pipe: IO[bytes], progress: Callable[[int], None]) -> None:
        folder = self._services.store.home
        summary = "The disk has no room for a temporary copy of the agent's files."
        remedy = "Free as much there as the agent's home takes, then try again."
        sink = SpaceCheckedWriter(self._scratch, folder, Failure(summary, remedy, detail=f"The folder is {folder}."))
        last: list[str] = []
        try:
            archive = tar.open_reader(pipe)
            for entry in tar.iter_entries(archive):
                if (parts := entry.name.split("/")) <= last:
                    self._run_offsets.append(self._scratch.tell())
                last = parts
                if UNSTABLE in entry.pax_headers:
                    self.unstable_files.append(entry.name)
                packed = tar.pack_member(f"{manifest.HOME}/{entry.name}", entry, tar.iter_content(archive, entry))
                name, header = entry.name.encode(errors="surrogateescape"), next(packed)
                sink.write(_PREFIX.pack(len(name), len(header), entry.size if entry.isfile() else 0) + name + header)
                for chunk in packed:
                    sink.write(chunk)
                    progress(len(chunk))
        except tarfile.TarError:
            raise Failure("The copy of the agent's files was cut off.", "Run the command again.") from None
        self._scratch.flush()
        self._run_offsets.append(self._scratch.tell())

    def _merge_runs(self) -> Iterator[_StoredMember]:
        """Yield the members in order. Of several copies of a file, the last one wins."""
        runs = (self._read_run(start, end) for start, end in pairwise(self._run_offsets))
        for _, versions in groupby(heapq.merge(*runs), lambda member: member.parts):
            yield max(versions)

    def _read_run(self, offset: int, end: int) -> Iterator[_StoredMember]:
        descriptor = self._scratch.fileno()
        while offset < end:
            name_length, header_length, size = _PREFIX.unpack(os.pread(descriptor, _PREFIX.size, offset))
            name = os.pread(descriptor, name_length, offset + _PREFIX.size).decode(errors="surrogateescape")
            offset += _PREFIX.size + name_length
            length = header_length + size + -size % tarfile.BLOCKSIZE
            yield _StoredMember(name.split("/"), offset, length, size)
            offset += length
