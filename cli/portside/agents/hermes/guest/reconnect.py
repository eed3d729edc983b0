"""Reconnects a platform when its token is reissued. The placeholder stays the same, so Hermes cannot tell by itself."""

import asyncio
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

EDITIONS = Path(__file__).parent.with_name("editions.json")
# The editions that the gateway's report is about.
HEEDED = Path("/tmp/.gateway-editions")


def _runner() -> Any:
    gateway = sys.modules.get("gateway.run")
    runner = gateway and getattr(gateway, "_gateway_runner_ref", lambda: None)()
    return runner if runner and runner._running else None


async def _reconnect(runner: Any, key: str) -> None:
    platform = next(each for each in runner.config.platforms if each.value == key)
    if adapter := runner.adapters.get(platform):
        adapter._set_fatal_error("token_reissued", "reconnecting with a new token", retryable=True)
        await runner._handle_adapter_fatal_error(adapter)
    # One that it gave up on, or means to try again in five minutes, is due now.
    runner._failed_platforms[platform] = {"config": runner.config.platforms[platform], "attempts": 0, "next_retry": 0}
    runner._update_platform_runtime_status(key, platform_state="retrying")


def _heed(heeded: str, current: str) -> None:
    deadline = time.monotonic() + 60
    while not (runner := _runner()):
        if time.monotonic() > deadline:
            raise TimeoutError("the gateway is not running")
        time.sleep(0.2)
    for key, edition in json.loads(current).items():
        if edition != json.loads(heeded)[key]:
            asyncio.run_coroutine_threadsafe(_reconnect(runner, key), runner._gateway_loop).result(60)


def watch() -> None:
    heeded = EDITIONS.read_text()
    try:
        HEEDED.write_text(heeded)
        while True:
            time.sleep(0.2)
            if (current := EDITIONS.read_text()) != heeded:
                _heed(heeded, current)
                HEEDED.write_text(heeded := current)
    except Exception:
        # Another version may be built otherwise. The supervisor starts it again, which wakes every platform.
        traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)
