"""Prints the gateway's report on its channels, once it is up. Its argument is the seconds to wait for that.

The report is a file, which outlasts a hang. So the gateway runs `answer_probes`, and its event loop must answer too.
"""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

# An abstract address belongs to the sandbox's network namespace, and needs no room on a disk.
ADDRESS = "\0portside-gateway"
ANSWER_SECONDS = 8


async def _count_turns(runner: Any) -> int:
    # Another version may count otherwise, and its loop has answered all the same.
    with contextlib.suppress(Exception):
        return int(runner._active_work_count())
    return 0


def _ask_loop() -> int:
    """Return how many turns are under way. With no loop to find, as in another version, this thread's answer counts."""
    runner = getattr(sys.modules.get("gateway.run"), "_gateway_runner_ref", lambda: None)()
    if loop := getattr(runner, "_gateway_loop", None):
        # The gateway has it loaded, and a probe is spared the import.
        import asyncio

        return asyncio.run_coroutine_threadsafe(_count_turns(runner), loop).result(ANSWER_SECONDS)
    return 0


def answer_probes() -> None:
    with socket.create_server(ADDRESS, family=socket.AF_UNIX) as listener:
        while True:
            try:
                with listener.accept()[0] as caller:
                    caller.sendall(b"%d" % _ask_loop())
            except Exception:
                # The caller takes silence for an answer, and the next one must still be heard.
                time.sleep(0.1)


def _probe() -> int:
    with socket.socket(socket.AF_UNIX) as gateway:
        gateway.settimeout(ANSWER_SECONDS)
        gateway.connect(ADDRESS)
        return int(gateway.recv(16))


def report() -> str | None:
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
    while (found := report()) is None and time.monotonic() < deadline:
        time.sleep(0.1)
    print(found or "")
