"""Webhooks: a loopback port of the host for each active channel that has one.

Whoever finds the public URL reaches that port, and an agent may serve its webhook beside its controls, trusting
loopback. So no bytes are relayed: a POST to the one path is read whole, and a new request is written for the agent.
"""

import asyncio
import errno
import http.client
import logging
import socket
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from portside.egress.policy import Sighting
from portside.spec import Webhook

ADDRESS = "127.0.0.1"
MOST_CONNECTIONS = 32
LARGEST_BODY = 1 << 20
# For a whole connection. The providers wait 15 to 30 seconds for an answer.
_SECONDS = 40
_PASSED_ON = ("Authorization", "Content-Type", "User-Agent")
# aiohttp would log a malformed request, with its headers.
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)

# Connects to a port of the sandbox's loopback, with a timeout. None when nothing listens there.
Dial = Callable[[int, float], socket.socket | None]


@dataclass(frozen=True)
class Opening:
    channel: str
    port: int
    path: str
    target: Webhook


class Inbound:
    def __init__(self, dial: Dial, say: Callable[[str], None]) -> None:
        self._dial, self._say = dial, say
        self._open: dict[Opening, _Listener] = {}
        # Why each of the others is not open.
        self._shut: Mapping[Opening, str] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def follow(self, wanted: Collection[Opening]) -> None:
        """Return once these are open, where they can be, and all others are closed."""
        for opening in self._open.keys() - set(wanted):
            self._run(self._open.pop(opening).close())
        shut = {}
        for opening in (each for each in wanted if each not in self._open):
            listener = _Listener(opening, self._dial)
            try:
                self._run(listener.open())
            except OSError as error:
                shut[opening] = _explained(opening.port, error)
                if shut[opening] != self._shut.get(opening):
                    self._say(f"{opening.channel} gets no messages: {shut[opening]}")
            else:
                self._open[opening] = listener
                self._say(f"{opening.channel} listens at http://{ADDRESS}:{opening.port}{opening.path}")
        self._shut = shut

    def retry(self) -> None:
        if self._shut:
            self.follow([*self._open, *self._shut])

    def troubles(self) -> list[Sighting]:
        return [
            Sighting("port", ADDRESS, opening.port, opening.channel, 0, reason, 1, time.time())
            for opening, reason in self._shut.items()
        ]

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, name="inbound", daemon=True).start()
        asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _explained(port: int, error: OSError) -> str:
    reasons = {errno.EADDRINUSE: "is held by another program", errno.EACCES: "is open to root alone"}
    return f"Port {port} {reasons.get(error.errno or 0, f'cannot be opened ({error.strerror})')}."


class _Listener:
    def __init__(self, opening: Opening, dial: Dial) -> None:
        self._opening, self._dial = opening, dial
        self._deadlines: dict[asyncio.Transport, asyncio.TimerHandle] = {}

    async def open(self) -> None:
        if not self._opening.port:
            raise OSError(errno.EINVAL, "the setting is not a port")
        self._socket = socket.create_server((ADDRESS, self._opening.port))
        self._socket.setblocking(False)
        self._couriers = ThreadPoolExecutor(MOST_CONNECTIONS)
        self._accepting = asyncio.create_task(self._accept())

    async def close(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        for transport in self._deadlines:
            transport.abort()
        self._couriers.shutdown(wait=False, cancel_futures=True)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        server = web.Server(self._answer, access_log=None, logger=_UNHEARD, handler_cancellation=True)
        while True:
            try:
                connection, _ = await loop.sock_accept(self._socket)
                for ended in [transport for transport in self._deadlines if transport.is_closing()]:
                    self._deadlines.pop(ended).cancel()
                if len(self._deadlines) >= MOST_CONNECTIONS:
                    connection.close()
                    continue
                transport, _ = await loop.connect_accepted_socket(server, connection)
                self._deadlines[transport] = loop.call_later(_SECONDS, transport.abort)
            except OSError:
                # Out of descriptors for now.
                await asyncio.sleep(0.1)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        response = await self._response(request)
        response.force_close()
        return response

    async def _response(self, request: web.BaseRequest) -> web.Response:
        if request.path != self._opening.path:
            return web.Response(status=404, text="Not found.\n")
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"}, text="The webhook is here. It takes POST.\n")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > LARGEST_BODY:
                return web.Response(status=413, text="The limit is 1 MiB.\n")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        try:
            status, kind, answer = await asyncio.get_running_loop().run_in_executor(
                self._couriers, self._deliver, headers, bytes(body)
            )
        except (OSError, ValueError, http.client.HTTPException):
            # The providers try again after this.
            return web.Response(status=503, text="The agent does not answer.\n")
        # Nothing that a browser would run.
        kind = "application/json" if kind == "application/json" else "text/plain"
        return web.Response(status=status, body=answer, content_type=kind)

    def _deliver(self, headers: dict[str, str], body: bytes) -> tuple[int, str, bytes]:
        target = self._opening.target
        connection = self._dial(target.port, _SECONDS)
        if connection is None:
            raise ConnectionRefusedError
        with connection:
            client = http.client.HTTPConnection(ADDRESS, target.port)
            client.sock = connection
            client.request("POST", target.path, body, headers | {"Connection": "close"})
            with client.getresponse() as reply:
                answer = reply.read(LARGEST_BODY + 1)
        if len(answer) > LARGEST_BODY or reply.status < 200:
            raise http.client.HTTPException
        return reply.status, reply.headers.get_content_type(), answer
