"""Prints the gateway's report on its channels, once it is up. Its argument is the seconds to wait for that.

The report is a file, so it cannot show a hang. The gateway's event loop must also answer, through `answer_probes`.
"""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

# An abstract address belongs to the sandbox's network namespace, and needs no disk space.
ADDRESS = "\0portside-gateway"
ANSWER_SECONDS = 8


async def _count_turns(runner: Any) -> int:
    # Another version may lack this method. Its loop has still answered.
    with contextlib.suppress(Exception):
        return int(runner._active_work_count())
    return 0


def _query_loop() -> int:
    """Return how many turns are under way, or 0 in a version of Hermes where the loop cannot be found."""
    runner = getattr(sys.modules.get("gateway.run"), "_gateway_runner_ref", lambda: None)()
    if loop := getattr(runner, "_gateway_loop", None):
        # Imported here because the gateway has already loaded it, and the probe's process does not need it.
        import asyncio

        return asyncio.run_coroutine_threadsafe(_count_turns(runner), loop).result(ANSWER_SECONDS)
    return 0


def answer_probes() -> None:
    with socket.create_server(ADDRESS, family=socket.AF_UNIX) as listener:
        while True:
            try:
                with listener.accept()[0] as caller:
                    caller.sendall(b"%d" % _query_loop())
            except Exception:
                # The caller treats no reply as a failed probe. The thread must survive for the next one.
                time.sleep(0.1)


def _probe() -> int:
    with socket.socket(socket.AF_UNIX) as gateway:
        gateway.settimeout(ANSWER_SECONDS)
        gateway.connect(ADDRESS)
        return int(gateway.recv(16))


def read_report() -> str | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        pid = int(Path("/tmp/.gateway-pid").read_text())
        if Path("/tmp/.gateway-editions").read_text() != Path(__file__).parent.with_name("editions.json").read_text():
            return None
        state = json.loads(Path(os.environ["HERMES_HOME"], "gateway_state.json").read_text())
        if state["pid"] == pid and state["gateway_state"] in ("running", "degraded"):
            return json.dumps(state | {"turns": _probe()})
    return None


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    while (report := read_report()) is None and time.monotonic() < deadline:
        time.sleep(0.1)
    print(report or "")
