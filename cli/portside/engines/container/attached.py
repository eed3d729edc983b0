"""Runs a command of the engine's with a socket as its stdin and stdout."""

import contextlib
import math
import os
import select
import socket
import subprocess
import threading
import time
from collections.abc import Sequence

from portside.engines.container.cli import EngineCli

_EXIT_TIMEOUT = 10.0
_MAX_STDERR_BYTES = 4096
_CHUNK = 1 << 16


class AttachedProcess:
    """A command that is ended and reaped once `stream` is closed, even if the engine hangs."""

    def __init__(self, client: EngineCli, arguments: Sequence[str]) -> None:
        self.stream, self._inner = socket.socketpair()
        self._stderr = b""
        try:
            self._process = client.start(*arguments, stdin=self._inner, stdout=self._inner, stderr=subprocess.PIPE)
        except BaseException:
            self.stream.close()
            self._inner.close()
            raise
        self._monitor = threading.Thread(target=self._watch, daemon=True)
        self._monitor.start()

    def finish(self) -> tuple[int, str]:
        """End the command, and return its exit code and the end of its stderr."""
        self.stream.close()
        self._monitor.join()
        return self._process.returncode, self._stderr.decode(errors="replace")

    def _watch(self) -> None:
        process = self._process
        assert process.stderr
        errors = process.stderr.fileno()
        poller = select.poll()
        poller.register(errors, select.POLLIN)
        poller.register(self._inner, select.POLLHUP)
        deadline = math.inf
        with self._inner, process.stderr:
            while process.poll() is None and time.monotonic() < deadline:
                for descriptor, _ in poller.poll(1000):
                    if descriptor != errors:
                        poller.unregister(descriptor)
                        deadline = time.monotonic() + _EXIT_TIMEOUT
                    elif not self._read_stderr(errors):
                        deadline = 0
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            process.wait()
            os.set_blocking(errors, False)
            with contextlib.suppress(OSError):
                self._read_stderr(errors)
            # A helper of the engine's may still hold the socket open.
            with contextlib.suppress(OSError):
                self._inner.shutdown(socket.SHUT_RDWR)

    def _read_stderr(self, descriptor: int) -> bool:
        chunk = os.read(descriptor, _CHUNK)
        self._stderr = (self._stderr + chunk)[-_MAX_STDERR_BYTES:]
        return bool(chunk)
