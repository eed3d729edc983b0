"""Limits the memory that all of a server's connections hold together.

aiohttp buffers a request head or a WebSocket message whole, and limits each alone. Hundreds of connections add up.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp

from portside.net.aiohttp_private import AnyWebSocket, get_connection
from portside.net.transports import abort

_MAX_FRAME_HEAD = 14
_Callback = Callable[[], None]


def _noop() -> None:
    pass


class MemoryBudget:
    """Aborts the connection that holds the most, whenever the total exceeds `limit` bytes."""

    def __init__(self, limit: int, on_abort: _Callback = _noop) -> None:
        self._limit, self._on_abort = limit, on_abort
        self._usage: dict[MeteredProtocol, int] = {}
        self._total = 0

    def attach_meter(self, websocket: AnyWebSocket) -> "MeteredProtocol":
        """Return an open WebSocket's meter, installing one if needed."""
        transport, inner = get_connection(websocket)
        protocol = inner if transport.is_closing() else transport.get_protocol()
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
            largest = max(self._usage, key=self._usage.__getitem__)
            self.release(largest)
            abort(largest.transport)
            self._on_abort()

    def release(self, meter: "MeteredProtocol", size: int | None = None) -> None:
        """Release `size` bytes of the meter's usage, or all of it."""
        usage = self._usage.pop(meter, 0)
        self._total -= usage
        if size is not None and size < usage:
            self.charge(meter, usage - size)


class MeteredProtocol(asyncio.Protocol):
    """Wraps a connection's protocol, and counts the bytes that were received but not yet passed on."""

    transport: asyncio.Transport

    def __init__(
        self, budget: MemoryBudget, inner: asyncio.Protocol, on_open: _Callback = _noop, on_close: _Callback = _noop
    ) -> None:
        self.budget, self._inner, self._on_open, self._on_close = budget, inner, on_open, on_close
        self._stream: aiohttp.StreamReader | None = None

    def exempt(self, body: aiohttp.StreamReader) -> None:
        """Stop counting while this body streams, since its reader's flow control limits it."""
        self._stream = body

    def release(self, message: str | bytes) -> None:
        size = len(message if isinstance(message, bytes | bytearray) or message.isascii() else message.encode())
        # Release the frames' headers too, or they would add up on a long-lived socket.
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
