"""Accepts the sandbox's connections, and decides for each: tunnel it, decrypt it, or read it as plain HTTP."""

import asyncio
import contextlib
import hmac
import socket
import ssl

from aiohttp import web

from portside.egress.certificates import build_server_context
from portside.egress.enforcer import PolicyEnforcer, ProxyRefusal
from portside.egress.forward import forward
from portside.egress.hosts import Endpoint, parse_endpoint
from portside.egress.limits import ProxyLimits
from portside.egress.route import OWN_ENDPOINTS, Origin, find_destination
from portside.egress.server import MeteredRequest, serve_http
from portside.egress.tunnel import ESTABLISHED, run_tunnel
from portside.egress.upstream import Upstream
from portside.net.memory_budget import MemoryBudget

_CONNECT = b"CONNECT "
_END_OF_HEAD = b"\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"
_PAUSE_SECONDS = 0.05


class ProxyListener:
    def __init__(self, enforcer: PolicyEnforcer, upstream: Upstream, limits: ProxyLimits, password: str = "") -> None:
        self._password = f"{password}\n".encode() if password else b""
        # Oldest first.
        self._unauthenticated: dict[asyncio.Task[None], None] = {}
        self._enforcer = enforcer
        self._upstream = upstream
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._connections: set[asyncio.Task[None]] = set()
        self._decrypt_slots = asyncio.Semaphore(limits.decrypted)
        mib = limits.buffer_bytes >> 20
        excess = f"Cut a connection: the sandbox had over {mib} MiB of unfinished requests and messages."
        self._budget = MemoryBudget(limits.buffer_bytes, lambda: enforcer.events.log(excess))

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await self._loop.sock_accept(listener)
            except OSError:
                if listener.fileno() < 0:
                    raise
                # Out of file descriptors, most likely, which passes as connections end.
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if self._password:
                self._start_auth(connection)
            else:
                self._accept(connection)
            # Accepting does not wait while callers queue, and those inside need their turn.
            await asyncio.sleep(0)

    def _start_auth(self, connection: socket.socket) -> None:
        """Strangers have a limit of their own, where the oldest gives way, so that they cannot crowd the agent out."""
        if len(self._unauthenticated) >= self._limits.unauthenticated:
            oldest = next(iter(self._unauthenticated))
            del self._unauthenticated[oldest]
            oldest.cancel()
        check = asyncio.create_task(self._authenticate(connection))
        self._unauthenticated[check] = None
        check.add_done_callback(lambda _: self._unauthenticated.pop(check, None))

    async def _authenticate(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as unless_let_in, contextlib.suppress(OSError):
            unless_let_in.enter_context(connection)
            shown = b""
            async with asyncio.timeout(self._limits.head_timeout):
                while len(shown) < len(self._password) and b"\n" not in shown:
                    shown += connection.recv(len(await self._peek(connection, len(self._password) - len(shown))))
            if not hmac.compare_digest(shown, self._password):
                _send_refusal(connection, ProxyRefusal(403, "serves only its own sandbox here."))
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            unless_let_in.pop_all()
            self._accept(connection)

    def _accept(self, connection: socket.socket) -> None:
        if len(self._connections) < self._limits.connections or self._enforcer.evict_idle(self._limits.idle_timeout):
            visit = asyncio.create_task(self._handle_connection(connection))
            self._connections.add(visit)
            visit.add_done_callback(self._connections.discard)
        else:
            with connection:
                _send_refusal(connection, self._refuse_over_limit(f"{self._limits.connections} connections"))

    async def _handle_connection(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                async with asyncio.timeout(self._limits.head_timeout):
                    endpoint = await self._read_connect(connection)
                if not self._enforcer.policy.ca_pem:
                    raise ProxyRefusal(503, "the proxy has not been given its policy yet.")
                if endpoint is None:
                    await self._serve_http(connection, None)
                else:
                    await self._handle_connect(connection, endpoint)
            except ProxyRefusal as denial:
                _send_refusal(connection, denial)

    async def _handle_connect(self, connection: socket.socket, endpoint: Endpoint) -> None:
        if endpoint in OWN_ENDPOINTS:
            await self._loop.sock_sendall(connection, ESTABLISHED)
            await self._serve_http(connection, None)
        elif self._enforcer.should_decrypt(endpoint):
            self._enforcer.admit(endpoint)
            if self._decrypt_slots.locked() and not self._enforcer.evict_idle(
                self._limits.idle_timeout, decrypted=True
            ):
                raise self._refuse_over_limit(f"{self._limits.decrypted} connections to hosts with credentials")
            async with self._decrypt_slots:
                await self._decrypt(connection, endpoint)
        else:
            await run_tunnel(connection, endpoint, self._enforcer, self._upstream)

    async def _decrypt(self, connection: socket.socket, endpoint: Endpoint) -> None:
        await self._loop.sock_sendall(connection, ESTABLISHED)
        # Some clients use CONNECT for http:// too, and only their first byte tells.
        async with asyncio.timeout(self._limits.head_timeout):
            tls = await self._peek(connection, 1) == _TLS_HANDSHAKE
        try:
            await self._serve_http(connection, Origin(endpoint, tls))
        except ssl.SSLError:
            self._enforcer.events.log(f"A program broke off TLS to {endpoint}. It may not trust the sandbox's CA.")

    def _refuse_over_limit(self, limit: str) -> ProxyRefusal:
        line = f"the sandbox has {limit} open, which is the limit."
        remedy = f"If that lasts, `portside rebuild {self._enforcer.policy.sandbox}` starts the agent anew."
        self._enforcer.events.log(f"Refused a connection: {line} {remedy}")
        return ProxyRefusal(503, line)

    async def _serve_http(self, connection: socket.socket, origin: Origin | None) -> None:
        async def handle(request: MeteredRequest) -> web.StreamResponse:
            if request.method == "CONNECT":
                raise ProxyRefusal(400, "CONNECT must be the first request of its connection.")
            route = find_destination(request.target, request.headers.get("Host"), origin, self._enforcer.policy.aliases)
            return await forward(request, route, self._enforcer, self._upstream, self._limits)

        tls = (
            build_server_context(self._enforcer.policy.ca_pem, origin.endpoint.host) if origin and origin.tls else None
        )
        await serve_http(connection, tls, handle, self._limits, self._budget)

    async def _read_connect(self, connection: socket.socket) -> Endpoint | None:
        """Take a CONNECT's head from the socket and not a byte more. Leave any other request there, whole."""
        while (start := await self._peek(connection, len(_CONNECT))) != _CONNECT:
            if not _CONNECT.startswith(start):
                return None
            await asyncio.sleep(_PAUSE_SECONDS)
        head = b""
        while not head.endswith(_END_OF_HEAD):
            if len(head) >= self._limits.line_bytes:
                raise ProxyRefusal(431, f"the head of a CONNECT may have {self._limits.line_bytes} bytes at most.")
            waiting = await self._peek(connection, self._limits.line_bytes - len(head))
            before, end, _ = (head + waiting).partition(_END_OF_HEAD)
            head += connection.recv(len(before + end) - len(head))
        endpoint = parse_endpoint(head.split(b" ", 2)[1].decode("latin-1"))
        if endpoint is None:
            raise ProxyRefusal(400, "CONNECT needs a valid host and port.")
        return endpoint

    async def _peek(self, connection: socket.socket, limit: int) -> bytes:
        while True:
            with contextlib.suppress(BlockingIOError):
                if waiting := connection.recv(limit, socket.MSG_PEEK):
                    return waiting
                raise ConnectionResetError
            readable = asyncio.Event()
            self._loop.add_reader(connection, readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(connection)


def _send_refusal(connection: socket.socket, refusal: ProxyRefusal) -> None:
    head = (
        f"HTTP/1.1 {refusal.status} {refusal.phrase}\r\n"
        f"Content-Type: text/plain\r\nContent-Length: {len(refusal.body)}\r\nConnection: close\r\n\r\n"
    )
    with contextlib.suppress(OSError):
        connection.send(head.encode() + refusal.body)
        # Closing over unread bytes would reset the connection, and lose the answer.
        connection.recv(64 << 10)
