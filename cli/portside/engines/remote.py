"""The outer end of the door. The user's terminal itself is never handed to the sandbox."""

import contextlib
import json
import os
import signal
import socket
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence

from portside.engines.base import Streams
from portside.engines.guest.frames import CHUNK, DIAL, ERRORS, EXIT, INPUT, OUTPUT, REQUEST, RESIZE, Wire
from portside.spec import Outcome

# The sandbox stopped under the command.
_CUT_OFF = 137
_LARGEST_OUTPUT = 4 << 20


def attach(connection: socket.socket, command: Sequence[str], streams: Streams) -> int:
    wire = Wire(connection)
    terminal = None
    if streams.terminal:
        terminal = {"type": os.environ.get("TERM", "xterm"), "size": os.get_terminal_size(streams.stdout)}
    with _raw(wire, streams) if terminal else contextlib.nullcontext():
        try:
            wire.send(REQUEST, json.dumps({"command": command, "terminal": terminal}).encode())
            threading.Thread(target=_forward_input, args=[wire, streams.stdin], daemon=True).start()
            while True:
                kind, payload = wire.receive()
                if kind == EXIT:
                    return int(payload)
                if not _write(streams.stderr if kind == ERRORS else streams.stdout, payload):
                    return 128 + signal.SIGPIPE
        except (EOFError, ConnectionError, ValueError):
            return _CUT_OFF


def capture(connection: socket.socket, command: Sequence[str], timeout: float) -> Outcome:
    wire = Wire(connection)
    printed = {OUTPUT: b"", ERRORS: b""}
    code = _CUT_OFF
    deadline = time.monotonic() + timeout
    with contextlib.suppress(EOFError, OSError, ValueError, KeyError):
        wire.send(REQUEST, json.dumps({"command": command, "terminal": None}).encode())
        wire.send(INPUT, b"")
        while sum(map(len, printed.values())) < _LARGEST_OUTPUT:
            connection.settimeout(deadline - time.monotonic())
            kind, payload = wire.receive()
            if kind == EXIT:
                code = int(payload)
                break
            printed[kind] += payload
    return Outcome(code, printed[OUTPUT].decode(errors="replace"), printed[ERRORS].decode(errors="replace"))


def dial(connection: socket.socket, port: int) -> socket.socket | None:
    wire = Wire(connection)
    with contextlib.suppress(EOFError, OSError):
        wire.send(DIAL, str(port).encode())
        if wire.receive()[0] == DIAL:
            return connection
    connection.close()
    return None


def _write(descriptor: int, data: bytes) -> bool:
    """False when the reader has gone."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return False
    return True


def _forward_input(wire: Wire, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(descriptor, CHUNK):
            wire.send(INPUT, data)
    with contextlib.suppress(OSError):
        wire.send(INPUT, b"")


@contextlib.contextmanager
def _raw(wire: Wire, streams: Streams) -> Iterator[None]:
    def resized(*_: object) -> None:
        size = json.dumps(os.get_terminal_size(streams.stdout)).encode()
        threading.Thread(target=wire.send, args=[RESIZE, size], daemon=True).start()

    modes = termios.tcgetattr(streams.stdin)
    handler = signal.signal(signal.SIGWINCH, resized)
    tty.setraw(streams.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(streams.stdin, termios.TCSADRAIN, modes)
        signal.signal(signal.SIGWINCH, handler)
