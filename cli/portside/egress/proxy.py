"""Runs the proxy's event loop in its own thread, behind a synchronous and thread-safe interface."""

import asyncio
import asyncio.sslproto
import concurrent.futures
import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from portside.domain.events import ProxyEvent
from portside.domain.frames import TIMEOUT, FrameReply, FrameRequest
from portside.egress.enforcer import PolicyEnforcer
from portside.egress.events import EventLog
from portside.egress.limits import ProxyLimits
from portside.egress.listener import ProxyListener
from portside.egress.logins import LoginKeeper
from portside.egress.policy import InviteMatch, ProxyPolicy
from portside.egress.resolver import ResolveFunc, Resolver, system_resolve
from portside.egress.upstream import Upstream
from portside.journal.file import JournalFile
from portside.journal.writer import JournalWriter

_AIOHTTP_LOGGERS = ("access", "client", "internal", "server", "web", "websocket")
_LIBRARY_LOGGERS = ("asyncio", *(f"aiohttp.{name}" for name in _AIOHTTP_LOGGERS))
_CLOSE_TIMEOUT = 5.0
_HUNG_SECONDS = 20.0

# asyncio fills a buffer of this size for each TLS connection. The default, 256 KiB, would dominate memory use.
asyncio.sslproto.SSLProtocol.max_size = 32 << 10


class EgressProxy:
    """Serves a listening socket, and takes ownership of it.

    If `password` is set, a caller must send it as its first line. `loopback` is a name to dial in place of localhost.
    `login_folder` holds the files of the policy's logins.
    """

    def __init__(
        self,
        listener: socket.socket,
        policy: ProxyPolicy,
        log: Callable[[str], None],
        saved_events: Iterable[ProxyEvent] = (),
        *,
        resolve: ResolveFunc = system_resolve,
        limits: ProxyLimits | None = None,
        password: str = "",
        loopback: str = "",
        login_folder: Path = Path(os.devnull),
        journal: JournalFile | None = None,
    ) -> None:
        self._password, self._loopback = password, loopback
        self._listener, self._resolve = listener, resolve
        self._limits = limits or ProxyLimits()
        self._events = EventLog(log, saved_events)
        self.journal = JournalWriter(journal, self._events.log)
        self._enforcer = PolicyEnforcer(policy, self._events, self.journal)
        self.logins = LoginKeeper(self._enforcer, login_folder, loopback)
        self._thread = threading.Thread(target=self._run, name="egress", daemon=True)
        self._lock = threading.Lock()
        self._ready = threading.Event()
        self._stop: Callable[[], object] = lambda: None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pinged_at: float | None = None

    def start(self) -> None:
        with self._lock:
            self.journal.start()
            self._thread.start()
            self._ready.wait()

    def update(self, policy: ProxyPolicy) -> None:
        """Return once the policy is in force, and the connections that it no longer covers are closed."""
        with self._lock:
            if self._loop and self.is_alive():
                enforced = asyncio.run_coroutine_threadsafe(self._enforcer.apply_policy(policy), self._loop)
                while self.is_alive():
                    with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
                        return enforced.result(timeout=0.1)
            self._enforcer.set_policy(policy)
        return None

    def list_events(self) -> list[ProxyEvent]:
        return self._events.list_events()

    def take_matches(self) -> list[InviteMatch]:
        return self._events.take_matches()

    def send_frame(self, request: FrameRequest) -> FrameReply:
        if not (loop := self._loop):
            return FrameReply(sent=False)
        try:
            return asyncio.run_coroutine_threadsafe(self._enforcer.sockets.send(request), loop).result(TIMEOUT)
        except (RuntimeError, TimeoutError, concurrent.futures.CancelledError):
            # The loop has ended, perhaps after the frame went out.
            return FrameReply(sent=True)

    def is_alive(self) -> bool:
        """Return False if the thread has ended, or the loop has long ignored the ping that an earlier call sent."""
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
                self._thread.join(_CLOSE_TIMEOUT)
            self._loop = None
            self._listener.close()
        self.journal.close()
        # The end of a container would kill a refresh that is under way.
        self.logins.wait_until_idle()

    def _run(self) -> None:
        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(self._filter_log)
        try:
            asyncio.run(self._serve())
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._events.log(f"The proxy stopped on an unexpected {type(error).__name__}.")
        finally:
            self._ready.set()
            for name in _LIBRARY_LOGGERS:
                logging.getLogger(name).removeFilter(self._filter_log)

    async def _serve(self) -> None:
        upstream = Upstream(Resolver(self._resolve, self._limits.dns_timeout), self._limits, self._loopback)
        listener = ProxyListener(self._enforcer, upstream, self.logins, self._password)
        serving = asyncio.create_task(listener.serve(self._listener))
        self._loop, self._stop = asyncio.get_running_loop(), serving.cancel
        self._ready.set()
        try:
            await serving
        finally:
            await self._enforcer.cancel_all()
            await upstream.close()

    def _filter_log(self, record: logging.LogRecord) -> bool:
        """Reduce a library's log record from this thread to its error type, since it may quote URLs or headers."""
        if threading.current_thread() is not self._thread:
            return True
        error = record.exc_info[1] if record.exc_info else None
        if error and not isinstance(error, ConnectionError):
            self._events.log(f"The proxy dropped a request ({type(error).__name__}).")
        return False
