"""The egress proxy as its owner sees it: a synchronous, thread-safe face on a loop in a thread of its own."""

import asyncio
import asyncio.sslproto
import concurrent.futures
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable

from portside.egress.door import Door
from portside.egress.journal import Journal
from portside.egress.limits import Limits
from portside.egress.lookup import Lookup, Resolve, system_resolve
from portside.egress.policy import Catch, Policy, Sighting
from portside.egress.upstream import Upstream
from portside.egress.watch import WatchingGate

_LIBRARY_LOGGERS = (
    "asyncio",
    *(f"aiohttp.{part}" for part in ("access", "client", "internal", "server", "web", "websocket")),
)
_SECONDS_TO_CLOSE = 5.0
_HUNG_SECONDS = 20.0

# asyncio fills a buffer of this size for each TLS connection. Its own 256 KiB would be most of our memory.
asyncio.sslproto.SSLProtocol.max_size = 32 << 10


class Proxy:
    """Serves a listening socket, which it owns from here on.

    With `proxy_pass`, a caller must send that line first. `loopback` is a name to dial in place of the loopback.
    """

    def __init__(
        self,
        listener: socket.socket,
        policy: Policy,
        log: Callable[[str], None],
        earlier: Iterable[Sighting] = (),
        *,
        resolve: Resolve = system_resolve,
        limits: Limits | None = None,
        proxy_pass: str = "",
        loopback: str = "",
    ) -> None:
        self._pass, self._loopback = proxy_pass, loopback
        self._listener = listener
        self._resolve = resolve
        self._limits = limits or Limits()
        self._journal = Journal(log, earlier)
        self._gate = WatchingGate(policy, self._journal)
        self._thread = threading.Thread(target=self._run, name="egress", daemon=True)
        self._lock = threading.Lock()
        self._ready = threading.Event()
        self._stop: Callable[[], object] = lambda: None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pinged_at: float | None = None

    def start(self) -> None:
        with self._lock:
            self._thread.start()
            self._ready.wait()

    def update(self, policy: Policy) -> None:
        """Return once the policy is in force, and the connections that it no longer covers are closed."""
        with self._lock:
            if self._loop and self.alive():
                enforced = asyncio.run_coroutine_threadsafe(self._gate.enforce(policy), self._loop)
                while self.alive():
                    with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
                        return enforced.result(timeout=0.1)
            self._gate.adopt(policy)
        return None

    def sightings(self) -> list[Sighting]:
        return self._journal.sightings()

    def take_catches(self) -> list[Catch]:
        return self._journal.take_catches()

    def alive(self) -> bool:
        """False too once the loop has left a ping unanswered for long. Each call sends one, unless one is out."""
        loop, pinged_at = self._loop, self._pinged_at
        if loop and pinged_at is None:
            self._pinged_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
        return self._thread.is_alive() and (pinged_at is None or time.monotonic() - pinged_at < _HUNG_SECONDS)

    def close(self) -> None:
        with self._lock:
            if self._loop and self._thread.is_alive():
                with contextlib.suppress(RuntimeError):  # The loop ended by itself just now.
                    self._loop.call_soon_threadsafe(self._stop)
                self._thread.join(_SECONDS_TO_CLOSE)
            self._loop = None
            self._listener.close()

    def _run(self) -> None:
        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(self._keep_record)
        try:
            asyncio.run(self._serve())
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._journal.say(f"The proxy stopped on an unexpected {type(error).__name__}.")
        finally:
            self._ready.set()
            for name in _LIBRARY_LOGGERS:
                logging.getLogger(name).removeFilter(self._keep_record)

    async def _serve(self) -> None:
        upstream = Upstream(Lookup(self._resolve, self._limits.lookup_time), self._limits, self._loopback)
        attending = asyncio.create_task(Door(self._gate, upstream, self._limits, self._pass).attend(self._listener))
        self._loop, self._stop = asyncio.get_running_loop(), attending.cancel
        self._ready.set()
        try:
            await attending
        finally:
            await self._gate.end_all()
            await upstream.close()

    def _keep_record(self, record: logging.LogRecord) -> bool:
        """The libraries quote URLs and headers. Of what they log in our thread, only an error's type gets out."""
        if threading.current_thread() is not self._thread:
            return True
        error = record.exc_info[1] if record.exc_info else None
        if error and not isinstance(error, ConnectionError):
            self._journal.say(f"The proxy dropped a request ({type(error).__name__}).")
        return False
