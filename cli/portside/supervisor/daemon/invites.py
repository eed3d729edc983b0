"""Has the proxy watch for open invites, and a short-lived process act on its catches: a supervisor never writes."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from portside import codec
from portside.domain.sandbox import Sandbox
from portside.egress.policy import InviteMatch
from portside.services import Services

# Seconds before each attempt. A repeat admits nobody twice, since the invite is spent in the same commit.
_RETRY_DELAYS = (0, 2, 30)


class InviteRedeemer:
    def __init__(self, services: Services, log: Callable[[str], None]) -> None:
        self._services, self._log = services, log
        self._thread: threading.Thread | None = None

    def poll(self, sandbox: Sandbox, take_matches: Callable[[], list[InviteMatch]]) -> None:
        """One process at a time, so that catches are judged in the order in which they came."""
        if not (self._thread and self._thread.is_alive()) and (catches := take_matches()):
            self._thread = threading.Thread(target=self._run_worker, args=[sandbox, catches], daemon=True)
            self._thread.start()

    def _run_worker(self, sandbox: Sandbox, matches: list[InviteMatch]) -> None:
        for pause in _RETRY_DELAYS:
            time.sleep(pause)
            try:
                outcome = subprocess.run(
                    [sys.executable, "-P", "-m", "portside.workers.redeem_invites", sandbox.id],
                    # Through a pipe, since it holds the code and people's messages.
                    input=json.dumps(codec.encode(matches)).encode(),
                    cwd="/",
                    env=self._services.build_daemon_env(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                    check=False,
                )
            except OSError:
                continue
            for line in outcome.stdout.decode(errors="replace").splitlines():
                self._log(line)
            if outcome.returncode == 0:
                return
        self._log("An invite's code came and could not be checked. The guest has to send it again.")
