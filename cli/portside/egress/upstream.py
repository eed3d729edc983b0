"""Connections to the outside: direct to addresses that were checked, or through the company's proxy."""

import asyncio
import base64
import socket
from collections.abc import Callable
from typing import Any, cast

import aiohappyeyeballs
import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from yarl import URL

from portside.egress.gate import Call
from portside.egress.hosts import Endpoint, address_in
from portside.egress.limits import Limits
from portside.egress.lookup import Lookup, PrivateAddress
from portside.egress.transports import cut
from portside.net import Uplink, is_loopback

# All that reaching or reading an upstream can raise.
FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, EOFError, PrivateAddress)

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_LONGEST_REPLY_LINE = 64 << 10
_READ_BUFFER = 64 << 10
# `net.explain` tells failures apart by aiohttp's error types, and reads none of the context that they carry.
_NO_CONTEXT = cast(Any, None)


class Upstream:
    def __init__(self, lookup: Lookup, limits: Limits, loopback: str = "") -> None:
        self._lookup = lookup
        self._loopback = loopback
        self._limits = limits
        # Two pools, so that a connection to a private address never serves a rule that does not allow one.
        self._pools = {
            private: _Pool(_Resolver(lookup, private), self._to_dial if private else str, limits.kept)
            for private in (False, True)
        }

    def _to_dial(self, host: str) -> str:
        """In a container, the user's own loopback goes by another name. Only for where a private address may be."""
        return self._loopback if self._loopback and is_loopback(host) else host

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()

    async def session(self, call: Call, uplink: Uplink, watch: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A client for one call, over pooled connections. It adds nothing to a request and remembers nothing."""
        proxy = await self._way_to(call, uplink)
        return aiohttp.ClientSession(
            connector=self._pools[call.private or proxy is not None],
            connector_owner=False,
            proxy=proxy,
            middlewares=(watch,),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            # A reply is unpacked only to be scrubbed.
            auto_decompress=bool(call.credentials),
            requote_redirect_url=False,
            timeout=aiohttp.ClientTimeout(total=None, connect=self._limits.connect_time),
            read_bufsize=_READ_BUFFER,
            max_line_size=_LONGEST_REPLY_LINE,
            max_field_size=_LONGEST_REPLY_LINE,
        )

    async def tunnel(self, call: Call, uplink: Uplink) -> Streams:
        async with asyncio.timeout(self._limits.connect_time):
            if proxy := await self._way_to(call, uplink):
                return await self._tunnel_through(proxy, call.endpoint, uplink)
            return await asyncio.open_connection(sock=await self._dial(call.endpoint, private=call.private))

    async def _way_to(self, call: Call, uplink: Uplink) -> URL | None:
        """The company proxy to use, if any, after the checks that no resolver of ours will get to make."""
        proxy = uplink.proxy_for(call.endpoint.host, call.endpoint.port)
        if not call.private and (proxy or address_in(call.endpoint.host)):
            await self._lookup.screen(call.endpoint.host, unlisted=call.unlisted)
        try:
            return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        except ValueError:
            raise aiohttp.ClientProxyConnectionError(_NO_CONTEXT, OSError()) from None

    async def _dial(self, endpoint: Endpoint, *, private: bool) -> socket.socket:
        try:
            host = self._to_dial(endpoint.host) if private else endpoint.host
            addresses = await self._lookup.addresses(host, private=private)
        except OSError as error:
            raise aiohttp.ClientConnectorDNSError(_NO_CONTEXT, error) from None
        return await aiohappyeyeballs.start_connection(
            [(_family(each), socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (each, endpoint.port)) for each in addresses],
            happy_eyeballs_delay=0.25,
            socket_factory=_new_socket,
        )

    async def _tunnel_through(self, proxy: URL, endpoint: Endpoint, uplink: Uplink) -> Streams:
        try:
            connection = await self._dial(Endpoint(proxy.raw_host or "", proxy.port or 80), private=True)
        except OSError as error:
            raise aiohttp.ClientProxyConnectionError(_NO_CONTEXT, error) from None
        tls: dict[str, Any] = {"ssl": uplink.tls(), "server_hostname": proxy.raw_host}
        reader, writer = await asyncio.open_connection(sock=connection, **(tls if proxy.scheme == "https" else {}))
        head = f"CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n"
        if proxy.user or proxy.password:
            login = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
            head += f"Proxy-Authorization: Basic {login}\r\n"
        try:
            writer.write(f"{head}\r\n".encode())
            if (status := await _read_status(reader)) // 100 != 2:
                raise blocked_by_proxy(status)
        except BaseException:
            cut(writer.transport)
            raise
        return reader, writer


def blocked_by_proxy(status: int) -> aiohttp.ClientError:
    return aiohttp.ClientHttpProxyError(_NO_CONTEXT, (), status=status)


async def _read_status(reader: asyncio.StreamReader) -> int:
    try:
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])
    except (asyncio.LimitOverrunError, IndexError, ValueError):
        raise ConnectionError("The company proxy does not speak HTTP") from None


class _Pool(aiohttp.TCPConnector):
    def __init__(self, resolver: AbstractResolver, to_dial: Callable[[str], str], most_kept: int) -> None:
        super().__init__(resolver=resolver, use_dns_cache=False, limit=0, socket_factory=_new_socket)
        self._to_dial, self._most_kept = to_dial, most_kept

    def _release(self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        """aiohttp keeps any number, so calls to many hosts would use up this process's descriptors."""
        full = sum(map(len, self._conns.values())) >= self._most_kept
        super()._release(key, protocol, should_close=should_close or full)

    async def _resolve_host(self, host: str, port: int, traces: Any = None) -> list[ResolveResult]:
        """A resolver is never asked about an address such as 127.0.0.1."""
        found = await super()._resolve_host(self._to_dial(host), port, traces)
        return [{**each, "hostname": host} for each in found]


class _Resolver(AbstractResolver):
    def __init__(self, lookup: Lookup, private: bool) -> None:
        self._lookup = lookup
        self._private = private

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_UNSPEC) -> list[ResolveResult]:
        return [
            ResolveResult(hostname=host, host=each, port=port, family=_family(each), proto=socket.IPPROTO_TCP, flags=0)
            for each in await self._lookup.addresses(host, private=self._private)
        ]

    async def close(self) -> None:
        """It holds nothing."""


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _new_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Long polls and tunnels have no time limit, so only this notices a peer that vanished.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return connection
