"""Prints the gateway's report on its channels, once it is up. Its argument is the seconds to wait for that."""

import json
import os
import sys
import time
from pathlib import Path


def report() -> str | None:
    try:
        pid = int(Path("/tmp/.gateway-pid").read_text())
        os.kill(pid, 0)
        if Path("/tmp/.gateway-editions").read_text() != Path(__file__).parent.with_name("editions.json").read_text():
            return None
        text = Path(os.environ["HERMES_HOME"], "gateway_state.json").read_text()
        state = json.loads(text)
        return text if state["pid"] == pid and state["gateway_state"] in ("running", "degraded") else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


deadline = time.monotonic() + float(sys.argv[1])
while (found := report()) is None and time.monotonic() < deadline:
    time.sleep(0.1)
print(found or "")
