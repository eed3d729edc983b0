"""Sends a request to a supervisor. It imports little, so that a command can ask before it loads the rest."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from portside import debug, paths, sockets
from portside.errors import Failure
from portside.store import find_folder

PROTOCOL = 2
SOCKET = "control.sock"
POLL_SECONDS = 0.25


def open_request(folder: Path, request: dict[str, Any]) -> socket.socket | None:
    """Return the connection on which the answer will come, or None if no supervisor is running."""
    connection = sockets.connect(folder / SOCKET, POLL_SECONDS)
    if connection is None:
        return None
    debug.log(f"Supervisor request: {request.get('op')}")
    try:
        connection.sendall(json.dumps({"protocol": PROTOCOL, **request}).encode() + b"\n")
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def request_health(name: str) -> Iterator[socket.socket | None]:
    """Have the sandbox's supervisor ask its agent now, for `observe.await_health`. Yield None if it cannot be told."""
    with ExitStack() as stack:
        connection = None
        # The command meets the same fault when it loads the sandbox or its status, and explains it then.
        with suppress(Failure, OSError):
            if folder := find_folder(paths.state_home(), name):
                connection = open_request(folder, {"op": "health"})
        yield connection and stack.enter_context(connection)
