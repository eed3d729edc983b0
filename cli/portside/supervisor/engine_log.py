"""A sandbox's log where its engine has the newest lines. The supervisor moves them into the file from time to time."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside.engines.base import ResidentEngine
from portside.errors import Failure
from portside.files import write_private
from portside.plan.sandbox import Sandbox
from portside.supervisor.log import Log, line_of
from portside.supervisor.site import Site

_FOLLOW_SECONDS = 1
_STAMP = len("2000-01-01 00:00:00")


class EngineLog(Log):
    def __init__(self, folder: Path, engine: ResidentEngine, instance: str) -> None:
        super().__init__(folder)
        self._engine, self._instance = engine, instance
        self._cursor_file = folder / "log-cursor"
        self._shown = 0.0

    def _cursor(self) -> float:
        """The engine's time for the last line that the file has."""
        with suppress(OSError, ValueError):
            return float(self._cursor_file.read_text())
        return 0

    def collect(self) -> None:
        if lines := self._engine.logs(self._instance, self._cursor()):
            for line in lines:
                self.write(line.source, line.text, line.at)
            write_private(self._cursor_file, repr(lines[-1].at).encode())

    def _uncollected(self) -> list[str]:
        try:
            lines = self._engine.logs(self._instance, self._shown)
        except Failure as failure:
            return [line_of("portside", f"the newest lines are missing: {failure.message}", time.time())]
        self._shown = lines[-1].at if lines else self._shown
        return [line_of(line.source, line.text, line.at) for line in lines]

    def tail(self, count: int) -> list[str]:
        while True:
            self._shown = cursor = self._cursor()
            lines = [*super().tail(count), *self._uncollected()]
            if self._cursor() == cursor:
                return sorted(lines, key=lambda line: line[:_STAMP])[max(len(lines) - count, 0) :]

    def follow(self) -> Iterator[str]:
        """After `tail`, the lines of agent and proxy that it did not have."""
        earlier: list[str] = []
        while self.path.parent.exists():
            lines = self._uncollected()
            complaints = [line[_STAMP:] for line in lines if " portside: " in line]
            # An engine that stays out of reach is worth saying once.
            if complaints != earlier or not earlier:
                yield from lines
            earlier = complaints
            time.sleep(_FOLLOW_SECONDS)


def log_of(site: Site, sandbox: Sandbox) -> Log:
    if sandbox.record.placement.image and isinstance(engine := site.engine(sandbox), ResidentEngine):
        return EngineLog(site.folder(sandbox), engine, sandbox.instance)
    return Log(site.folder(sandbox))
