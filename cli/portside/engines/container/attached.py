"""A command of the engine's, with a socket as its stdin and stdout."""

import contextlib
import math
import os
import select
import socket
import subprocess
import threading
import time
from collections.abc import Sequence

from portside.engines.container.client import Client

_PARTING_SECONDS = 10.0
_KEPT_ERRORS = 4096
_CHUNK = 1 << 16


class Attached:
    """The command is ended and reaped once `stream` is closed, even where the engine hangs."""

    def __init__(self, client: Client, arguments: Sequence[str]) -> None:
        self.stream, self._inner = socket.socketpair()
        self._errors = b""
        try:
            self._process = subprocess.Popen(
                [client.program(), *arguments],
                env=client.environment,
                stdin=self._inner.fileno(),
                stdout=self._inner.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
        except BaseException:
            self.stream.close()
            self._inner.close()
            raise
        self._attendant = threading.Thread(target=self._attend, daemon=True)
        self._attendant.start()

    def finish(self) -> tuple[int, str]:
        """Its exit code, and what the engine said."""
        self.stream.close()
        self._attendant.join()
        return self._process.returncode, self._errors.decode(errors="replace")

    def _attend(self) -> None:
        process = self._process
        assert process.stderr
        errors = process.stderr.fileno()
        watch = select.poll()
        watch.register(errors, select.POLLIN)
        watch.register(self._inner, select.POLLHUP)
        deadline = math.inf
        with self._inner, process.stderr:
            while process.poll() is None and time.monotonic() < deadline:
                for descriptor, _ in watch.poll(1000):
                    if descriptor != errors:
                        watch.unregister(descriptor)
                        deadline = time.monotonic() + _PARTING_SECONDS
                    elif not self._hear(errors):
                        deadline = 0
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            process.wait()
            os.set_blocking(errors, False)
            with contextlib.suppress(OSError):
                self._hear(errors)
            # A helper of the engine's may still hold the socket open.
            with contextlib.suppress(OSError):
                self._inner.shutdown(socket.SHUT_RDWR)

    def _hear(self, descriptor: int) -> bool:
        words = os.read(descriptor, _CHUNK)
        self._errors = (self._errors + words)[-_KEPT_ERRORS:]
        return bool(words)
