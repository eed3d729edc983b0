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
from portside.engines.guest.backup import UNSETTLED, Rules
from portside.errors import Failure
from portside.flows.backup import manifest, members, room
from portside.flows.backup.envelope import CHUNK
from portside.flows.piping import piped
from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site

# Precedes each member in the copy: the lengths of its name, of its header and of its content. The name follows.
_PREFIX = struct.Struct("<IIQ")


class _Member(NamedTuple):
    parts: list[str]
    offset: int
    length: int
    size: int


def rules_for(sandbox: Sandbox, *, with_secrets: bool) -> Rules:
    agent = agents.get(sandbox.agent)
    # The plan is not asked, since an import can bring the keys of a channel that is not in it.
    paired_inside = (each.id for each in channels.manifests().values() if each.pairs_inside)
    keys = [*agent.key_paths, *(path for channel_id in paired_inside for path in agent.channel_paths(channel_id))]
    return Rules(agent.disposable_paths, () if with_secrets else keys, agent.clean_exit_files, agent.backup_statements)


class Capture:
    """The sandbox sends sorted runs of members. They are stored as they come, and merged when they are read."""

    def __init__(self, site: Site, scratch: IO[bytes]) -> None:
        self._site, self._scratch = site, scratch
        # Where each run begins, and where the last one ends.
        self._bounds: list[int] = []
        # The files that were rewritten during every try to read them.
        self.unsettled: list[str] = []

    def take(self, sandbox: Sandbox, rules: Rules, progress: Callable[[int], None]) -> None:
        self._bounds, self.unsettled = [0], []
        self._scratch.seek(0)
        self._scratch.truncate()
        engine = self._site.engine(sandbox)
        piped(
            lambda pipe: engine.export_home(sandbox.instance, json.dumps(asdict(rules)), pipe),
            lambda pipe: self._store(pipe, progress),
        )

    def count(self) -> tuple[int, int]:
        """Return how many members it has, and the size of their content."""
        files = size = 0
        for member in self._merged():
            files, size = files + 1, size + member.size
        return files, size

    def chunks(self) -> Iterator[bytes]:
        """Yield its members as they stand in a backup."""
        for member in self._merged():
            for done in range(0, member.length, CHUNK):
                yield os.pread(self._scratch.fileno(), min(CHUNK, member.length - done), member.offset + done)

    def _store(self, pipe: IO[bytes], progress: Callable[[int], None]) -> None:
        sink = room.Guarded(self._scratch, self._site.store.home, self._no_room)
        last: list[str] = []
        try:
            archive = members.reading(pipe, seekable=False)
            for entry in members.entries(archive):
                if (parts := entry.name.split("/")) <= last:
                    self._bounds.append(self._scratch.tell())
                last = parts
                if UNSETTLED in entry.pax_headers:
                    self.unsettled.append(entry.name)
                packed = members.packed(f"{manifest.HOME}/{entry.name}", entry, members.content(archive, entry))
                name, header = entry.name.encode(errors="surrogateescape"), next(packed)
                sink.write(_PREFIX.pack(len(name), len(header), entry.size if entry.isfile() else 0) + name + header)
                for chunk in packed:
                    sink.write(chunk)
                    progress(len(chunk))
        except tarfile.TarError:
            raise Failure("The copy of the agent's files broke off.", "Run the command again.") from None
        self._scratch.flush()
        self._bounds.append(self._scratch.tell())

    def _merged(self) -> Iterator[_Member]:
        runs = (self._read_run(start, end) for start, end in pairwise(self._bounds))
        for _, versions in groupby(heapq.merge(*runs), lambda member: member.parts):
            yield max(versions)

    def _read_run(self, offset: int, end: int) -> Iterator[_Member]:
        descriptor = self._scratch.fileno()
        while offset < end:
            name_length, header_length, size = _PREFIX.unpack(os.pread(descriptor, _PREFIX.size, offset))
            name = os.pread(descriptor, name_length, offset + _PREFIX.size).decode(errors="surrogateescape")
            offset += _PREFIX.size + name_length
            length = header_length + size + -size % tarfile.BLOCKSIZE
            yield _Member(name.split("/"), offset, length, size)
            offset += length

    def _no_room(self) -> Failure:
        return Failure(
            f"{self._site.store.home} has no room for a temporary copy of the agent's files.",
            "Free as much there as the agent's home takes, then try again.",
        )
