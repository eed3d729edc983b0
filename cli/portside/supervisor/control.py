"""The control socket: one line of JSON each way. It lies where the agent cannot see it.

Portside gets upgraded while a supervisor runs, so `status` and `exit` keep their form in every version.
"""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from portside import __version__, sockets
from portside.errors import Failure

PROTOCOL = 1
_SOCKET = "control.sock"
_SIGHTINGS = "sightings.json"


@dataclass(frozen=True)
class Report:
    # The last revision that is in force.
    revision: int = 0
    agent: Literal["starting", "running", "held", "restarting", "failed", "unknown"] = "starting"
    # In a row, since the agent was last started on purpose.
    crashes: int = 0
    reason: str = ""
    sightings: list[dict[str, Any]] = field(default_factory=list)
    protocol: int = PROTOCOL
    release: str = __version__
    cache: str = ""


def ask(folder: Path, request: dict[str, Any], patience: float) -> Report | None:
    """None when no supervisor is there, or it has ended meanwhile."""
    try:
        connection = sockets.connect(folder / _SOCKET, patience)
        if connection is None:
            return None
        with connection, connection.makefile("rb") as replies:
            connection.sendall(json.dumps({"protocol": PROTOCOL, **request}).encode() + b"\n")
            line = replies.readline()
    except ConnectionError:
        return None
    except (TimeoutError, BlockingIOError):
        raise Failure("The sandbox's supervisor does not answer.", "See `portside logs`, then try again.") from None
    if not line.endswith(b"\n"):
        return None
    known = {each.name for each in fields(Report)}
    return Report(**{key: value for key, value in json.loads(line).items() if key in known})


def status(folder: Path) -> Report | None:
    return ask(folder, {"op": "status"}, 5)


def answer(folder: Path, handle: Callable[[dict[str, Any]], dict[str, Any]]) -> socket.socket:
    def attend(connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as requests, contextlib.suppress(OSError, ValueError):
            connection.sendall(json.dumps(handle(json.loads(requests.readline(4096)))).encode() + b"\n")

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()

    listener = sockets.listen(folder / _SOCKET)
    threading.Thread(target=accept, daemon=True).start()
    return listener


def resident_mark(folder: Path) -> Path:
    """It exists from before an engine is given a sandbox to keep running, until that is known to be shut down."""
    return folder / "resident"


def sightings_file(folder: Path) -> Path:
    return folder / _SIGHTINGS


def sightings(folder: Path, report: Report | None) -> list[dict[str, Any]]:
    """What the proxy has seen, oldest first: from the live one, or else as it last left them."""
    found = report.sightings if report else []
    if report is None:
        with contextlib.suppress(OSError, ValueError):
            found = json.loads(sightings_file(folder).read_bytes())
    return sorted(found, key=lambda sighting: sighting["last_seen"])
