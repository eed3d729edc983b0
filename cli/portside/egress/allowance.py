"""One bound on what all of a server's connections hold in memory together.

aiohttp reads a head or a WebSocket message whole, and bounds each alone. Hundreds of connections multiply that.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import aiohttp
from aiohttp import web

from portside.egress.transports import cut

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_LONGEST_FRAME_HEAD = 14


def _nothing() -> None:
    pass


class Allowance:
    """When the connections hold more than `most` bytes, the one that holds most is cut."""

    def __init__(self, most: int, on_cut: Callable[[], None] = _nothing) -> None:
        self._most, self._on_cut = most, on_cut
        self._held: dict[Meter, int] = {}
        self._total = 0

    def meter(self, socket: Socket) -> "Meter":
        """The meter of an open WebSocket, which gets one now if it has none."""
        assert socket._writer is not None
        transport = socket._writer.transport
        protocol = socket._writer.protocol if transport.is_closing() else transport.get_protocol()
        if isinstance(protocol, Meter):
            return protocol
        meter = Meter(self, cast(asyncio.Protocol, protocol))
        meter.transport = transport
        if not transport.is_closing():
            transport.set_protocol(meter)
        return meter

    def take(self, meter: "Meter", size: int) -> None:
        self._held[meter] = self._held.get(meter, 0) + size
        self._total += size
        while self._total > self._most:
            greediest = max(self._held, key=self._held.__getitem__)
            self.give_back(greediest)
            cut(greediest.transport)
            self._on_cut()

    def give_back(self, meter: "Meter", size: int | None = None) -> None:
        """All that it holds, unless `size` is less."""
        held = self._held.pop(meter, 0)
        self._total -= held
        if size is not None and size < held:
            self.take(meter, held - size)


class Meter(asyncio.Protocol):
    """Stands before a connection's protocol, and counts what has come in and not been passed on."""

    transport: asyncio.Transport

    def __init__(
        self,
        allowance: Allowance,
        inner: asyncio.Protocol,
        began: Callable[[], None] = _nothing,
        ended: Callable[[], None] = _nothing,
    ) -> None:
        self.allowance, self._inner, self._began, self._ended = allowance, inner, began, ended
        self._stream: aiohttp.StreamReader | None = None

    def exempt(self, body: aiohttp.StreamReader) -> None:
        """A body that is passed on as it comes is held back by its reader, and so needs no count."""
        self._stream = body

    def passed_on(self, message: str | bytes) -> None:
        size = len(message if isinstance(message, bytes | bytearray) or message.isascii() else message.encode())
        # With room for the heads of its frames, which would otherwise add up over a long life.
        self.allowance.give_back(self, size + size // 64 + _LONGEST_FRAME_HEAD)

    def emptied(self) -> None:
        self._stream = None
        self.allowance.give_back(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._began()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._stream is None or self._stream.is_eof():
            self.allowance.take(self, len(data))
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self.emptied()
        self._inner.connection_lost(error)
        self._ended()
        # These refer back to the meter, and a cycle would keep the buffers until the next full collection.
        self._inner, self._began, self._ended = asyncio.Protocol(), _nothing, _nothing

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
