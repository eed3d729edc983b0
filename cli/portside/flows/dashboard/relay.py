"""Carries an admitted request to the agent's web UI, and its answer back. Only listed headers cross, either way."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from portside.agents.web_ui import WebUi
from portside.flows.dashboard.auth import text_response
from portside.net.memory_budget import AnyWebSocket, MemoryBudget, MeteredProtocol

# No cookie, since other programs' are among them. No word of a proxy, or the agent takes the browser for remote.
_REQUEST_HEADERS = re.compile(
    r"accept(-encoding|-language)?|authorization|cache-control|content-(encoding|length|type)|if-.*|last-event-id"
    r"|range|sec-fetch-.*|user-agent|x-(?!forwarded-|real-ip).*",
    re.IGNORECASE,
)
# Nothing that outlasts the page or speaks for the host: Set-Cookie, Clear-Site-Data, Alt-Svc, NEL, Access-Control-*.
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
_GOING_AWAY = 1001


class _SocketConnector(aiohttp.BaseConnector):
    def __init__(self, connect: Callable[[], socket.socket | None]) -> None:
        # A kept connection would be dead after the agent's restart.
        super().__init__(force_close=True, limit=0)
        self._open_socket = connect

    async def _create_connection(self, *_: object, **__: object) -> ResponseHandler:
        if (connection := await asyncio.to_thread(self._open_socket)) is None:
            raise aiohttp.ClientConnectionError
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: ResponseHandler(loop), sock=connection))[1]


class DashboardRelay:
    def __init__(
        self, name: str, web_ui: WebUi, connect: Callable[[], socket.socket | None], budget: MemoryBudget
    ) -> None:
        self.budget = budget
        self._name, self._read_only = name, web_ui.read_only
        self._origin = f"http://127.0.0.1:{web_ui.port}"
        self._client = aiohttp.ClientSession(
            connector=_SocketConnector(connect),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(),
        )

    async def aclose(self) -> None:
        await self._client.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD") and any(
            f"{request.path}/".startswith(f"{p}/") for p in self._read_only
        ):
            remedy = f"Use `portside config edit {self._name}`, or its `channels`, `model` and `secrets` commands."
            return text_response(403, f"Portside keeps this setting. {remedy}")
        path = request.rel_url.raw_path_qs
        if not path.startswith("/"):
            return text_response(400, "That is not a path.")
        url = URL(self._origin + path, encoded=True)
        headers = [(name, value) for name, value in request.headers.items() if _REQUEST_HEADERS.fullmatch(name)]
        # The guard has checked the real one.
        headers += [("Origin", self._origin)] if "Origin" in request.headers else []
        try:
            if web.WebSocketResponse().can_prepare(request):
                return await self._relay_websocket(request, url, headers)
            return await self._relay_http(request, url, headers)
        except aiohttp.WSServerHandshakeError as error:
            return text_response(error.status if error.status >= 400 else 502, "The agent refused the WebSocket.")
        except (aiohttp.ClientError, OSError, ValueError):
            absent = text_response(
                503, f"{self._name} does not answer. `portside status {self._name}` says why. Retrying."
            )
            absent.headers["Refresh"] = str(_RETRY_SECONDS)
            return absent

    async def _relay_http(
        self, request: web.BaseRequest, url: URL, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        body = request.content if request.body_exists else None
        async with self._client.request(
            request.method, url, headers=headers, data=body, allow_redirects=False
        ) as reply:
            response = web.StreamResponse(status=reply.status)
            response.headers.extend(
                (name, value) for name, value in reply.headers.items() if _RESPONSE_HEADERS.fullmatch(name)
            )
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
                # Half a file must not look whole.
                if request.transport:
                    request.transport.abort()
            return response

    async def _relay_websocket(
        self, request: web.BaseRequest, url: URL, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        async with self._client.ws_connect(
            url, headers=headers, protocols=offered, max_msg_size=_MAX_MESSAGE_BYTES
        ) as agent:
            chosen = [agent.protocol] if agent.protocol else []
            browser = web.WebSocketResponse(protocols=chosen, max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
            await browser.prepare(request)
            meter = self.budget.attach_meter
            await asyncio.gather(_pump(browser, agent, meter(browser)), _pump(agent, browser, meter(agent)))
            return browser


async def _pump(source: AnyWebSocket, target: AnyWebSocket, meter: MeteredProtocol) -> None:
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            await (target.send_str(message.data) if isinstance(message.data, str) else target.send_bytes(message.data))
            meter.release(message.data)
            # Or a socket that falls silent would hold its last message uncounted.
            del message
        # A UI goes by the code and the reason to decide whether to connect again.
        if message.type is aiohttp.WSMsgType.CLOSE and message.data:
            await target.close(code=message.data, message=(message.extra or "").encode())
        elif message.type is not aiohttp.WSMsgType.CLOSING:
            await target.close(code=_GOING_AWAY)
