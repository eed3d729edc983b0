"""One bound on what all of a server's connections hold in memory together.

aiohttp reads a head or a WebSocket message whole, and bounds each alone. Hundreds of connections multiply that.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp
from aiohttp import web

from portside.net.transports import abort

AnyWebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_MAX_FRAME_HEAD = 14


def _noop() -> None:
    pass


class MemoryBudget:
    """When the connections hold more than `most` bytes, the one that holds most is cut."""

    def __init__(self, limit: int, on_abort: Callable[[], None] = _noop) -> None:
        self._limit, self._on_abort = limit, on_abort
        self._usage: dict[MeteredProtocol, int] = {}
        self._total = 0

    def attach_meter(self, socket: AnyWebSocket) -> "MeteredProtocol":
        """The meter of an open WebSocket, which gets one now if it has none."""
        assert socket._writer is not None
        transport = socket._writer.transport
        protocol = socket._writer.protocol if transport.is_closing() else transport.get_protocol()
        if isinstance(protocol, MeteredProtocol):
            return protocol
        meter = MeteredProtocol(self, cast(asyncio.Protocol, protocol))
        meter.transport = transport
        if not transport.is_closing():
            transport.set_protocol(meter)
        return meter

    def charge(self, meter: "MeteredProtocol", size: int) -> None:
        self._usage[meter] = self._usage.get(meter, 0) + size
        self._total += size
        while self._total > self._limit:
            greediest = max(self._usage, key=self._usage.__getitem__)
            self.release(greediest)
            abort(greediest.transport)
            self._on_abort()

    def release(self, meter: "MeteredProtocol", size: int | None = None) -> None:
        """All that it holds, unless `size` is less."""
        held = self._usage.pop(meter, 0)
        self._total -= held
        if size is not None and size < held:
            self.charge(meter, held - size)


class MeteredProtocol(asyncio.Protocol):
    """Stands before a connection's protocol, and counts what has come in and not been passed on."""

    transport: asyncio.Transport

    def __init__(
        self,
        budget: MemoryBudget,
        inner: asyncio.Protocol,
        on_open: Callable[[], None] = _noop,
        on_close: Callable[[], None] = _noop,
    ) -> None:
        self.budget, self._inner, self._on_open, self._on_close = budget, inner, on_open, on_close
        self._stream: aiohttp.StreamReader | None = None

    def exempt(self, body: aiohttp.StreamReader) -> None:
        """A body that is passed on as it comes is held back by its reader, and so needs no count."""
        self._stream = body

    def release(self, message: str | bytes) -> None:
        size = len(message if isinstance(message, bytes | bytearray) or message.isascii() else message.encode())
        # With room for the heads of its frames, which would otherwise add up over a long life.
        self.budget.release(self, size + size // 64 + _MAX_FRAME_HEAD)

    def release_all(self) -> None:
        self._stream = None
        self.budget.release(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_open()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._stream is None or self._stream.is_eof():
            self.budget.charge(self, len(data))
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self.release_all()
        self._inner.connection_lost(error)
        self._on_close()
        # These refer back to the meter, and a cycle would keep the buffers until the next full collection.
        self._inner, self._on_open, self._on_close = asyncio.Protocol(), _noop, _noop

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
