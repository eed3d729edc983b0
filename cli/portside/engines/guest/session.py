"""The door of a container: it greets on stdout, then serves one request from stdin.

Besides its command, a request has `order`, the file that holds the agent's environment, or else `environment`.
"""

import contextlib
import json
import os
import socket
import time
from pathlib import Path

from .commands import run_requested
from .frames import DIAL, ERRORS, EXIT, GREETING, SILENCE_SECONDS, STAGE, Wire, carry
from .furnish import put


class Stdio:
    def fileno(self) -> int:
        return 0

    def recv(self, most: int, /) -> bytes:
        return os.read(0, most)

    def sendall(self, data: bytes, /) -> None:
        while data:
            data = data[os.write(1, data) :]


def dial(wire: Wire, address: int | str) -> None:
    """A port of the loopback, or a socket's path."""
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as server:
        try:
            server.connect(address if isinstance(address, str) else ("127.0.0.1", address))
        except OSError:
            wire.part()
            return
        wire.send(DIAL, b"")
        carry(wire, server)


def stage(path: str, text: str) -> str:
    """What went wrong, if anything."""
    try:
        put(Path(path), text)
    except OSError as error:
        return f"cannot write {path}: {error.strerror}\n"
    return ""


def run(wire: Wire, payload: bytes) -> None:
    request = json.loads(payload)
    try:
        environment = (json.loads(Path(request["order"]).read_bytes()) if "order" in request else request)[
            "environment"
        ]
    except FileNotFoundError:
        # The agent's container is up, and still waits for its order.
        wire.part()
        return
    with contextlib.suppress(OSError):
        os.chdir(environment["HOME"])
    run_requested(wire, payload, environment)


def main() -> None:
    wire = Wire(Stdio(), SILENCE_SECONDS)
    with contextlib.suppress(EOFError, OSError):
        wire.send(GREETING, json.dumps({"time": time.time()}).encode())
        wire.keep_alive()
        kind, payload = wire.receive()
        problem = ""
        while kind == STAGE:
            problem = problem or stage(*json.loads(payload))
            kind, payload = wire.receive()
        if problem:
            wire.send(ERRORS, problem.encode())
            wire.send(EXIT, b"126")
        elif kind == DIAL:
            dial(wire, json.loads(payload))
        else:
            run(wire, payload)
        # An engine may drop what is still on its way out when the program ends.
        while True:
            wire.receive()
    os._exit(0)


if __name__ == "__main__":
    main()
