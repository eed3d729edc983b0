"""The connections to a loopback port that strangers can reach, bounded in number, time and memory."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from portside.egress.allowance import Allowance, Meter

# How long a connection may go without a request that is being served.
SECONDS = 40.0
# A caller has this long to ask before it can lose its place to a new one.
GRACE_SECONDS = 2.0
# aiohttp would log a malformed request, with its headers.
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Callers:
    """`options` are those of aiohttp's request handler."""

    def __init__(self, handler: Handler, most: int, allowance: Allowance, **options: Any) -> None:
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(handler, access_log=None, logger=_UNHEARD, handler_cancellation=True, **options)
        self._most, self._allowance = most, allowance
        self._meters: dict[web.RequestHandler, Meter] = {}
        # Those that are not being served, oldest first, with their deadlines.
        self._waiting: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    async def attend(self, listener: socket.socket) -> None:
        """Until it is cancelled, which cuts every connection."""
        listener.setblocking(False)
        try:
            while True:
                try:
                    await self._let_in((await self._loop.sock_accept(listener))[0])
                except OSError:
                    # Out of descriptors for now.
                    await asyncio.sleep(0.1)
        finally:
            for protocol in list(self._meters):
                self._cut(protocol)

    @contextmanager
    def serving(self, request: web.BaseRequest) -> Iterator[None]:
        """Meanwhile its connection keeps its place and has no deadline."""
        protocol = request.protocol
        if protocol not in self._waiting:
            raise ConnectionResetError
        self._waiting.pop(protocol).cancel()
        meter = self._meters[protocol]
        meter.exempt(request.content)
        try:
            yield
        finally:
            if protocol in self._meters:
                meter.emptied()
                self._wait_for(protocol)

    async def _let_in(self, connection: socket.socket) -> None:
        if len(self._meters) >= self._most and not self._make_room():
            connection.close()
            # Accepting does not wait while callers queue, and those inside need their turn.
            await asyncio.sleep(0)
            return
        protocol = self._server()

        def began() -> None:
            self._meters[protocol] = meter
            self._wait_for(protocol)

        meter = Meter(self._allowance, protocol, began, lambda: self._forget(protocol))
        await self._loop.connect_accepted_socket(lambda: meter, connection)

    def _wait_for(self, protocol: web.RequestHandler) -> None:
        self._waiting[protocol] = self._loop.call_later(SECONDS, self._cut, protocol)

    def _make_room(self) -> bool:
        oldest = next(iter(self._waiting), None)
        if oldest is None or self._loop.time() < self._waiting[oldest].when() - SECONDS + GRACE_SECONDS:
            return False
        self._cut(oldest)
        return True

    def _cut(self, protocol: web.RequestHandler) -> None:
        self._meters[protocol].transport.abort()
        self._forget(protocol)

    def _forget(self, protocol: web.RequestHandler) -> None:
        self._meters.pop(protocol, None)
        if deadline := self._waiting.pop(protocol, None):
            deadline.cancel()
