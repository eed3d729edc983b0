"""The host's end of the guest's exec server. The user's terminal itself is never handed to the sandbox."""

import contextlib
import io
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

# The exit code when the sandbox stops while a command runs.
EXIT_KILLED = 137
_MAX_OUTPUT_BYTES = 4 << 20
# By a part of the guest's error text, which an image of an earlier release prints too.
_STATE_REMEDIES = {
    "Permission denied": "Open it with `portside exec NAME -- chmod -R u+rX PATH`",
    "nested over the limit": "Delete it with `portside exec NAME -- rm -r PATH`",
    "a program keeps": "Let that program end, or stop the sandbox",
}


class ProgramOutput(io.RawIOBase):
    """The stdout of a guest program. `exit_code` and `stderr` are complete once it has been read to its end."""

    exit_code: int | None = None
    stderr = b""

    @property
    def error_message(self) -> str:
        last_line = "".join(self.stderr.decode(errors="replace").strip().splitlines()[-1:])
        return make_printable(last_line) or f"The program ended with code {self.exit_code}"

    def readable(self) -> bool:
        return True


def encode_request(command: Sequence[str], terminal: object = None, **extra: object) -> bytes:
    return json.dumps({"command": command, "terminal": terminal, **extra}).encode()


def parse_exit_code(payload: bytes) -> int:
    """Parse an exit code. One above 255 is refused, since a shell would read 256 as success."""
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
                try:
                    while payload:
                        payload = payload[os.write(streams.stderr if kind == STDERR else streams.stdout, payload) :]
                except BrokenPipeError:
                    return 128 + signal.SIGPIPE
        except (EOFError, ConnectionError, ValueError):
            return EXIT_KILLED


def capture(wire: FramedSocket, command: Sequence[str], timeout: float, **extra: object) -> CommandResult:
    output = {STDOUT: b"", STDERR: b""}
    code = EXIT_KILLED
    deadline = time.monotonic() + timeout
    with contextlib.suppress(EOFError, OSError, ValueError, KeyError):
        wire.send(REQUEST, encode_request(command, **extra))
        # A quick command may have answered and gone already.
        with contextlib.suppress(ConnectionError):
            wire.send(STDIN, b"")
        while sum(map(len, output.values())) < _MAX_OUTPUT_BYTES:
            kind, payload = wire.receive(deadline)
            if kind == EXIT:
                code = parse_exit_code(payload)
                break
            output[kind] += payload
    return CommandResult(code, output[STDOUT].decode(errors="replace"), output[STDERR].decode(errors="replace"))


def timeout_result(timeout: float) -> CommandResult:
    return CommandResult(124, "", f"it gave no answer in {timeout:.0f} seconds")


def explain_state_error(message: str) -> Failure:
    remedy = next((text for sign, text in _STATE_REMEDIES.items() if sign in message), "Check the free disk space")
    return Failure("Could not copy the agent's files.", f"{remedy}, then try again.", detail=f"{message.rstrip('.')}.")


def connect(connection: socket.socket, port: int) -> socket.socket | None:
    wire = FramedSocket(connection)
    with contextlib.suppress(EOFError, OSError):
        wire.send(CONNECT, str(port).encode())
        if wire.receive()[0] == CONNECT:
            return connection
    connection.close()
    return None


def _forward_input(wire: FramedSocket, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(descriptor, CHUNK):
            wire.send(STDIN, data)
    with contextlib.suppress(OSError):
        wire.send(STDIN, b"")


@contextlib.contextmanager
def _raw_terminal(wire: FramedSocket, streams: ExecStreams) -> Iterator[None]:
    def on_resize(*_: object) -> None:
        size = json.dumps(os.get_terminal_size(streams.stdout)).encode()
        threading.Thread(target=wire.send, args=[RESIZE, size], daemon=True).start()

    modes = termios.tcgetattr(streams.stdin)
    handler = signal.signal(signal.SIGWINCH, on_resize)
    tty.setraw(streams.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(streams.stdin, termios.TCSADRAIN, modes)
        signal.signal(signal.SIGWINCH, handler)
