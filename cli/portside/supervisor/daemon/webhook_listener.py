"""One webhook's port.

Whoever finds the public URL reaches that port, and an agent may serve its webhook beside its controls, trusting
loopback. So no bytes are relayed: a POST to the one path is read whole, and a new request is written for the agent.
"""

import asyncio
import contextlib
import errno
import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from portside.net.memory_budget import MemoryBudget
from portside.net.server import BoundedHttpServer
from portside.spec import WebhookTarget
from portside.supervisor.daemon.webhooks import ADDRESS, MAX_BODY_BYTES, MAX_CONNECTIONS, Connect, WebhookRoute

# For the agent's whole answer. The providers wait 15 to 30 seconds.
TIMEOUT = 40.0
_MAX_BUFFER_BYTES = 16 << 20
_FORWARDED_HEADERS = ("Authorization", "Content-Type", "User-Agent")

AgentResponse = tuple[int, str, bytes]


class WebhookListener:
    def __init__(self, route: WebhookRoute, connect: Connect) -> None:
        self._route, self._connect = route, connect
        self._deliveries: set[_WebhookDelivery] = set()

    async def open(self) -> None:
        if not self._route.port:
            raise OSError(errno.EINVAL, "the setting is not a port")
        self._socket = socket.create_server((ADDRESS, self._route.port))
        self._pool = ThreadPoolExecutor(MAX_CONNECTIONS)
        # aiohttp reads on after a refusal, so that the caller gets it, and would unpack a bomb for ten seconds.
        self._server = BoundedHttpServer(
            self._handle, MAX_CONNECTIONS, MemoryBudget(_MAX_BUFFER_BYTES), lingering_time=1
        )
        self._accept_task = asyncio.create_task(self._server.serve(self._socket))

    async def close(self) -> None:
        self._accept_task.cancel()
        await asyncio.wait([self._accept_task])
        self._socket.close()
        for delivery in self._deliveries:
            delivery.abort()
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
            answer = await self._deliver(headers, body)
        if answer is None:
            # The providers try again after this.
            return web.Response(status=503, text="The agent does not answer.\n")
        status, kind, text = answer
        # Nothing that a browser would run.
        return web.Response(status=status, body=text, content_type=kind if kind == "application/json" else "text/plain")

    async def _deliver(self, headers: dict[str, str], body: bytearray) -> AgentResponse | None:
        # A delivery outlives a caller that hangs up, so the bound on connections does not bound these.
        if len(self._deliveries) >= MAX_CONNECTIONS:
            return None
        loop = asyncio.get_running_loop()
        delivery = _WebhookDelivery(self._connect, self._route.target)
        self._deliveries.add(delivery)
        deadline = loop.call_later(TIMEOUT, delivery.abort)

        def ended(_: object) -> None:
            deadline.cancel()
            self._deliveries.remove(delivery)

        answer = loop.run_in_executor(self._pool, delivery.send, headers, body)
        answer.add_done_callback(ended)
        return await asyncio.shield(answer)


class _WebhookDelivery:
    def __init__(self, connect: Connect, target: WebhookTarget) -> None:
        self._connect, self._target = connect, target
        self._connection: socket.socket | None = None
        self._aborted = False

    def abort(self) -> None:
        """From another thread. A socket's timeout starts again with each byte, so it would not end a slow answer."""
        self._aborted = True
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    def send(self, headers: dict[str, str], body: bytearray) -> AgentResponse | None:
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            self._connection = self._connect(self._target.port, TIMEOUT)
            if self._connection:
                with self._connection:
                    return None if self._aborted else self._exchange(headers, body)
        return None

    def _exchange(self, headers: dict[str, str], body: bytearray) -> AgentResponse | None:
        client = http.client.HTTPConnection(ADDRESS, self._target.port)
        client.sock = self._connection
        client.request("POST", self._target.path, body, headers | {"Connection": "close"})
        with client.getresponse() as reply:
            text = reply.read(MAX_BODY_BYTES + 1)
        # `length` is what is missing of the announced body.
        if len(text) > MAX_BODY_BYTES or reply.length or reply.status < 200 or self._aborted:
            return None
        return reply.status, reply.headers.get_content_type(), text
