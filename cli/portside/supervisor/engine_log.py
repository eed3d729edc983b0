"""The log of a sandbox whose newest lines are still in its engine. The supervisor copies them to the file."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from portside.domain.sandbox import Sandbox
from portside.engines.base import Engine
from portside.errors import Failure
from portside.files import write_private
from portside.services import Services
from portside.supervisor.log import SandboxLog, format_line

_FOLLOW_SECONDS = 1
_STAMP_LENGTH = len("2000-01-01 00:00:00")


class EngineLog(SandboxLog):
    def __init__(self, folder: Path, engine: Engine, instance: str) -> None:
        super().__init__(folder)
        self._engine, self._instance = engine, instance
        self._cursor_file = folder / "log-cursor"
        self._shown_until = 0.0

    def _read_cursor(self) -> float:
        """Return the engine's timestamp of the last line in the file."""
        with suppress(OSError, ValueError):
            return float(self._cursor_file.read_text())
        return 0

    def collect(self) -> None:
        if lines := self._engine.read_logs(self._instance, self._read_cursor()):
            for line in lines:
                self.write(line.source, line.text, line.at)
            write_private(self._cursor_file, repr(lines[-1].at).encode())

    def _read_uncollected(self) -> list[str]:
        try:
            lines = self._engine.read_logs(self._instance, self._shown_until)
        except Failure as failure:
            return [format_line("portside", f"the newest lines are missing: {failure.message}", time.time())]
        self._shown_until = lines[-1].at if lines else self._shown_until
        return [format_line(line.source, line.text, line.at) for line in lines]

    def tail(self, count: int) -> list[str]:
        while True:
            self._shown_until = cursor = self._read_cursor()
            lines = [*super().tail(count), *self._read_uncollected()]
            if self._read_cursor() == cursor:
                return sorted(lines, key=lambda line: line[:_STAMP_LENGTH])[max(len(lines) - count, 0) :]

    def follow(self) -> Iterator[str]:
        """Yield the agent's and the proxy's lines that came after `tail`."""
        earlier: list[str] = []
        while self.path.parent.exists():
            lines = self._read_uncollected()
            errors = [line[_STAMP_LENGTH:] for line in lines if " portside: " in line]
            # Report an unreachable engine only once.
            if errors != earlier or not earlier:
                yield from lines
            earlier = errors
            time.sleep(_FOLLOW_SECONDS)


def open_log(services: Services, sandbox: Sandbox) -> SandboxLog:
    if sandbox.has_image:
        return EngineLog(services.folder(sandbox), services.engine(sandbox), sandbox.instance)
    return SandboxLog(services.folder(sandbox))
