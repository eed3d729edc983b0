"""Connects to the web UI in the sandbox, and starts the UI's server if that is a separate program."""

import socket
import threading
import time

from portside.agents.web_ui import WebUi
from portside.engines.base import Engine
from portside.errors import Failure
from portside.spec import CommandResult

_CONNECT_TIMEOUT = 10
# In effect no limit: the engine ends the server's command when this process exits.
_SERVER_TIMEOUT = 20 * 24 * 3600
# Seconds between restarts of a server that keeps exiting.
_RESTART_DELAY = 3


class UiConnector:
    def __init__(self, engine: Engine, instance: str, web_ui: WebUi) -> None:
        self._engine, self._instance, self._web_ui = engine, instance, web_ui
        self._server_lock = threading.Lock()
        # The result of the server's last run.
        self.last_exit: CommandResult | None = None

    def connect(self) -> socket.socket | None:
        """Return a connection, or None if nothing listens. In that case, start the UI's server in the background."""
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
