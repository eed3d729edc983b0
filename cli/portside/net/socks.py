"""Connects through a SOCKS5 proxy. python-socks is imported on the first connection."""

import socket
from functools import partial
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import aiohttp

from portside.net.aiohttp_private import Dial

DEFAULT_PORT = 1080
# The proxy's reply when its own rules forbid the connection (RFC 1928, section 6).
NOT_ALLOWED = 2


class SocksRefusal(aiohttp.ClientConnectionError):
    """The proxy made no connection. `code` is its reply to the request, if it gave one."""

    def __init__(self, code: int | None) -> None:
        super().__init__()
        self.code = code


class SocksLoginRefusal(aiohttp.ClientConnectionError):
    """The proxy requires a login, or rejected the one given."""


def build_dialer(proxy: str) -> Dial | None:
    return partial(connect, proxy) if proxy else None


async def connect(proxy: str, host: str, port: int) -> socket.socket:
    """Return a socket connected to the server. The proxy resolves the server's name."""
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
    except ValueError:
        # The library raises this for a reply whose address is not text, and for a name or login of over 255 bytes.
        raise SocksRefusal(None) from None
    enable_keepalive(connection)
    return connection


def enable_keepalive(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Long polls and tunnels have no time limit, so only this notices a peer that vanished.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
