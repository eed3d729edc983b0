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

from portside.engines.base import ExecStreams
from portside.engines.guest.copy_protocol import make_printable
from portside.engines.guest.frames import CHUNK, CONNECT, EXIT, REQUEST, RESIZE, STDERR, STDIN, STDOUT, FramedSocket
from portside.errors import Failure
from portside.spec import CommandResult

# The sandbox stopped under the command.
EXIT_KILLED = 137
_MAX_OUTPUT_BYTES = 4 << 20
_STATE_REMEDIES = {
    "Permission denied": "Open it with `portside exec NAME -- chmod -R u+rX PATH`",
    "nested over the limit": "Delete it with `portside exec NAME -- rm -r PATH`",
    "a program keeps": "Let that program end, or stop the sandbox",
}


def encode_request(command: Sequence[str], terminal: object = None, **extra: object) -> bytes:
    return json.dumps({"command": command, "terminal": terminal, **extra}).encode()


def parse_exit_code(payload: bytes) -> int:
    """A shell would take 256 for success."""
    if not 0 <= (code := int(payload)) < 256:
        raise ValueError
    return code


def attach(wire: FramedSocket, command: Sequence[str], streams: ExecStreams, **extra: object) -> int:
    terminal = None
    if streams.terminal:
        terminal = {"type": os.environ.get("TERM", "xterm"), "size": os.get_terminal_size(streams.stdout)}
    with _raw_terminal(wire, streams) if terminal else contextlib.nullcontext():
        try:
            wire.send(REQUEST, encode_request(command, terminal, **extra))
            threading.Thread(target=_forward_input, args=[wire, streams.stdin], daemon=True).start()
            while True:
                kind, payload = wire.receive()
                if kind == EXIT:
                    return parse_exit_code(payload)
                if not _write(streams.stderr if kind == STDERR else streams.stdout, payload):
                    return 128 + signal.SIGPIPE
        except (EOFError, ConnectionError, ValueError):
            return EXIT_KILLED


def capture(wire: FramedSocket, command: Sequence[str], timeout: float, **extra: object) -> CommandResult:
    printed = {STDOUT: b"", STDERR: b""}
    code = EXIT_KILLED
    deadline = time.monotonic() + timeout
    with contextlib.suppress(EOFError, OSError, ValueError, KeyError):
        wire.send(REQUEST, encode_request(command, **extra))
        # A quick command may have answered and gone already.
        with contextlib.suppress(ConnectionError):
            wire.send(STDIN, b"")
        while sum(map(len, printed.values())) < _MAX_OUTPUT_BYTES:
            kind, payload = wire.receive(deadline)
            if kind == EXIT:
                code = parse_exit_code(payload)
                break
            printed[kind] += payload
    return CommandResult(code, printed[STDOUT].decode(errors="replace"), printed[STDERR].decode(errors="replace"))


def timeout_result(timeout: float) -> CommandResult:
    return CommandResult(124, "", f"it gave no answer in {timeout:.0f} seconds")


def explain_state_error(message: str) -> Failure:
    check = next(
        (remedy for sign, remedy in _STATE_REMEDIES.items() if sign in message), "Check that the disk has room"
    )
    return Failure(f"Could not copy the agent's files: {message.rstrip('.')}.", f"{check}, then try again.")


def last_line(stderr: bytes) -> str:
    return make_printable("".join(stderr.decode(errors="replace").strip().splitlines()[-1:]))


def connect(connection: socket.socket, port: int) -> socket.socket | None:
    wire = FramedSocket(connection)
    with contextlib.suppress(EOFError, OSError):
        wire.send(CONNECT, str(port).encode())
        if wire.receive()[0] == CONNECT:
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


def _forward_input(wire: FramedSocket, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(descriptor, CHUNK):
            wire.send(STDIN, data)
    with contextlib.suppress(OSError):
        wire.send(STDIN, b"")


@contextlib.contextmanager
def _raw_terminal(wire: FramedSocket, streams: ExecStreams) -> Iterator[None]:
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
