"""Serves the HTTP requests of one connection from the sandbox, behind TLS or not."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from portside.egress.enforcer import ProxyRefusal
from portside.egress.limits import ProxyLimits
from portside.net.memory_budget import MemoryBudget, MeteredProtocol
from portside.net.transports import abort

_READ_BUFFER = 64 << 10


class MeteredRequest(web.BaseRequest):
    meter: MeteredProtocol

    @property
    def target(self) -> str:
        """As the request line has it, with scheme and host if it is absolute."""
        return self._message.path


Handler = Callable[[MeteredRequest], Awaitable[web.StreamResponse]]


async def serve_http(
    connection: socket.socket, tls: ssl.SSLContext | None, handler: Handler, limits: ProxyLimits, budget: MemoryBudget
) -> None:
    """Return when the connection has ended."""
    loop = asyncio.get_running_loop()
    server = _ConnectionServer(handler, limits, budget)
    # The transport closes its socket in its own time, so it gets a copy.
    transport, _ = await loop.connect_accepted_socket(
        lambda: server.meter, connection.dup(), ssl=tls, ssl_handshake_timeout=limits.head_timeout if tls else None
    )
    connection.close()
    deadline = loop.call_later(limits.head_timeout, lambda: None if server.got_request else abort(transport))
    try:
        await server.ended.wait()
    finally:
        deadline.cancel()
        if not server.ended.is_set():
            abort(transport)


class _ConnectionServer(web.Server):
    def __init__(self, handler: Handler, limits: ProxyLimits, budget: MemoryBudget) -> None:
        loop = asyncio.get_running_loop()

        def new_request(message: Any, payload: Any, protocol: Any, writer: Any, task: Any) -> MeteredRequest:
            request = MeteredRequest(message, payload, protocol, writer, task, loop)
            request.meter = self.meter
            return request

        async def answer(request: web.BaseRequest) -> web.StreamResponse:
            assert isinstance(request, MeteredRequest)
            self.got_request = True
            try:
                if sum(len(name) + len(value) for name, value in request.raw_headers) > limits.head_bytes:
                    raise ProxyRefusal(431, f"the headers of a request may have {limits.head_bytes} bytes at most.")
                return await handler(request)
            except ProxyRefusal as denial:
                response = web.Response(
                    status=denial.status, reason=denial.phrase, body=denial.body, content_type=denial.content_type
                )
                if denial.status == 431:
                    # An open connection keeps its last head in memory.
                    response.force_close()
                return response
            finally:
                # Requests that were sent ahead of their turn are still held.
                if not request.protocol._messages:
                    self.meter.release_all()
                # What is left of the body is read and dropped.
                self.meter.exempt(request.content)

        super().__init__(
            answer,
            request_factory=new_request,
            # An abandoned long poll must not live on as a second poller.
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            tcp_keepalive=False,
            keepalive_timeout=limits.idle_timeout,
            max_line_size=limits.line_bytes,
            max_field_size=limits.line_bytes,
            max_headers=limits.headers,
            read_bufsize=_READ_BUFFER,
        )
        self.got_request = False
        self.ended = asyncio.Event()
        self.meter = MeteredProtocol(budget, self(), on_close=self.ended.set)
