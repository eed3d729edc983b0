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
from portside.engines.guest.parcel import printable
from portside.errors import Failure
from portside.spec import Outcome

# The sandbox stopped under the command.
CUT_OFF = 137
_LARGEST_OUTPUT = 4 << 20
_STATE_REMEDIES = {
    "Permission denied": "Open it with `portside exec NAME -- chmod -R u+rX PATH`",
    "nested over the limit": "Delete it with `portside exec NAME -- rm -r PATH`",
    "a program keeps": "Let that program end, or stop the sandbox",
}


def request(command: Sequence[str], terminal: object = None, **more: object) -> bytes:
    return json.dumps({"command": command, "terminal": terminal, **more}).encode()


def exit_code(payload: bytes) -> int:
    """A shell would take 256 for success."""
    if not 0 <= (code := int(payload)) < 256:
        raise ValueError
    return code


def attach(wire: Wire, command: Sequence[str], streams: Streams, **more: object) -> int:
    terminal = None
    if streams.terminal:
        terminal = {"type": os.environ.get("TERM", "xterm"), "size": os.get_terminal_size(streams.stdout)}
    with _raw(wire, streams) if terminal else contextlib.nullcontext():
        try:
            wire.send(REQUEST, request(command, terminal, **more))
            threading.Thread(target=_forward_input, args=[wire, streams.stdin], daemon=True).start()
            while True:
                kind, payload = wire.receive()
                if kind == EXIT:
                    return exit_code(payload)
                if not _write(streams.stderr if kind == ERRORS else streams.stdout, payload):
                    return 128 + signal.SIGPIPE
        except (EOFError, ConnectionError, ValueError):
            return CUT_OFF


def capture(wire: Wire, command: Sequence[str], timeout: float, **more: object) -> Outcome:
    printed = {OUTPUT: b"", ERRORS: b""}
    code = CUT_OFF
    deadline = time.monotonic() + timeout
    with contextlib.suppress(EOFError, OSError, ValueError, KeyError):
        wire.send(REQUEST, request(command, **more))
        # A quick command may have answered and gone already.
        with contextlib.suppress(ConnectionError):
            wire.send(INPUT, b"")
        while sum(map(len, printed.values())) < _LARGEST_OUTPUT:
            kind, payload = wire.receive(deadline)
            if kind == EXIT:
                code = exit_code(payload)
                break
            printed[kind] += payload
    return Outcome(code, printed[OUTPUT].decode(errors="replace"), printed[ERRORS].decode(errors="replace"))


def unanswered(timeout: float) -> Outcome:
    return Outcome(124, "", f"it gave no answer in {timeout:.0f} seconds")


def state_failure(words: str) -> Failure:
    check = next((remedy for sign, remedy in _STATE_REMEDIES.items() if sign in words), "Check that the disk has room")
    return Failure(f"Could not copy the agent's files: {words.rstrip('.')}.", f"{check}, then try again.")


def last_line(errors: bytes) -> str:
    return printable("".join(errors.decode(errors="replace").strip().splitlines()[-1:]))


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
