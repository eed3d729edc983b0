"""The sandbox's end of the dashboard: connections to the web UI, and its server where that is a program of its own."""

import socket
import threading
import time

from portside.agents.web_ui import WebUi
from portside.engines.base import Engine
from portside.errors import Failure
from portside.spec import CommandResult

_CONNECT_TIMEOUT = 10
# An engine hangs up on a command when this process ends, which is all the limit that the server needs.
_SERVER_TIMEOUT = 20 * 24 * 3600
# Between the starts of a server that keeps ending.
_RESTART_DELAY = 3


class UiConnector:
    def __init__(self, engine: Engine, instance: str, web_ui: WebUi) -> None:
        self._engine, self._instance, self._web_ui = engine, instance, web_ui
        self._server_lock = threading.Lock()
        # How the server that this started last ended.
        self.last_exit: CommandResult | None = None

    def connect(self) -> socket.socket | None:
        """None while nothing listens. A server that went with the sandbox's restart is then started again."""
        try:
            connection = self._engine.connect(self._instance, self._web_ui.port, _CONNECT_TIMEOUT)
        except (OSError, Failure):
            return None
        if connection is None and self._web_ui.command and self._server_lock.acquire(blocking=False):
            threading.Thread(target=self._serve, daemon=True).start()
        return connection

    def _serve(self) -> None:
        try:
            self.last_exit = self._engine.capture(self._instance, self._web_ui.command, _SERVER_TIMEOUT)
        except (OSError, Failure):
            self.last_exit = None
        time.sleep(_RESTART_DELAY if self.last_exit else 0)
        self._server_lock.release()
