"""Every use of aiohttp's private members. tests/net/test_aiohttp_private.py names any that an upgrade breaks."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.client_proto import ResponseHandler

# A command that only makes calls does not load the server.
if TYPE_CHECKING:
    from aiohttp import web

AnyWebSocket: TypeAlias = "web.WebSocketResponse | aiohttp.ClientWebSocketResponse"
# Opens a socket to a host and port, or returns None if nothing listens there.
Dial = Callable[[str, int], Awaitable[socket.socket | None]]


def get_request_target(request: "web.BaseRequest") -> str:
    """Return the request line's target, with its scheme and host if it is absolute."""
    return request._message.path


def has_pipelined_requests(request: "web.BaseRequest") -> bool:
    return bool(request.protocol._messages)


def get_connection(websocket: AnyWebSocket) -> tuple[asyncio.Transport, asyncio.Protocol]:
    """Return an open WebSocket's transport, and aiohttp's own protocol on it."""
    assert websocket._writer is not None
    return websocket._writer.transport, websocket._writer.protocol


class Connector(aiohttp.TCPConnector):
    """A connector that gets its sockets from `dial`, or connects directly if that is None."""

    def __init__(self, dial: Dial | None, **options: Any) -> None:
        super().__init__(**options)
        self._dial = dial

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        if self._dial is None:
            return await super()._create_connection(req, traces, timeout)
        host, loop = req.url.raw_host or "", asyncio.get_running_loop()
        if (connection := await self._dial(host, req.port or 80)) is None:
            raise aiohttp.ClientConnectionError
        tls: dict[str, Any] = {"ssl": self._get_ssl_context(req), "server_hostname": host} if req.is_ssl() else {}
        try:
            return (await loop.create_connection(lambda: ResponseHandler(loop), sock=connection, **tls))[1]
        except ssl.SSLError as error:
            # aiohttp would report a bare SSLError as a broken connection.
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None


class BoundedPool(Connector):
    """A connector that keeps at most `max_idle` idle connections, and dials `map_host(host)` in place of each host."""

    def __init__(self, dial: Dial | None, map_host: Callable[[str], str], max_idle: int, **options: Any) -> None:
        super().__init__(dial, **options)
        self._map_host, self._max_idle = map_host, max_idle

    def _release(self, key: Any, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        # aiohttp keeps any number, so calls to many hosts would use up the file descriptors.
        full = sum(map(len, self._conns.values())) >= self._max_idle
        super()._release(key, protocol, should_close=should_close or full)

    async def _resolve_host(self, host: str, port: int, traces: Any = None) -> list[ResolveResult]:
        # A resolver cannot do the mapping, since aiohttp passes it no address such as 127.0.0.1.
        results = await super()._resolve_host(self._map_host(host), port, traces)
        return [{**result, "hostname": host} for result in results]
