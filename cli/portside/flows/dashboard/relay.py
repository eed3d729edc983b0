"""Relays an authenticated request to the agent's web UI, and its reply back. Only listed headers pass."""

import asyncio
import re
import socket
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from portside.agents.web_ui import WebUi
from portside.flows.dashboard.auth import text_response
from portside.net.aiohttp_private import Connector, Dial
from portside.net.memory_budget import MemoryBudget
from portside.net.relay import close_websockets, open_relay_session, relay_messages

# Not Cookie, which holds other programs' cookies too, nor proxy headers, which make the agent see a remote browser.
_REQUEST_HEADERS = re.compile(
    r"accept(-encoding|-language)?|authorization|cache-control|content-(encoding|length|type)|if-.*|last-event-id"
    r"|range|sec-fetch-.*|user-agent|x-(?!forwarded-|real-ip).*",
    re.IGNORECASE,
)
# No header that outlasts the page or affects the host: Set-Cookie, Clear-Site-Data, Alt-Svc, NEL, Access-Control-*.
_RESPONSE_HEADERS = re.compile(
    r"accept-ranges|allow|cache-control|content-(disposition|encoding|length|range|security-policy|type)|etag"
    r"|last-modified|location|retry-after|vary|x-.*",
    re.IGNORECASE,
)
# The browser is outside the sandbox, so the page may load and call nothing but its own address.
_CSP = (
    "default-src 'self' ws://{host} data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "form-action 'self'; frame-ancestors 'self'"
)
_MAX_MESSAGE_BYTES = 64 << 20
_RETRY_SECONDS = 3
# Bytes of request heads and WebSocket messages, in all connections.
_MAX_BUFFERED_BYTES = 96 << 20


class DashboardRelay:
    def __init__(self, name: str, web_ui: WebUi, connect: Callable[[], socket.socket | None]) -> None:
        self.budget = MemoryBudget(_MAX_BUFFERED_BYTES)
        self._name, self._read_only = name, web_ui.read_only
        self._origin = f"http://127.0.0.1:{web_ui.port}"
        self._dial: Dial = lambda *_: asyncio.to_thread(connect)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        is_read_only = any(f"{request.path}/".startswith(f"{prefix}/") for prefix in self._read_only)
        if is_read_only and request.method not in ("GET", "HEAD"):
            remedy = f"Use `portside config edit {self._name}`, or its `channels`, `model` and `secrets` commands."
            return text_response(403, f"Portside keeps this setting. {remedy}")
        path = request.rel_url.raw_path_qs
        if not path.startswith("/"):
            return text_response(400, "That is not a path.")
        url = URL(self._origin + path, encoded=True)
        headers = [(name, value) for name, value in request.headers.items() if _REQUEST_HEADERS.fullmatch(name)]
        # DashboardAuth has checked the browser's own Origin.
        headers += [("Origin", self._origin)] if "Origin" in request.headers else []
        try:
            # Each request gets a new connection, since a pooled one would be dead after the agent restarts.
            async with open_relay_session(Connector(self._dial, force_close=True)) as session:
                if web.WebSocketResponse().can_prepare(request):
                    return await self._relay_websocket(session, request, url, headers)
                return await self._relay_http(session, request, url, headers)
        except aiohttp.WSServerHandshakeError as error:
            return text_response(error.status if error.status >= 400 else 502, "The agent refused the WebSocket.")
        except (aiohttp.ClientError, OSError, ValueError):
            text = f"{self._name} does not answer. `portside status {self._name}` says why. Retrying."
            response = text_response(503, text)
            response.headers["Refresh"] = str(_RETRY_SECONDS)
            return response

    async def _relay_http(
        self, session: aiohttp.ClientSession, request: web.BaseRequest, url: URL, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        body = request.content if request.body_exists else None
        async with session.request(request.method, url, headers=headers, data=body, allow_redirects=False) as reply:
            passed = [(name, value) for name, value in reply.headers.items() if _RESPONSE_HEADERS.fullmatch(name)]
            response = web.StreamResponse(status=reply.status, headers=passed)
            if response.headers.get("Location", "").startswith(f"{self._origin}/"):
                response.headers["Location"] = response.headers["Location"].removeprefix(self._origin)
            # A browser enforces every policy that it is sent, so the agent's own cannot loosen this one.
            response.headers.add("Content-Security-Policy", _CSP.format(host=request.host))
            response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
            response.headers["Referrer-Policy"] = "same-origin"
            response.headers["X-DNS-Prefetch-Control"] = "off"
            await response.prepare(request)
            try:
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
            except (aiohttp.ClientError, OSError):
                # Abort, so that the browser does not take a partial body for a whole one.
                if request.transport:
                    request.transport.abort()
            return response

    async def _relay_websocket(
        self, session: aiohttp.ClientSession, request: web.BaseRequest, url: URL, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        # With autoclose, the browser's close would cancel this handler before the agent got the close code.
        options: dict[str, Any] = {"autoclose": False, "max_msg_size": _MAX_MESSAGE_BYTES}
        async with session.ws_connect(url, headers=headers, protocols=offered, **options) as agent:
            chosen = [agent.protocol] if agent.protocol else []
            browser = web.WebSocketResponse(protocols=chosen, compress=False, **options)
            await browser.prepare(request)
            _, last = await relay_messages(browser, agent, self.budget, attrgetter("data"), attrgetter("data"))
            if last.type is aiohttp.WSMsgType.CLOSE and last.data:
                # The UI uses the code and the reason to decide whether to reconnect.
                await close_websockets(browser, agent, code=last.data, reason=last.extra or "")
            else:
                await close_websockets(browser, agent, code=aiohttp.WSCloseCode.GOING_AWAY)
            return browser
