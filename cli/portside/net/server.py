"""An HTTP server for a port that strangers can reach. It limits connections in number, time and memory."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from portside.net.memory_budget import MemoryBudget, MeteredProtocol

# How long a connection may go without a request that is being served.
IDLE_SECONDS = 40.0
# How long a new connection has to send its request before it can be evicted.
GRACE_SECONDS = 2.0
# aiohttp would log a malformed request, with its headers.
_SILENT_LOGGER = logging.Logger(__name__, logging.CRITICAL)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class BoundedHttpServer:
    """Serves `handler`. `options` go to aiohttp's request handler."""

    def __init__(self, handler: Handler, max_connections: int, budget: MemoryBudget, **options: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(handler, access_log=None, logger=_SILENT_LOGGER, handler_cancellation=True, **options)
        self._max_connections, self._budget = max_connections, budget
        self._meters: dict[web.RequestHandler, MeteredProtocol] = {}
        # The connections with no request in progress, oldest first, with their deadlines.
        self._idle: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections until cancelled, then abort them all."""
        listener.setblocking(False)
        try:
            while True:
                try:
                    await self._accept((await self._loop.sock_accept(listener))[0])
                except OSError:
                    # Probably out of file descriptors, until some connections end.
                    await asyncio.sleep(0.1)
        finally:
            for protocol in list(self._meters):
                self._abort(protocol)

    @contextmanager
    def serving(self, request: web.BaseRequest) -> Iterator[None]:
        """Exempt the request's connection from eviction and from the idle timeout."""
        protocol = request.protocol
        if protocol not in self._idle:
            raise ConnectionResetError
        self._idle.pop(protocol).cancel()
        meter = self._meters[protocol]
        meter.exempt(request.content)
        try:
            yield
        finally:
            if protocol in self._meters:
                meter.release_all()
                self._mark_idle(protocol)

    async def _accept(self, connection: socket.socket) -> None:
        if len(self._meters) >= self._max_connections and not self._evict_oldest():
            connection.close()
            # `sock_accept` does not yield while callers are queued, which would starve open connections.
            await asyncio.sleep(0)
            return
        protocol = self._server()

        def on_open() -> None:
            self._meters[protocol] = meter
            self._mark_idle(protocol)

        meter = MeteredProtocol(self._budget, protocol, on_open, lambda: self._forget(protocol))
        await self._loop.connect_accepted_socket(lambda: meter, connection)

    def _mark_idle(self, protocol: web.RequestHandler) -> None:
        self._idle[protocol] = self._loop.call_later(IDLE_SECONDS, self._abort, protocol)

    def _evict_oldest(self) -> bool:
        oldest = next(iter(self._idle), None)
        if oldest is None or self._loop.time() < self._idle[oldest].when() - IDLE_SECONDS + GRACE_SECONDS:
            return False
        self._abort(oldest)
        return True

    def _abort(self, protocol: web.RequestHandler) -> None:
        self._meters[protocol].transport.abort()
        self._forget(protocol)

    def _forget(self, protocol: web.RequestHandler) -> None:
        self._meters.pop(protocol, None)
        if deadline := self._idle.pop(protocol, None):
            deadline.cancel()
