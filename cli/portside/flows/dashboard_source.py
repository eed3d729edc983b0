"""The sandbox's end of the dashboard: connections to the web UI, and its server where that is a program of its own."""

import socket
import threading
import time

from portside.agents.web_ui import WebUi
from portside.engines.base import Engine
from portside.errors import Failure
from portside.spec import Outcome

_DIAL_SECONDS = 10
# An engine hangs up on a command when this process ends, which is all the limit that the server needs.
_SERVING_SECONDS = 20 * 24 * 3600
# Between the starts of a server that keeps ending.
_REST_SECONDS = 3


class Source:
    def __init__(self, engine: Engine, instance: str, web_ui: WebUi) -> None:
        self._engine, self._instance, self._web_ui = engine, instance, web_ui
        self._serving = threading.Lock()
        # How the server that this started last ended.
        self.ended: Outcome | None = None

    def dial(self) -> socket.socket | None:
        """None while nothing listens. A server that went with the sandbox's restart is then started again."""
        try:
            connection = self._engine.dial(self._instance, self._web_ui.port, _DIAL_SECONDS)
        except (OSError, Failure):
            return None
        if connection is None and self._web_ui.command and self._serving.acquire(blocking=False):
            threading.Thread(target=self._serve, daemon=True).start()
        return connection

    def _serve(self) -> None:
        try:
            self.ended = self._engine.capture(self._instance, self._web_ui.command, _SERVING_SECONDS)
        except (OSError, Failure):
            self.ended = None
        time.sleep(_REST_SECONDS if self.ended else 0)
        self._serving.release()
