"""A temporary copy of the agent's home, taken while the agent runs."""

import heapq
import json
import os
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import IO

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.engines.guest.backup import BackupRules
from portside.engines.guest.backup_protocol import END, FILE, FOLDER, HEADER, LINK, UNSTABLE_FILE
from portside.errors import Failure
from portside.flows.backup import manifest, tar
from portside.flows.deploy.home_capture import CHUNK_BYTES, SpaceCheckedWriter, run_piped
from portside.services import Services

_TAR_TYPES = {FILE: tarfile.REGTYPE, UNSTABLE_FILE: tarfile.REGTYPE, FOLDER: tarfile.DIRTYPE, LINK: tarfile.SYMTYPE}
# Each run has a buffer of this size while the runs are merged.
_BUFFER_BYTES = 128 << 10

# A key that sorts as the path's parts do, the content's offset, the kind, path, mode, mtime, size and link's target,
# and the start of the content. It is a plain tuple because a named one takes as long to make as the rest to parse.
_Record = tuple[str, int, bytes, bytes, int, int, int, bytes, bytes]


def build_rules(sandbox: Sandbox, *, with_secrets: bool) -> BackupRules:
    agent = agents.get(sandbox.agent)
    # Every channel counts, since an import can bring the keys of a channel that is not in the plan.
    paired_inside = (each.id for each in channels.load_manifests().values() if each.pairs_in_sandbox)
    keys = [*agent.key_paths, *(path for channel_id in paired_inside for path in agent.channel_paths(channel_id))]
    secret_paths = () if with_secrets else keys
    return BackupRules(agent.disposable_paths, secret_paths, agent.clean_exit_files, agent.backup_statements)


class HomeCapture:
    """Stores the sorted runs of records that the sandbox sends, and merges them into tar members when they are read."""

    def __init__(self, services: Services, scratch: IO[bytes]) -> None:
        self._services, self._scratch = services, scratch
        # Where each run begins, and where the last one ends.
        self._run_offsets: list[int] = []
        self._totals = (0, 0)
        # The files that were rewritten during every attempt to read them.
        self.unstable_files: list[str] = []

    def copy_home(self, sandbox: Sandbox, rules: BackupRules, progress: Callable[[int], None]) -> None:
        self._run_offsets, self.unstable_files = [0], []
        self._scratch.seek(0)
        self._scratch.truncate()
        engine = self._services.engine(sandbox)
        run_piped(
            lambda pipe: engine.export_home(sandbox.instance, json.dumps(asdict(rules)), pipe),
            lambda pipe: self._store(pipe, progress),
        )
        self._find_runs()

    def count(self) -> tuple[int, int]:
        """Return the number of members, and the size of their content."""
        if len(self._run_offsets) == 2:
            return self._totals
        files = total = 0
        for _, _, _, _, _, _, size, _, _ in self._merge_runs():
            files, total = files + 1, total + size
        return files, total

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the members as the bytes of a tar stream."""
        root, pending = f"{manifest.HOME}/".encode(), bytearray()
        for _, offset, kind, path, mode, mtime, size, link, content in self._merge_runs():
            pending += tar.pack_header(_TAR_TYPES[kind], root + path, mode, mtime, size, link)
            pending += content
            if len(content) < size:
                for done in range(len(content), size, CHUNK_BYTES):
                    pending += os.pread(self._scratch.fileno(), min(CHUNK_BYTES, size - done), offset + done)
                    if len(pending) >= CHUNK_BYTES:
                        yield bytes(pending)
                        pending.clear()
            pending += bytes(-size % tarfile.BLOCKSIZE)
            if len(pending) >= _BUFFER_BYTES:
                yield bytes(pending)
                pending.clear()
        yield bytes(pending)

    def _store(self, pipe: IO[bytes], progress: Callable[[int], None]) -> None:
        folder = self._services.store.home
        summary = "The disk has no room for a temporary copy of the agent's files."
        remedy = "Free as much there as the agent's home takes, then try again."
        sink = SpaceCheckedWriter(self._scratch, folder, Failure(summary, remedy, detail=f"The folder is {folder}."))
        while chunk := pipe.read(CHUNK_BYTES):
            sink.write(chunk)
            progress(len(chunk))
        self._scratch.flush()

    def _find_runs(self) -> None:
        """Check the stored stream, and note where its order starts again."""
        last, start, files, total = "", 0, 0, 0
        for key, offset, kind, _, _, _, size, _, _ in self._read_run(0, self._scratch.tell()):
            if kind != FILE:
                if kind == END:
                    self._run_offsets.append(start)
                    self._totals = files, total
                    return
                if kind == UNSTABLE_FILE:
                    self.unstable_files.append(key.replace("\0", "/"))
                elif size or kind not in _TAR_TYPES:
                    break
            if key <= last:
                self._run_offsets.append(start)
            last, start, files, total = key, offset + size, files + 1, total + size
        raise Failure("The copy of the agent's files was cut off.", "Run the command again.")

    def _merge_runs(self) -> Iterator[_Record]:
        """Yield the records in order. Of several copies of a file, the last one wins."""
        held = None
        for record in heapq.merge(*(self._read_run(start, end) for start, end in pairwise(self._run_offsets))):
            if held and held[0] != record[0]:
                yield held
            held = record
        if held:
            yield held

    def _read_run(self, start: int, end: int) -> Iterator[_Record]:
        """Yield each record whose header and names lie before `end`."""
        while start < end:
            # The buffer has room for the longest names that a header can claim.
            data = os.pread(self._scratch.fileno(), min(HEADER.size + _BUFFER_BYTES, end - start), start)
            at, length = 0, len(data)
            while (path_at := at + HEADER.size) <= length:
                kind, mode, mtime, size, path_length, link_length = HEADER.unpack_from(data, at)
                link_at = path_at + path_length
                if (content_at := link_at + link_length) > length:
                    break
                path, link, at = data[path_at:link_at], data[link_at:content_at], content_at + size
                key = path.decode("utf-8", "surrogateescape").replace("/", "\0")
                yield key, start + content_at, kind, path, mode, mtime, size, link, data[content_at:at]
            if not at:
                return
            start += at
