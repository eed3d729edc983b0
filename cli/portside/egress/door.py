"""Accepts the sandbox's connections, and decides for each: tunnel it, decrypt it, or read it as plain HTTP."""

import asyncio
import contextlib
import hmac
import socket
import ssl

from aiohttp import web

from portside.egress.allowance import Allowance
from portside.egress.forward import forward
from portside.egress.gate import Denial, Gate
from portside.egress.hosts import Endpoint, parse_endpoint
from portside.egress.limits import Limits
from portside.egress.route import OWN_ENDPOINTS, Origin, find_route
from portside.egress.server import Request, serve_http
from portside.egress.signing import server_context
from portside.egress.tunnel import ESTABLISHED, tunnel
from portside.egress.upstream import Upstream

_CONNECT = b"CONNECT "
_END_OF_HEAD = b"\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"
_PAUSE_SECONDS = 0.05


class Door:
    def __init__(self, gate: Gate, upstream: Upstream, limits: Limits, proxy_pass: str = "") -> None:
        self._pass = f"{proxy_pass}\n".encode() if proxy_pass else b""
        # Oldest first.
        self._strangers: dict[asyncio.Task[None], None] = {}
        self._gate = gate
        self._upstream = upstream
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._visits: set[asyncio.Task[None]] = set()
        self._decrypting = asyncio.Semaphore(limits.decrypted)
        excess = f"Cut a connection: the sandbox had over {limits.held >> 20} MiB of unfinished requests and messages."
        self._allowance = Allowance(limits.held, lambda: gate.journal.say(excess))

    async def attend(self, listener: socket.socket) -> None:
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
            if self._pass:
                self._challenge(connection)
            else:
                self._let_in(connection)
            # Accepting does not wait while callers queue, and those inside need their turn.
            await asyncio.sleep(0)

    def _challenge(self, connection: socket.socket) -> None:
        """Strangers have a limit of their own, where the oldest gives way, so that they cannot crowd the agent out."""
        if len(self._strangers) >= self._limits.strangers:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.cancel()
        check = asyncio.create_task(self._check_pass(connection))
        self._strangers[check] = None
        check.add_done_callback(lambda _: self._strangers.pop(check, None))

    async def _check_pass(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as unless_let_in, contextlib.suppress(OSError):
            unless_let_in.enter_context(connection)
            shown = b""
            async with asyncio.timeout(self._limits.head_time):
                while len(shown) < len(self._pass) and b"\n" not in shown:
                    shown += connection.recv(len(await self._peek(connection, len(self._pass) - len(shown))))
            if not hmac.compare_digest(shown, self._pass):
                _deny(connection, Denial(403, "serves only its own sandbox here."))
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            unless_let_in.pop_all()
            self._let_in(connection)

    def _let_in(self, connection: socket.socket) -> None:
        if len(self._visits) < self._limits.connections or self._gate.end_quietest(self._limits.idle_time):
            visit = asyncio.create_task(self._visit(connection))
            self._visits.add(visit)
            visit.add_done_callback(self._visits.discard)
        else:
            with connection:
                _deny(connection, self._full(f"{self._limits.connections} connections"))

    async def _visit(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                async with asyncio.timeout(self._limits.head_time):
                    endpoint = await self._read_connect(connection)
                if not self._gate.policy.authority:
                    raise Denial(503, "the proxy has not been given its policy yet.")
                if endpoint is None:
                    await self._serve(connection, None)
                else:
                    await self._connect(connection, endpoint)
            except Denial as denial:
                _deny(connection, denial)

    async def _connect(self, connection: socket.socket, endpoint: Endpoint) -> None:
        if endpoint in OWN_ENDPOINTS:
            await self._loop.sock_sendall(connection, ESTABLISHED)
            await self._serve(connection, None)
        elif self._gate.decrypts(endpoint):
            self._gate.admit(endpoint)
            if self._decrypting.locked() and not self._gate.end_quietest(self._limits.idle_time, decrypted=True):
                raise self._full(f"{self._limits.decrypted} connections to hosts with credentials")
            async with self._decrypting:
                await self._decrypt(connection, endpoint)
        else:
            await tunnel(connection, endpoint, self._gate, self._upstream)

    async def _decrypt(self, connection: socket.socket, endpoint: Endpoint) -> None:
        await self._loop.sock_sendall(connection, ESTABLISHED)
        # Some clients use CONNECT for http:// too, and only their first byte tells.
        async with asyncio.timeout(self._limits.head_time):
            tls = await self._peek(connection, 1) == _TLS_HANDSHAKE
        try:
            await self._serve(connection, Origin(endpoint, tls))
        except ssl.SSLError:
            self._gate.journal.say(f"A program broke off TLS to {endpoint}. It may not trust the sandbox's CA.")

    def _full(self, limit: str) -> Denial:
        line = f"the sandbox has {limit} open, which is the limit."
        remedy = f"If that lasts, `portside rebuild {self._gate.policy.sandbox}` starts the agent anew."
        self._gate.journal.say(f"Refused a connection: {line} {remedy}")
        return Denial(503, line)

    async def _serve(self, connection: socket.socket, inside: Origin | None) -> None:
        async def handle(request: Request) -> web.StreamResponse:
            if request.method == "CONNECT":
                raise Denial(400, "CONNECT must be the first request of its connection.")
            route = find_route(request.target, request.headers.get("Host"), inside, self._gate.policy.aliases)
            return await forward(request, route, self._gate, self._upstream, self._limits)

        tls = server_context(self._gate.policy.authority, inside.endpoint.host) if inside and inside.tls else None
        await serve_http(connection, tls, handle, self._limits, self._allowance)

    async def _read_connect(self, connection: socket.socket) -> Endpoint | None:
        """Take a CONNECT's head from the socket and not a byte more. Leave any other request there, whole."""
        while (start := await self._peek(connection, len(_CONNECT))) != _CONNECT:
            if not _CONNECT.startswith(start):
                return None
            await asyncio.sleep(_PAUSE_SECONDS)
        head = b""
        while not head.endswith(_END_OF_HEAD):
            if len(head) >= self._limits.line:
                raise Denial(431, f"the head of a CONNECT may have {self._limits.line} bytes at most.")
            waiting = await self._peek(connection, self._limits.line - len(head))
            before, end, _ = (head + waiting).partition(_END_OF_HEAD)
            head += connection.recv(len(before + end) - len(head))
        endpoint = parse_endpoint(head.split(b" ", 2)[1].decode("latin-1"))
        if endpoint is None:
            raise Denial(400, "CONNECT needs a valid host and port.")
        return endpoint

    async def _peek(self, connection: socket.socket, most: int) -> bytes:
        while True:
            with contextlib.suppress(BlockingIOError):
                if waiting := connection.recv(most, socket.MSG_PEEK):
                    return waiting
                raise ConnectionResetError
            readable = asyncio.Event()
            self._loop.add_reader(connection, readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(connection)


def _deny(connection: socket.socket, denial: Denial) -> None:
    head = (
        f"HTTP/1.1 {denial.status} {denial.phrase}\r\n"
        f"Content-Type: text/plain\r\nContent-Length: {len(denial.body)}\r\nConnection: close\r\n\r\n"
    )
    with contextlib.suppress(OSError):
        connection.send(head.encode() + denial.body)
        # Closing over unread bytes would reset the connection, and lose the answer.
        connection.recv(64 << 10)
