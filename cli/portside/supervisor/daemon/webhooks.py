"""Opens a loopback port on the host for each active channel that has a webhook."""

import asyncio
import errno
import re
import socket
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from portside import channels
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.plan.manifest import WEBHOOK_PORT
from portside.spec import LaunchSpec, WebhookTarget

if TYPE_CHECKING:
    from portside.supervisor.daemon.webhook_listener import WebhookListener

ADDRESS = "127.0.0.1"
MAX_CONNECTIONS = 32
MAX_BODY_BYTES = 1 << 20

# Connects to a port of the sandbox's loopback, with a timeout. None when nothing listens there.
Connect = Callable[[int, float], socket.socket | None]


@dataclass(frozen=True)
class WebhookRoute:
    channel: str
    port: int
    path: str
    target: WebhookTarget


def list_webhook_routes(sandbox: Sandbox, launch: LaunchSpec) -> list[WebhookRoute]:
    routes = []
    for channel in sandbox.plan.active:
        if (target := launch.webhooks.get(channel.id)) and (manifest := channels.get_manifest(channel.id)).webhook_path:
            port = manifest.with_defaults(channel.values)[WEBHOOK_PORT]
            # A staged or imported plan may hold anything. Port 0 is then reported as one that cannot be opened.
            number = int(port) if re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 65536 else 0
            routes.append(WebhookRoute(channel.id, number, manifest.webhook_path, target))
    return routes


class WebhookManager:
    def __init__(self, connect: Connect, log: Callable[[str], None]) -> None:
        self._connect, self._log = connect, log
        self._listeners: dict[WebhookRoute, WebhookListener] = {}
        # Why each other route is not open.
        self._errors: Mapping[WebhookRoute, str] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def sync(self, wanted: Collection[WebhookRoute]) -> None:
        """Open the wanted routes where possible, and close all others."""
        for route in self._listeners.keys() - set(wanted):
            self._run(self._listeners.pop(route).close())
        errors = {}
        for route in (each for each in wanted if each not in self._listeners):
            # Imported late, since it loads aiohttp, which the supervisor of a container can do without.
            from portside.supervisor.daemon.webhook_listener import WebhookListener

            listener = WebhookListener(route, self._connect)
            try:
                self._run(listener.open())
            except OSError as error:
                errors[route] = describe_bind_error(route.port, error)
                if errors[route] != self._errors.get(route):
                    self._log(f"{route.channel} gets no messages: {errors[route]}")
            else:
                self._listeners[route] = listener
                self._log(f"{route.channel} listens at http://{ADDRESS}:{route.port}{route.path}")
        self._errors = errors

    def retry(self) -> None:
        if self._errors:
            self.sync([*self._listeners, *self._errors])

    def list_bind_errors(self) -> list[ProxyEvent]:
        return [
            ProxyEvent("port", ADDRESS, route.port, route.channel, 0, reason, 1, time.time())
            for route, reason in self._errors.items()
        ]

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, name="inbound", daemon=True).start()
        asyncio.run_coroutine_threadsafe(work, self._loop).result()


def describe_bind_error(port: int, error: OSError) -> str:
    reasons = {errno.EADDRINUSE: "is held by another program", errno.EACCES: "can be opened only by root"}
    return f"Port {port} {reasons.get(error.errno or 0, f'cannot be opened ({error.strerror})')}."
