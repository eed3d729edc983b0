"""Webhooks: a loopback port of the host for each active channel that has one."""

import asyncio
import errno
import socket
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from portside.egress.policy import Sighting
from portside.spec import Webhook

if TYPE_CHECKING:
    from portside.supervisor.webhook import Listener

ADDRESS = "127.0.0.1"
MOST_CONNECTIONS = 32
LARGEST_BODY = 1 << 20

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
        self._open: dict[Opening, Listener] = {}
        # Why each of the others is not open.
        self._shut: Mapping[Opening, str] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def follow(self, wanted: Collection[Opening]) -> None:
        """Return once these are open, where they can be, and all others are closed."""
        for opening in self._open.keys() - set(wanted):
            self._run(self._open.pop(opening).close())
        shut = {}
        for opening in (each for each in wanted if each not in self._open):
            # Only now, since it loads aiohttp, which the supervisor of a container can do without.
            from portside.supervisor.webhook import Listener

            listener = Listener(opening, self._dial)
            try:
                self._run(listener.open())
            except OSError as error:
                shut[opening] = why_shut(opening.port, error)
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


def why_shut(port: int, error: OSError) -> str:
    reasons = {errno.EADDRINUSE: "is held by another program", errno.EACCES: "is open to root alone"}
    return f"Port {port} {reasons.get(error.errno or 0, f'cannot be opened ({error.strerror})')}."
