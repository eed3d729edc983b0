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

TOKEN_VERSIONS = Path(__file__).parent.with_name("editions.json")
# The token versions that the gateway has connected with. health.py reports nothing until they are current.
APPLIED_VERSIONS = Path("/tmp/.gateway-editions")


def _find_runner() -> Any:
    gateway = sys.modules.get("gateway.run")
    runner = gateway and getattr(gateway, "_gateway_runner_ref", lambda: None)()
    return runner if runner and runner._running else None


async def _reconnect(runner: Any, key: str) -> None:
    platform = next(known for known in runner.config.platforms if known.value == key)
    if adapter := runner.adapters.get(platform):
        adapter._set_fatal_error("token_reissued", "reconnecting with a new token", retryable=True)
        await runner._handle_adapter_fatal_error(adapter)
    # Retry now, even if Hermes gave up on the platform or planned to wait five minutes.
    runner._failed_platforms[platform] = {"config": runner.config.platforms[platform], "attempts": 0, "next_retry": 0}
    runner._update_platform_runtime_status(key, platform_state="retrying")


def _reconnect_changed(applied: str, current: str) -> None:
    deadline = time.monotonic() + 60
    while not (runner := _find_runner()):
        if time.monotonic() > deadline:
            raise TimeoutError("the gateway is not running")
        time.sleep(0.2)
    for key, version in json.loads(current).items():
        if version != json.loads(applied)[key]:
            asyncio.run_coroutine_threadsafe(_reconnect(runner, key), runner._gateway_loop).result(60)


def watch() -> None:
    applied = TOKEN_VERSIONS.read_text()
    try:
        APPLIED_VERSIONS.write_text(applied)
        while True:
            time.sleep(0.2)
            if (current := TOKEN_VERSIONS.read_text()) != applied:
                _reconnect_changed(applied, current)
                APPLIED_VERSIONS.write_text(applied := current)
    except Exception:
        # Another version may lack these internals. The supervisor then restarts Hermes, which reconnects everything.
        traceback.print_exc()
        os.kill(os.getpid(), signal.SIGTERM)
