"""One webhook's port.

Whoever finds the public URL reaches that port, and an agent may serve its webhook beside its controls, trusting
loopback. So no bytes are relayed: a POST to the one path is read whole, and a new request is written for the agent.
"""

import asyncio
import contextlib
import errno
import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from portside.egress.allowance import Allowance
from portside.spec import Webhook
from portside.supervisor.callers import Callers
from portside.supervisor.inbound import ADDRESS, LARGEST_BODY, MOST_CONNECTIONS, Dial, Opening

# For the agent's whole answer. The providers wait 15 to 30 seconds.
SECONDS = 40.0
_MOST_HELD = 16 << 20
_PASSED_ON = ("Authorization", "Content-Type", "User-Agent")

Answer = tuple[int, str, bytes]


class Listener:
    def __init__(self, opening: Opening, dial: Dial) -> None:
        self._opening, self._dial = opening, dial
        self._deliveries: set[_Delivery] = set()

    async def open(self) -> None:
        if not self._opening.port:
            raise OSError(errno.EINVAL, "the setting is not a port")
        self._socket = socket.create_server((ADDRESS, self._opening.port))
        self._couriers = ThreadPoolExecutor(MOST_CONNECTIONS)
        # aiohttp reads on after a refusal, so that the caller gets it, and would unpack a bomb for ten seconds.
        self._callers = Callers(self._answer, MOST_CONNECTIONS, Allowance(_MOST_HELD), lingering_time=1)
        self._accepting = asyncio.create_task(self._callers.attend(self._socket))

    async def close(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        for delivery in self._deliveries:
            delivery.hang_up()
        self._couriers.shutdown(wait=False, cancel_futures=True)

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
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > LARGEST_BODY:
                    return web.Response(status=413, text="The limit is 1 MiB.\n")
        except web.RequestPayloadError:
            return web.Response(status=400, text="The body cannot be read.\n")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        if not all(value.isascii() for value in headers.values()):
            return web.Response(status=400, text="A header is not ASCII.\n")
        with self._callers.serving(request):
            answer = await self._deliver(headers, body)
        if answer is None:
            # The providers try again after this.
            return web.Response(status=503, text="The agent does not answer.\n")
        status, kind, text = answer
        # Nothing that a browser would run.
        return web.Response(status=status, body=text, content_type=kind if kind == "application/json" else "text/plain")

    async def _deliver(self, headers: dict[str, str], body: bytearray) -> Answer | None:
        # A delivery outlives a caller that hangs up, so the bound on connections does not bound these.
        if len(self._deliveries) >= MOST_CONNECTIONS:
            return None
        loop = asyncio.get_running_loop()
        delivery = _Delivery(self._dial, self._opening.target)
        self._deliveries.add(delivery)
        deadline = loop.call_later(SECONDS, delivery.hang_up)

        def ended(_: object) -> None:
            deadline.cancel()
            self._deliveries.remove(delivery)

        answer = loop.run_in_executor(self._couriers, delivery.make, headers, body)
        answer.add_done_callback(ended)
        return await asyncio.shield(answer)


class _Delivery:
    def __init__(self, dial: Dial, target: Webhook) -> None:
        self._dial, self._target = dial, target
        self._connection: socket.socket | None = None
        self._hung_up = False

    def hang_up(self) -> None:
        """From another thread. A socket's timeout starts again with each byte, so it would not end a slow answer."""
        self._hung_up = True
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    def make(self, headers: dict[str, str], body: bytearray) -> Answer | None:
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            self._connection = self._dial(self._target.port, SECONDS)
            if self._connection:
                with self._connection:
                    return None if self._hung_up else self._exchange(headers, body)
        return None

    def _exchange(self, headers: dict[str, str], body: bytearray) -> Answer | None:
        client = http.client.HTTPConnection(ADDRESS, self._target.port)
        client.sock = self._connection
        client.request("POST", self._target.path, body, headers | {"Connection": "close"})
        with client.getresponse() as reply:
            text = reply.read(LARGEST_BODY + 1)
        # `length` is what is missing of the announced body.
        if len(text) > LARGEST_BODY or reply.length or reply.status < 200 or self._hung_up:
            return None
        return reply.status, reply.headers.get_content_type(), text
