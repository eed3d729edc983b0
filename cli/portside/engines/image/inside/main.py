"""Runs the step that order.json names, and clears the bench."""

import json
import os
import shutil
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import BENCH, finish, note, run, system

_SYSTEM_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
_IN_VENV = f"import sys; sys.path.insert(0, '{BENCH}'); from inside import agent; agent.main()"


def _end_with_input() -> None:
    while os.read(0, 4096):
        pass
    os._exit(1)


def _surround(order: Mapping[str, Any]) -> None:
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    for name in ("HOME", "TMPDIR"):
        (BENCH / name).mkdir()
        os.environ[name] = str(BENCH / name)
    # apt fetches as a user of its own.
    (BENCH / "TMPDIR").chmod(0o1777)
    os.environ.update(order["variables"], LANG="C.UTF-8", PIP_DISABLE_PIP_VERSION_CHECK="1")
    if order["authorities"]:
        bundle = BENCH / "authorities.pem"
        own = _SYSTEM_BUNDLE.read_text(errors="replace") if _SYSTEM_BUNDLE.exists() else ""
        bundle.write_text(f"{own}\n{order['authorities']}\n", encoding="utf-8")
        os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"), str(bundle)))


def main() -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    order = json.loads((BENCH / "order.json").read_text())
    _surround(order)
    if order["kind"] == "system":
        system.prepare(order)
    elif order["kind"] == "portside":
        finish.finish(order)
    else:
        run(f"{order['venv']}/bin/python", "-IB", "-c", _IN_VENV)
    shutil.rmtree(BENCH)
    note("done")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
