"""The agent's home at one moment. Most is copied while it runs, and only the difference while it is held down."""

import os
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from portside import agents
from portside.engines.guest.state import UNCHANGED, excluding
from portside.errors import Failure
from portside.flows.backup import members, room
from portside.flows.backup.envelope import CHUNK
from portside.flows.change import Change
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox
from portside.supervisor import handle

# A leftover holds the agent down, and the supervisor has one cleared that a killed command left. No file has this name.
_HOLD = ".portside-held-for-a-backup"
# File times are coarser than the clock.
_CLOCK_MARGIN = 2


class Moved(Exception):
    """A folder that was moved brings files that look old and were never copied."""


@contextmanager
def held_down(change: Change) -> Iterator[None]:
    site = change.context.site
    if not change.sandbox.record.running:
        handle.stop(site, change.sandbox)
        yield
        return
    try:
        change.commit(change.sandbox.with_record(leftovers=(_HOLD,)))
        if handle.reload(site, change.sandbox) is None:
            site.engine(change.sandbox).stop(change.sandbox.instance)
        yield
    finally:
        change.commit(change.sandbox.with_record(leftovers=()))
        change.reload()


@dataclass
class Capture:
    context: Context
    sandbox: Sandbox
    early: IO[bytes]
    final: IO[bytes]
    _begun: float = 0

    def begin(self, progress: Callable[[int], None]) -> None:
        self._begun = time.time() - _CLOCK_MARGIN
        self._export(self.early, 0, progress)

    def finish(self, progress: Callable[[int], None]) -> None:
        """Call it while the agent is down."""
        self._export(self.final, self._begun, progress)

    def forget_early(self) -> None:
        self._begun = 0
        self.early.truncate(0)

    def files(self) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        """Each member, with the copy that holds its content."""
        final = members.reading(self.final, seekable=True)
        early = members.reading(self.early, seekable=True) if self._begun else None
        earlier = members.entries(early) if early else iter(())
        for listed in members.entries(final):
            if UNCHANGED not in listed.pax_headers:
                yield final, listed
                continue
            # Both are in the same order.
            entry = next((each for each in earlier if each.name == listed.name), None)
            if not (early and entry and entry.isfile() and entry.mtime == listed.mtime):
                raise Moved
            yield early, entry

    def _export(self, target: IO[bytes], since: float, progress: Callable[[int], None]) -> None:
        site, agent = self.context.site, agents.get(self.sandbox.agent)
        patterns = ["*", *excluding(agent.disposable_paths)]
        target.seek(0)
        target.truncate()
        sink = room.Guarded(target, site.store.home, self._no_room)
        output, into = os.pipe()

        def drain() -> None:
            with os.fdopen(output, "rb") as pipe:
                while chunk := pipe.read(CHUNK):
                    sink.write(chunk)
                    progress(len(chunk))

        with ThreadPoolExecutor(1) as pool:
            drained = pool.submit(drain)
            try:
                with os.fdopen(into, "wb") as pipe:
                    site.engine(self.sandbox).export_state(self.sandbox.instance, patterns, pipe, since)
            finally:
                # If this failed, the export only saw a broken pipe.
                drained.result()

    def _no_room(self) -> Failure:
        return Failure(
            f"{self.context.site.store.home} has no room for a temporary copy of the agent's files.",
            "Free as much there as the agent's home takes, then try again.",
        )
