"""Serves the HTTP requests of one connection from the sandbox, with or without TLS."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web

from portside.egress.enforcer import ProxyRefusal
from portside.egress.limits import ProxyLimits
from portside.net.aiohttp_private import has_pipelined_requests
from portside.net.memory_budget import MemoryBudget, MeteredProtocol
from portside.net.transports import abort

_READ_BUFFER = 64 << 10

Handler = Callable[[web.BaseRequest, MeteredProtocol], Awaitable[web.StreamResponse]]


async def serve_http(
    connection: socket.socket, tls: ssl.SSLContext | None, handler: Handler, limits: ProxyLimits, budget: MemoryBudget
) -> None:
    """Pass each request to `handler`, and send any ProxyRefusal as its reply. Return when the connection ends."""
    loop, got_request, ended = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        got_request.set()
        try:
            if sum(len(name) + len(value) for name, value in request.raw_headers) > limits.head_bytes:
                raise ProxyRefusal(431, f"the headers of a request may have {limits.head_bytes} bytes at most.")
            return await handler(request, meter)
        except ProxyRefusal as refusal:
            response = web.Response(status=refusal.status, reason=refusal.phrase, body=refusal.body)
            response.content_type = refusal.content_type
            if refusal.status == 431:
                # An open connection keeps its last head in memory.
                response.force_close()
            return response
        finally:
            # Pipelined requests are still in memory, so they stay counted.
            if not has_pipelined_requests(request):
                meter.release_all()
            # aiohttp reads and discards the rest of the body.
            meter.exempt(request.content)

    server = web.Server(
        handle,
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
    meter = MeteredProtocol(budget, server(), on_close=ended.set)
    # The transport closes its socket later than the caller does, so it gets a duplicate.
    transport, _ = await loop.connect_accepted_socket(
        lambda: meter, connection.dup(), ssl=tls, ssl_handshake_timeout=limits.head_timeout if tls else None
    )
    connection.close()
    deadline = loop.call_later(limits.head_timeout, lambda: None if got_request.is_set() else abort(transport))
    try:
        await ended.wait()
    finally:
        deadline.cancel()
        if not ended.is_set():
            abort(transport)
