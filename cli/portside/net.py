"""The one HTTP client: company proxy, CA, timeouts and redaction."""

import asyncio
import contextlib
import ipaddress
import json
import math
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from portside import __version__
from portside.errors import ProviderFailure, RateLimited, TlsFailure, Unreachable

if TYPE_CHECKING:
    import aiohttp

TIMEOUT = 15.0
_LARGEST_REPLY = 16 << 20
# Seconds to wait after a rate limit that names no time.
_USUAL_PAUSE = 5.0
# Loading the CAs is slow, so calls that start together share one load.
_LOADING_CAS = threading.Lock()
_CHECK_NETWORK = "Check the network. Behind a company proxy, set HTTPS_PROXY."


@dataclass(frozen=True)
class Uplink:
    """How this host reaches the internet: HTTPS_PROXY, NO_PROXY and the text of SSL_CERT_FILE."""

    proxy: str = field(default="", repr=False)
    no_proxy: str = ""
    ca_pem: str = field(default="", repr=False)

    def proxy_for(self, host: str, port: int) -> str | None:
        if not self.proxy or is_loopback(host):
            return None
        exempt = any(_exempts(entry, host.lower(), port) for entry in self.no_proxy.lower().replace(",", " ").split())
        return None if exempt else self.proxy

    def tls(self) -> ssl.SSLContext:
        with _LOADING_CAS:
            return _tls_context(self.ca_pem)


@lru_cache(maxsize=2)
def _tls_context(ca_pem: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=ca_pem or None)
    if ca_pem:
        context.load_default_certs()
    # Python 3.13 turns this on, and many company CAs lack the extensions that it asks for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _exempts(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")


def _json_object(text: str | bytes) -> dict[str, Any]:
    try:
        # JSON can spell half a character, which no URL, database or terminal takes.
        document = json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)

    def json(self) -> dict[str, Any]:
        """The body as an object, or an empty one for HTML and anything else."""
        return _json_object(self.body)

    @property
    def is_json(self) -> bool:
        """Whether the body is an object, be it an empty one."""
        return bool(self.json()) or b"".join(self.body.split()) == b"{}"

    def rate_limit(self, service: str, seconds: object = None) -> RateLimited:
        """`seconds` is the wait that the body names. Failing that, it is the header's."""
        header = self.headers.get("Retry-After", "")
        waits = (_seconds(seconds), _seconds(header), _seconds_until(header))
        wait = next((each for each in waits if each is not None), _USUAL_PAUSE)
        span = "a minute" if wait <= 60 else f"{math.ceil(wait / 60)} minutes" if wait <= 7200 else "some hours"
        return RateLimited(
            f"{service} is limiting requests (HTTP {self.status}).", f"Wait {span}, then try again.", wait
        )

    def unexpected(self, service: str) -> ProviderFailure:
        """Explain a reply that is neither success nor the provider's own refusal."""
        if self.status == 429:
            return self.rate_limit(service)
        if self.status >= 500:
            message = f"{service} is not answering properly (HTTP {self.status})."
            return Unreachable(message, "Try again later.", in_doubt=self.status != 503)
        return Unreachable(
            f"The reply (HTTP {self.status}) is not from {service}'s API: something may have blocked the call.",
            _CHECK_NETWORK,
            in_doubt=self.status < 300,
        )


def _seconds(given: object) -> float | None:
    try:
        seconds = float(str(given))
    except ValueError:
        return None
    return seconds if 0 <= seconds < math.inf else None


def _seconds_until(date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return _seconds(parsedate_to_datetime(date).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


@dataclass(frozen=True)
class Socket:
    """A WebSocket that carries JSON objects. Pings are answered only during `receive`."""

    _runner: asyncio.Runner
    _connection: "aiohttp.ClientWebSocketResponse"

    def receive(self, deadline: float) -> dict[str, Any] | None:
        """None once it has closed, or `time.monotonic()` has passed the deadline. Other messages come as {}."""
        try:
            message = self._runner.run(asyncio.wait_for(self._connection.receive(), deadline - time.monotonic()))
        except TimeoutError:
            return None
        return _json_object(message.data) if isinstance(message.data, str | bytes) else None

    def send(self, document: Mapping[str, Any]) -> None:
        # The next `receive` tells of a broken connection.
        with contextlib.suppress(ConnectionError):
            self._runner.run(self._connection.send_json(document))


class _Loop(asyncio.SelectorEventLoop):
    """asyncio waits for the threads of its own look-ups, so a hung one would outlast any timeout."""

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
    uplink: Uplink = Uplink()
    timeout: float = TIMEOUT

    def request(self, method: str, url: str, *, timeout: float | None = None, **options: Any) -> Reply:
        """Make one call. `options` are aiohttp's: headers, params, json, data."""
        import aiohttp

        went_out = False

        async def note(*_: object) -> None:
            nonlocal went_out
            went_out = True

        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(note)
        try:
            with asyncio.Runner(loop_factory=_Loop) as runner:
                return runner.run(self._request(method, url, timeout or self.timeout, trace, options))
        except Unreachable as failure:
            failure.in_doubt = went_out
            raise

    async def _request(
        self, method: str, url: str, timeout: float, trace: "aiohttp.TraceConfig", options: dict[str, Any]
    ) -> Reply:
        with _explained(url):
            # A redirect is not followed, since it would carry the credential to another host.
            async with (
                asyncio.timeout(timeout),
                self._session(url, trace) as session,
                session.request(method, url, allow_redirects=False, **options) as response,
            ):
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise Unreachable(f"{urlsplit(url).hostname} sent more than 16 MiB.", _CHECK_NETWORK)
                return Reply(response.status, response.headers, bytes(body))

    @contextlib.contextmanager
    def socket(self, url: str) -> Iterator[Socket]:
        import aiohttp

        async def refuse(*_: object) -> None:
            raise Unreachable(f"{urlsplit(url).hostname} redirected the connection elsewhere.", _CHECK_NETWORK)

        # `ws_connect` has no switch for redirects.
        trace, opened = aiohttp.TraceConfig(), contextlib.AsyncExitStack()
        trace.on_request_redirect.append(refuse)

        async def connect() -> "aiohttp.ClientWebSocketResponse":
            with _explained(url):
                async with asyncio.timeout(self.timeout):
                    session = await opened.enter_async_context(self._session(url, trace))
                    return await opened.enter_async_context(session.ws_connect(url, heartbeat=2 * self.timeout))

        with asyncio.Runner(loop_factory=_Loop) as runner:
            try:
                yield Socket(runner, runner.run(connect()))
            finally:
                runner.run(opened.aclose())

    def _session(self, url: str, trace: "aiohttp.TraceConfig") -> "aiohttp.ClientSession":
        import aiohttp

        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.uplink.tls()),
            proxy=self.uplink.proxy_for(parts.hostname or "", port),
            headers={"User-Agent": f"portside/{__version__}"},
            timeout=aiohttp.ClientTimeout(total=None),
            trace_configs=[trace],
        )


@contextlib.contextmanager
def _explained(url: str) -> Iterator[None]:
    """Turn aiohttp's errors into ours. Theirs quote the URL, which may hold a token."""
    import aiohttp

    try:
        yield
    # The last is for a name with an empty or overlong label.
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        raise explain(urlsplit(url).hostname or "", error) from None


def explain(host: str, error: BaseException) -> ProviderFailure:
    import aiohttp

    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        cause = getattr(error, "certificate_error", error)
        reason = getattr(cause, "verify_message", None) or "the handshake failed"
        return TlsFailure(
            f"TLS to {host} failed ({reason}), so nothing was sent.",
            "If a company proxy inspects traffic, set SSL_CERT_FILE to its CA certificate. Check the clock too.",
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Unreachable(
            f"Could not reach {host}: it is blocked by the proxy (HTTP {error.status}).",
            f"Check the user and password in HTTPS_PROXY, or ask for {host} to be allowed.",
        )
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return Unreachable(f"Could not reach {host}: the proxy refused the connection.", "Check HTTPS_PROXY.")
    if isinstance(error, TimeoutError):
        reason = "the call timed out"
    elif isinstance(error, aiohttp.ClientConnectorDNSError | aiohttp.InvalidURL | UnicodeError):
        reason = "its name was not found"
    elif isinstance(getattr(error, "os_error", error), ConnectionRefusedError):
        reason = "the connection was refused"
    else:
        reason = "the connection broke"
    return Unreachable(f"Could not reach {host}: {reason}.", _CHECK_NETWORK)
