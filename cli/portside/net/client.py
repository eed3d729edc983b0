"""The HTTP client for Portside's own calls. It applies the user's proxy and CAs, and its errors quote no URL."""

import asyncio
import contextlib
import json
import math
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from portside import __version__, debug
from portside.errors import ProviderFailure, RateLimited, Unreachable
from portside.net.preload import preload_aiohttp
from portside.net.proxy_settings import ProxySettings, Route

if TYPE_CHECKING:
    import aiohttp

TIMEOUT = 15.0
_MAX_REPLY_BYTES = 16 << 20
# Seconds to wait after a rate limit that names no time.
_DEFAULT_RETRY_AFTER = 5.0


def _build_unreachable(route: Route | None, message: str, *, in_doubt: bool = False) -> Unreachable:
    from portside.net.failures import suggest_remedy

    remedy, needs_variable = suggest_remedy(route) if route else ("Check the network.", False)
    return Unreachable(message, remedy, in_doubt=in_doubt, needs_variable=needs_variable)


def _parse_object(text: str | bytes) -> dict[str, Any]:
    try:
        # JSON can hold a lone surrogate, which no URL, database or terminal accepts.
        document = json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    route: Route | None = None

    def json(self) -> dict[str, Any]:
        """Return the body as a JSON object, or an empty dict if it is anything else."""
        return _parse_object(self.body)

    @property
    def is_json(self) -> bool:
        """True if the body is a JSON object, even an empty one."""
        return bool(self.json()) or b"".join(self.body.split()) == b"{}"

    def to_rate_limit(self, service: str, seconds: object = None) -> RateLimited:
        """Build the failure for a rate limit. The wait is `seconds`, from the body, or else the Retry-After header."""
        header = self.headers.get("Retry-After", "")
        waits = (_parse_seconds(seconds), _parse_seconds(header), _parse_retry_date(header))
        wait = next((each for each in waits if each is not None), _DEFAULT_RETRY_AFTER)
        span = "a minute" if wait <= 60 else f"{math.ceil(wait / 60)} minutes" if wait <= 7200 else "some hours"
        summary = f"{service} is limiting requests (HTTP {self.status})."
        return RateLimited(summary, f"Wait {span}, then try again.", wait)

    def to_failure(self, service: str) -> ProviderFailure:
        """Explain a reply that is neither success nor the provider's own refusal."""
        if self.status == 429:
            return self.to_rate_limit(service)
        server = f" at {self.route}" if self.route else ""
        if self.status >= 500:
            message = f"{service}{server} is not answering properly (HTTP {self.status})."
            return Unreachable(message, "Try again later.", in_doubt=self.status != 503)
        source = f" from {self.route}" if self.route else ""
        reply = f"The reply{source} (HTTP {self.status})"
        message = f"{reply} is not from {service}'s API: something may have blocked the call."
        return _build_unreachable(self.route, message, in_doubt=self.status < 300)


def _parse_seconds(value: object) -> float | None:
    try:
        seconds = float(str(value))
    except ValueError:
        return None
    return seconds if 0 <= seconds < math.inf else None


def _parse_retry_date(date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return _parse_seconds(parsedate_to_datetime(date).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


@dataclass(frozen=True)
class JsonSocket:
    """A WebSocket that carries JSON objects. Pings are answered only during `receive`."""

    _runner: asyncio.Runner
    _connection: "aiohttp.ClientWebSocketResponse"

    def receive(self, deadline: float) -> dict[str, Any] | None:
        """Return the next message ({} if not an object), or None on a close or at the `time.monotonic()` deadline."""
        try:
            message = self._runner.run(asyncio.wait_for(self._connection.receive(), deadline - time.monotonic()))
        except TimeoutError:
            return None
        return _parse_object(message.data) if isinstance(message.data, str | bytes) else None

    def send(self, document: Mapping[str, Any]) -> None:
        # The next `receive` reports a broken connection.
        with contextlib.suppress(ConnectionError):
            self._runner.run(self._connection.send_json(document))


class _DaemonDnsLoop(asyncio.SelectorEventLoop):
    """Runs DNS lookups in daemon threads. asyncio joins its own, so a hung lookup would outlast any timeout."""

    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        found: Future[Any] = Future()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                found.set_result(socket.getaddrinfo(host, port, **hints))
            except Exception as error:
                found.set_exception(error)

        threading.Thread(target=look_up, daemon=True).start()
        return await asyncio.wrap_future(found)


@dataclass(frozen=True)
class Http:
    proxy_settings: ProxySettings = field(default_factory=ProxySettings)
    timeout: float = TIMEOUT
    max_reply_bytes: int = _MAX_REPLY_BYTES

    def request(self, method: str, url: str, *, timeout: float | None = None, **options: Any) -> Reply:
        """Make one call. `options` are aiohttp's: headers, params, json, data."""
        preload_aiohttp()
        import aiohttp

        route, trace, was_sent = self.proxy_settings.find_url_route(url), aiohttp.TraceConfig(), False

        async def mark_sent(*_: object) -> None:
            nonlocal was_sent
            was_sent = True

        async def send() -> Reply:
            # A redirect is not followed, since it would carry the credential to another host.
            async with (
                asyncio.timeout(timeout or self.timeout),
                self._open_session(route, trace) as session,
                session.request(method, url, allow_redirects=False, **options) as response,
            ):
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > self.max_reply_bytes:
                        raise _build_unreachable(route, f"{route} sent more than {self.max_reply_bytes >> 20} MiB.")
                return Reply(response.status, response.headers, bytes(body), route)

        trace.on_request_headers_sent.append(mark_sent)
        started, status = time.monotonic(), None
        try:
            with asyncio.Runner(loop_factory=_DaemonDnsLoop) as runner, _translate_errors(route):
                reply = runner.run(send())
            status = reply.status
            return reply
        except Unreachable as failure:
            failure.in_doubt = was_sent
            raise
        finally:
            debug.log(f"HTTP {method} {route}: {status or 'no reply'} in {time.monotonic() - started:.2f} s")

    @contextlib.contextmanager
    def open_websocket(self, url: str) -> Iterator[JsonSocket]:
        preload_aiohttp()
        import aiohttp

        route = self.proxy_settings.find_url_route(url)

        debug.log(f"WebSocket to {route}")

        async def refuse(*_: object) -> None:
            raise _build_unreachable(route, f"{route} redirected the connection elsewhere.")

        # `ws_connect` has no switch for redirects.
        trace, opened = aiohttp.TraceConfig(), contextlib.AsyncExitStack()
        trace.on_request_redirect.append(refuse)

        async def connect() -> "aiohttp.ClientWebSocketResponse":
            with _translate_errors(route):
                async with asyncio.timeout(self.timeout):
                    session = await opened.enter_async_context(self._open_session(route, trace))
                    return await opened.enter_async_context(session.ws_connect(url, heartbeat=2 * self.timeout))

        with asyncio.Runner(loop_factory=_DaemonDnsLoop) as runner:
            try:
                yield JsonSocket(runner, runner.run(connect()))
            finally:
                runner.run(opened.aclose())

    def _open_session(self, route: Route, trace: "aiohttp.TraceConfig") -> "aiohttp.ClientSession":
        import aiohttp

        from portside.net.aiohttp_private import Connector
        from portside.net.socks import build_dialer

        return aiohttp.ClientSession(
            connector=Connector(build_dialer(route.socks_proxy), ssl=self.proxy_settings.get_tls_context()),
            proxy=route.http_proxy or None,
            headers={"User-Agent": f"portside/{__version__}"},
            timeout=aiohttp.ClientTimeout(total=None),
            trace_configs=[trace],
        )


@contextlib.contextmanager
def _translate_errors(route: Route) -> Iterator[None]:
    """Replace aiohttp's errors with failures, since they quote the URL, which may hold a token."""
    import aiohttp

    from portside.net.failures import explain

    try:
        yield
    # UnicodeError is raised for a name with an empty or overlong label.
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        raise explain(route, error) from None
