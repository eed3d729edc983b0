"""Sends Portside's own frame over the agent's WebSocket, where a second connection would take the place of that one."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from portside.domain.frames import ANSWER_SECONDS, CONNECT_SECONDS, FrameReply, FrameRequest

_POLL_SECONDS = 0.1


@dataclass(eq=False)
class SharedSocket:
    send: Callable[[str], Awaitable[None]]
    # The channels whose login frames the provider has accepted on this socket.
    owners: list[str] = field(default_factory=list)
    awaited: dict[str, asyncio.Future[str]] = field(default_factory=dict)

    def feed(self, frame: str) -> None:
        """Note a provider's frame. The agent gets it too, and ignores an answer to a request that it did not make."""
        for request_id, answer in self.awaited.items():
            if request_id in frame and not answer.done():
                answer.set_result(frame)


class SharedSockets:
    def __init__(self) -> None:
        self._open: list[SharedSocket] = []

    @contextmanager
    def share(self, send: Callable[[str], Awaitable[None]]) -> Iterator[SharedSocket]:
        self._open.append(socket := SharedSocket(send))
        try:
            yield socket
        finally:
            self._open.remove(socket)
            for answer in socket.awaited.values():
                if not answer.done():
                    answer.set_result("")

    async def send(self, request: FrameRequest) -> FrameReply:
        try:
            socket = await asyncio.wait_for(self._wait_for_socket(request.owner), CONNECT_SECONDS)
        except TimeoutError:
            return FrameReply(sent=False)
        answer = socket.awaited[request.id] = asyncio.get_running_loop().create_future()
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    await socket.send(request.frame)
                    return FrameReply(sent=True, answer=await answer)
            return FrameReply(sent=True)
        finally:
            del socket.awaited[request.id]

    async def _wait_for_socket(self, owner: str) -> SharedSocket:
        while not (own := [socket for socket in self._open if socket.owners == [owner]]):
            await asyncio.sleep(_POLL_SECONDS)
        return own[-1]
