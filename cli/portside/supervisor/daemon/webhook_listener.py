"""Serves one webhook's port on the host, and delivers each POST to the agent.

Anyone who finds the public URL reaches this port, and an agent may serve its webhook beside controls that trust
loopback. So no bytes are relayed: a POST to the one path is read whole, and a new request is written for the agent.
"""

import asyncio
import contextlib
import errno
import socket
from concurrent.futures import ThreadPoolExecutor

import aiohttp
from aiohttp import web
from yarl import URL

from portside.net.aiohttp_private import Connector
from portside.net.memory_budget import MemoryBudget
from portside.net.relay import open_relay_session
from portside.net.server import BoundedHttpServer
from portside.net.transports import shut_down
from portside.supervisor.daemon.webhooks import ADDRESS, MAX_BODY_BYTES, MAX_CONNECTIONS, Connect, WebhookRoute

# Seconds for the agent's whole reply. Providers wait 15 to 30 seconds.
TIMEOUT = 40.0
_MAX_BUFFER_BYTES = 16 << 20
_FORWARDED_HEADERS = ("Authorization", "Content-Type", "User-Agent")
_DELIVERY_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)


class WebhookListener:
    def __init__(self, route: WebhookRoute, connect: Connect) -> None:
        self._route, self._connect = route, connect
        self._deliveries: set[asyncio.Task[web.Response | None]] = set()

    async def open(self) -> None:
        if not self._route.port:
            raise OSError(errno.EINVAL, "the setting is not a port")
        self._socket = socket.create_server((ADDRESS, self._route.port))
        # Connecting to the sandbox blocks, so it runs in these threads.
        self._pool = ThreadPoolExecutor(MAX_CONNECTIONS)
        budget = MemoryBudget(_MAX_BUFFER_BYTES)
        # aiohttp keeps reading after a refusal so that the caller gets it. Its default would inflate a bomb for 10 s.
        self._server = BoundedHttpServer(self._handle, MAX_CONNECTIONS, budget, lingering_time=1)
        self._accept_task = asyncio.create_task(self._server.serve(self._socket))

    async def close(self) -> None:
        for task in (tasks := [self._accept_task, *self._deliveries]):
            task.cancel()
        await asyncio.wait(tasks)
        self._socket.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        response = await self._build_response(request)
        response.force_close()
        return response

    async def _build_response(self, request: web.BaseRequest) -> web.Response:
        if request.path != self._route.path:
            return web.Response(status=404, text="Not found.\n")
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"}, text="The webhook is here. It takes POST.\n")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    return web.Response(status=413, text="The limit is 1 MiB.\n")
        except web.RequestPayloadError:
            return web.Response(status=400, text="The body cannot be read.\n")
        headers = {name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers}
        if not all(value.isascii() for value in headers.values()):
            return web.Response(status=400, text="A header is not ASCII.\n")
        with self._server.serving(request):
            response = await self._deliver(headers | {"Accept-Encoding": "identity"}, body)
        # Providers retry after a 503.
        return web.Response(status=503, text="The agent does not answer.\n") if response is None else response

    async def _deliver(self, headers: dict[str, str], body: bytearray) -> web.Response | None:
        # A delivery outlives a caller that hangs up, so the limit on connections does not limit deliveries.
        if len(self._deliveries) >= MAX_CONNECTIONS or self._accept_task.cancelling():
            return None
        delivery = asyncio.create_task(self._post(headers, body))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.remove)
        return await asyncio.shield(delivery)

    async def _post(self, headers: dict[str, str], body: bytearray) -> web.Response | None:
        """Return the response for the caller, or None if the agent's reply is missing, late, cut short or too long."""

        async def dial(_: str, port: int) -> socket.socket | None:
            if connection := await asyncio.wrap_future(self._pool.submit(self._connect, port, TIMEOUT)):
                # aiohttp would keep the connection open until a stuck agent had read the whole body.
                cleanup.callback(shut_down, connection)
            return connection

        url = URL(f"http://{ADDRESS}:{self._route.target.port}{self._route.target.path}", encoded=True)
        with contextlib.ExitStack() as cleanup, contextlib.suppress(*_DELIVERY_ERRORS):
            async with (
                asyncio.timeout(TIMEOUT),
                open_relay_session(Connector(dial, force_close=True)) as session,
                session.post(url, headers=headers, data=body, allow_redirects=False) as reply,
            ):
                content = bytearray()
                while len(content) <= MAX_BODY_BYTES and (chunk := await reply.content.readany()):
                    content += chunk
                if len(content) <= MAX_BODY_BYTES and reply.status >= 200:
                    # No other type is passed on, since a browser might run it.
                    kind = "application/json" if reply.content_type == "application/json" else "text/plain"
                    return web.Response(status=reply.status, body=content, content_type=kind)
        return None
