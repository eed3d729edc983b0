"""Carries one HTTP request or WebSocket handshake to its provider, with the secrets swapped in."""

import aiohttp
from aiohttp import web
from yarl import URL

from portside.egress import websocket
from portside.egress.bodies import Body, Content
from portside.egress.chats import ChatTap
from portside.egress.gate import Call, Denial, Gate
from portside.egress.guard import Inspection, Refusal, plain_path
from portside.egress.headers import listed, passed_on
from portside.egress.limits import Limits
from portside.egress.questions import Asker
from portside.egress.reply import pass_back, scrubbed_headers
from portside.egress.route import Route
from portside.egress.scrub import Scrubber
from portside.egress.server import Request
from portside.egress.transports import cut
from portside.egress.upstream import FAILURES, Upstream, blocked_by_proxy


class _NotUpgraded(Exception):
    """Stops aiohttp from following a handshake's redirect, or dropping the body of its refusal."""


async def forward(request: Request, route: Route, gate: Gate, upstream: Upstream, limits: Limits) -> web.StreamResponse:
    transport = request.transport
    if transport is None:
        raise ConnectionResetError
    with gate.call(route.origin.endpoint, lambda: cut(transport), tls=route.origin.tls) as call:
        if request.headers.get("Expect", "").lower() == "100-continue":
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return await _Exchange(request, route, call, gate, upstream, limits).run()


class _Exchange:
    def __init__(
        self, request: Request, route: Route, call: Call, gate: Gate, upstream: Upstream, limits: Limits
    ) -> None:
        self._request = request
        self._call = call
        self._gate = gate
        self._upstream = upstream
        self._limits = limits
        self._route = route
        self._path = plain_path(route.target)
        self._url = URL(f"{route.origin}{call.swap.target(route.target)}", encoded=True)
        self._headers = passed_on(request.headers, call.swap.header)
        call.swap.move_headers(self._headers)
        self._chat = ChatTap(gate, call, request.method, self._path)
        self._upgrading = request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"
        self._inspection = Inspection(gate, call, Asker(gate, upstream, call), request.method, route.target)
        self._body = Body(request, self._headers, call, self._inspection, limits, self._chat.sent)
        self._reply: aiohttp.ClientResponse | None = None

    async def run(self) -> web.StreamResponse:
        if self._upgrading and not _can_upgrade(self._request):
            raise Denial(400, "the WebSocket handshake is not valid.")
        self._inspection.check_credentials(self._request.headers, self._headers)
        body = await self._body.prepare()
        await self._inspection.check_call()
        if self._body.query is not None:
            target = f"{self._route.target.partition('?')[0]}?{self._body.query}".removesuffix("?")
            self._url = URL(f"{self._route.origin}{self._call.swap.target(target)}", encoded=True)
        if self._call.credentials or self._chat.server:
            self._headers["Accept-Encoding"] = "identity"
        try:
            provider = await self._send(body)
            assert self._reply is not None
            if provider is not None:
                return await self._join(provider, self._reply)
            return await pass_back(self._request, self._reply, self._call, self._gate, self._path, self._chat)
        except Denial as denial:
            if not isinstance(denial, Refusal):
                self._chat.finish(denial.status)
            raise
        finally:
            self._drop_upstream()

    async def _send(self, body: Content) -> aiohttp.ClientWebSocketResponse | None:
        uplink = self._gate.policy.uplink
        try:
            async with await self._upstream.session(self._call, uplink, self._watch) as session:
                if self._upgrading:
                    return await session.ws_connect(
                        self._url,
                        headers=self._headers,
                        ssl=uplink.tls(),
                        protocols=listed(self._request.headers, "sec-websocket-protocol"),
                        autoclose=False,
                        autoping=False,
                        max_msg_size=self._limits.frame,
                        timeout=aiohttp.ClientWSTimeout(ws_close=websocket.CLOSE_SECONDS),
                    )
                await session.request(
                    self._request.method,
                    self._url,
                    headers=self._headers,
                    ssl=uplink.tls(),
                    data=body,
                    allow_redirects=False,
                )
        except _NotUpgraded:
            pass
        except FAILURES as error:
            raise self._body.denial or self._gate.failed(self._call, error) from None
        return None

    async def _watch(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if self._body.begun:
            # aiohttp tries a PUT again when its connection breaks, but the start of a streamed body is gone.
            raise aiohttp.ServerDisconnectedError
        reply = self._reply = await send(request)
        if reply.status == 407 and request.proxy and not request.is_ssl():
            raise blocked_by_proxy(reply.status)
        if self._upgrading and reply.status != 101:
            raise _NotUpgraded
        return reply

    async def _join(
        self, provider: aiohttp.ClientWebSocketResponse, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        self._gate.replied(self._call, reply.status)
        agent = web.WebSocketResponse(
            protocols=[provider.protocol] if provider.protocol else [],
            autoclose=False,
            autoping=False,
            compress=False,
            max_msg_size=self._limits.frame,
            timeout=websocket.CLOSE_SECONDS,
        )
        agent.headers.extend(scrubbed_headers(reply, Scrubber(self._call.credentials)))
        await agent.prepare(self._request)
        await websocket.join(agent, provider, self._call, self._gate, self._request.meter.allowance, self._inspection)
        return agent

    def _drop_upstream(self) -> None:
        """A reply that was read to its end has given its connection back to the pool. Any other is cut off."""
        if self._reply is None:
            return
        connection = self._reply.connection
        if connection and connection.transport:
            cut(connection.transport)
        self._reply.close()


def _can_upgrade(request: web.BaseRequest) -> bool:
    # aiohttp raises on a key that is not ASCII.
    plain_key = request.headers.get("Sec-WebSocket-Key", "").isascii()
    return plain_key and not request.body_exists and web.WebSocketResponse().can_prepare(request).ok
