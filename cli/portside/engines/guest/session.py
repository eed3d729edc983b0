"""The way into a container: it sends a handshake on stdout, then serves one request from stdin.

Besides its command, a request has `order`, the file that holds the agent's environment, or else `environment`.
"""

import contextlib
import json
import os
import socket
import time
from pathlib import Path

from .exec_server import run_request
from .frames import CONNECT, EXIT, HANDSHAKE, IDLE_TIMEOUT, STAGE, STDERR, FramedSocket, tunnel
from .furnish import write_atomic


class StdioSocket:
    def fileno(self) -> int:
        return 0

    def recv(self, size: int, /) -> bytes:
        return os.read(0, size)

    def sendall(self, data: bytes, /) -> None:
        while data:
            data = data[os.write(1, data) :]


def connect(wire: FramedSocket, address: int | str) -> None:
    """Tunnel to a port of the loopback, or to a socket's path."""
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as server:
        try:
            server.connect(address if isinstance(address, str) else ("127.0.0.1", address))
        except OSError:
            wire.send_goodbye()
            return
        wire.send(CONNECT, b"")
        tunnel(wire, server)


def stage_file(path: str, text: str) -> str:
    """Write a file, and return the error text, which is empty on success."""
    try:
        write_atomic(Path(path), text)
    except OSError as error:
        return f"cannot write {path}: {error.strerror}\n"
    return ""


def run_command(wire: FramedSocket, payload: bytes) -> None:
    request = json.loads(payload)
    try:
        config = json.loads(Path(request["order"]).read_bytes()) if "order" in request else request
    except FileNotFoundError:
        # The agent's container is up, and still waits for its guest config.
        wire.send_goodbye()
        return
    with contextlib.suppress(OSError):
        os.chdir(config["environment"]["HOME"])
    run_request(wire, payload, config["environment"])


def main() -> None:
    wire = FramedSocket(StdioSocket(), IDLE_TIMEOUT)
    with contextlib.suppress(EOFError, OSError):
        wire.send(HANDSHAKE, json.dumps({"time": time.time()}).encode())
        wire.keep_alive()
        kind, payload = wire.receive()
        problem = ""
        while kind == STAGE:
            problem = problem or stage_file(*json.loads(payload))
            kind, payload = wire.receive()
        if problem:
            wire.send(STDERR, problem.encode())
            wire.send(EXIT, b"126")
        elif kind == CONNECT:
            connect(wire, json.loads(payload))
        else:
            run_command(wire, payload)
        # An engine may drop what is still unsent when the program ends.
        while True:
            wire.receive()
    os._exit(0)


if __name__ == "__main__":
    main()
