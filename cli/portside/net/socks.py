"""Connections through a SOCKS5 proxy. python-socks is imported only once one is made."""

import asyncio
import socket
import ssl
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler

DEFAULT_PORT = 1080
# The proxy's reply when its own rules forbid the connection (RFC 1928, section 6).
NOT_ALLOWED = 2


class SocksRefusal(aiohttp.ClientConnectionError):
    """The proxy made no connection. `code` is its reply to the request, if it gave one."""

    def __init__(self, code: int | None) -> None:
        super().__init__()
        self.code = code


class SocksLoginRefusal(aiohttp.ClientConnectionError):
    """The proxy wants a login, or another one."""


async def connect(proxy: str, host: str, port: int) -> socket.socket:
    """Return a socket that leads to the server. The proxy looks its name up."""
    import python_socks
    from python_socks.async_.asyncio import Proxy

    parts = urlsplit(proxy)
    login = unquote(parts.username or ""), unquote(parts.password or "")
    client = Proxy(python_socks.ProxyType.SOCKS5, parts.hostname or "", parts.port or DEFAULT_PORT, *login, rdns=True)
    try:
        connection = await client.connect(host, port)
    except python_socks.ProxyConnectionError as error:
        raise aiohttp.ClientProxyConnectionError(cast(Any, None), error) from None
    except python_socks.ProxyError as error:
        # The library has no type or code for a failed login.
        raise (SocksLoginRefusal() if "authentication" in str(error) else SocksRefusal(error.error_code)) from None
    enable_keepalive(connection)
    return connection


def enable_keepalive(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Long polls and tunnels have no time limit, so only this notices a peer that vanished.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)


class SocksConnector(aiohttp.TCPConnector):
    """aiohttp's connector, which goes through `socks_proxy` if one is given."""

    def __init__(self, socks_proxy: str, **options: Any) -> None:
        super().__init__(**options)
        self._socks_proxy = socks_proxy

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        if not self._socks_proxy:
            return await super()._create_connection(req, traces, timeout)
        host, loop = req.url.raw_host or "", asyncio.get_running_loop()
        connection = await connect(self._socks_proxy, host, req.port or 80)
        tls: dict[str, Any] = {"ssl": self._get_ssl_context(req), "server_hostname": host} if req.is_ssl() else {}
        try:
            _, protocol = await loop.create_connection(lambda: ResponseHandler(loop), sock=connection, **tls)
        except ssl.SSLError as error:
            # aiohttp would take it for a broken connection.
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        return protocol
