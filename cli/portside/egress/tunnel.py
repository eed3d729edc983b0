"""Carries the bytes of a CONNECT to a host that has no credential, untouched."""

import asyncio
import contextlib
import socket

from portside.egress.gate import Call, Gate
from portside.egress.hosts import Endpoint
from portside.egress.transports import cut
from portside.egress.upstream import FAILURES, Streams, Upstream

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"

_CHUNK = 64 << 10
# How long a provider may stay silent once the agent has finished sending.
_LINGER_SECONDS = 2.0


async def tunnel(agent: socket.socket, endpoint: Endpoint, gate: Gate, upstream: Upstream) -> None:
    def hang_up() -> None:
        with contextlib.suppress(OSError):
            agent.shutdown(socket.SHUT_RDWR)

    with gate.call(endpoint, hang_up, tunnelled=True) as call:
        try:
            provider = await upstream.tunnel(call, gate.policy.uplink)
        except FAILURES as error:
            raise gate.failed(call, error) from None
        try:
            await asyncio.get_running_loop().sock_sendall(agent, ESTABLISHED)
            await _carry(agent, provider, call)
        finally:
            cut(provider[1].transport)


async def _carry(agent: socket.socket, provider: Streams, call: Call) -> None:
    loop = asyncio.get_running_loop()
    reader, writer = provider
    moving = asyncio.Event()

    async def outward() -> None:
        try:
            while chunk := await loop.sock_recv(agent, _CHUNK):
                call.moved()
                writer.write(chunk)
                await writer.drain()
                # Neither call waits while data flows, and other connections need their turn.
                await asyncio.sleep(0)
            if writer.can_write_eof():
                writer.write_eof()
        except OSError:
            cut(writer.transport)

    async def inward() -> None:
        with contextlib.suppress(OSError):
            while chunk := await reader.read(_CHUNK):
                call.moved()
                moving.set()
                await loop.sock_sendall(agent, chunk)

    sending, receiving = asyncio.create_task(outward()), asyncio.create_task(inward())
    try:
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
        moving.set()
        while moving.is_set() and not receiving.done():
            moving.clear()
            await asyncio.wait([receiving], timeout=_LINGER_SECONDS)
    finally:
        sending.cancel()
        receiving.cancel()
        # They must let go of the socket before it closes and its number is used again.
        await asyncio.wait([sending, receiving])
