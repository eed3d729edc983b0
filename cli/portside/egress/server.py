"""Serves the HTTP requests of one connection from the sandbox, behind TLS or not."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from portside.egress.allowance import Allowance, Meter
from portside.egress.gate import Denial
from portside.egress.limits import Limits
from portside.egress.transports import cut

_READ_BUFFER = 64 << 10


class Request(web.BaseRequest):
    meter: Meter

    @property
    def target(self) -> str:
        """As the request line has it, with scheme and host if it is absolute."""
        return self._message.path


Handler = Callable[[Request], Awaitable[web.StreamResponse]]


async def serve_http(
    connection: socket.socket, tls: ssl.SSLContext | None, handler: Handler, limits: Limits, allowance: Allowance
) -> None:
    """Return when the connection has ended."""
    loop = asyncio.get_running_loop()
    server = _OneConnection(handler, limits, allowance)
    # The transport closes its socket in its own time, so it gets a copy.
    transport, _ = await loop.connect_accepted_socket(
        lambda: server.meter, connection.dup(), ssl=tls, ssl_handshake_timeout=limits.head_time if tls else None
    )
    connection.close()
    deadline = loop.call_later(limits.head_time, lambda: None if server.asked else cut(transport))
    try:
        await server.ended.wait()
    finally:
        deadline.cancel()
        if not server.ended.is_set():
            cut(transport)


class _OneConnection(web.Server):
    def __init__(self, handler: Handler, limits: Limits, allowance: Allowance) -> None:
        loop = asyncio.get_running_loop()

        def new_request(message: Any, payload: Any, protocol: Any, writer: Any, task: Any) -> Request:
            request = Request(message, payload, protocol, writer, task, loop)
            request.meter = self.meter
            return request

        async def answer(request: web.BaseRequest) -> web.StreamResponse:
            assert isinstance(request, Request)
            self.asked = True
            try:
                if sum(len(name) + len(value) for name, value in request.raw_headers) > limits.head:
                    raise Denial(431, f"the headers of a request may have {limits.head} bytes at most.")
                return await handler(request)
            except Denial as denial:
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
                    self.meter.emptied()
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
            keepalive_timeout=limits.idle_time,
            max_line_size=limits.line,
            max_field_size=limits.line,
            max_headers=limits.headers,
            read_bufsize=_READ_BUFFER,
        )
        self.asked = False
        self.ended = asyncio.Event()
        self.meter = Meter(allowance, self(), ended=self.ended.set)
