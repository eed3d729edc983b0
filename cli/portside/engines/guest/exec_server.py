"""The guest's end of `exec`: runs a command, and relays its input and output as frames."""

import contextlib
import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import termios
import threading

from .frames import CHUNK, EXIT, RESIZE, STDERR, STDIN, STDOUT, FramedSocket


def to_exit_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def run_request(wire: FramedSocket, payload: bytes, environment: dict[str, str]) -> None:
    request = json.loads(payload)
    terminal = request["terminal"]
    if terminal:
        master, slave = os.openpty()
        _resize(master, terminal["size"])
        inner, to_command, outputs = [slave] * 3, os.dup(master), {master: STDOUT}
        environment = environment | {"TERM": terminal["type"]}
    else:
        (stdin, to_command), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        inner, outputs = [stdin, stdout, stderr], {from_stdout: STDOUT, from_stderr: STDERR}
    try:
        process = _spawn(request["command"], environment, inner, controlling=bool(terminal))
    except OSError as error:
        os.close(to_command)
        wire.send(STDERR, f"{request['command'][0]}: {error.strerror}\n".encode(errors="replace"))
        wire.send(EXIT, b"127" if isinstance(error, FileNotFoundError) else b"126")
    else:
        threading.Thread(target=_forward_input, args=[wire, process, to_command], daemon=True).start()
        try:
            _forward_output(wire, process, outputs)
            wire.send(EXIT, str(to_exit_code(process.wait())).encode())
        except OSError:
            _terminate(process)
    finally:
        for descriptor in outputs:
            os.close(descriptor)


def _spawn(command: list[str], env: dict[str, str], stdio: list[int], controlling: bool) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            env=env,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
    finally:
        for descriptor in set(stdio):
            os.close(descriptor)


def _forward_input(wire: FramedSocket, process: subprocess.Popen[bytes], descriptor: int) -> None:
    with os.fdopen(descriptor, "wb", buffering=0) as stdin, contextlib.suppress(EOFError, OSError):
        while True:
            kind, payload = wire.receive()
            if kind == RESIZE:
                _resize(descriptor, json.loads(payload))
            elif kind == STDIN and not payload:
                stdin.close()
            elif kind == STDIN:
                # A command that has closed its input still runs.
                with contextlib.suppress(OSError, ValueError):
                    while payload:
                        payload = payload[stdin.write(payload) :]
    _terminate(process)


def _forward_output(wire: FramedSocket, process: subprocess.Popen[bytes], outputs: dict[int, bytes]) -> None:
    """Relay output until the command ends, even if something that it left in the background holds a pipe open."""
    waiting = list(outputs)
    while waiting:
        ended = process.poll() is not None
        ready = select.select(waiting, [], [], 0 if ended else 0.1)[0]
        if ended and not ready:
            return
        for descriptor in ready:
            try:
                data = os.read(descriptor, CHUNK)
            except OSError:
                data = b""
            if data:
                wire.send(outputs[descriptor], data)
            else:
                waiting.remove(descriptor)


def _terminate(process: subprocess.Popen[bytes]) -> None:
    for signal_number in (signal.SIGHUP, signal.SIGKILL):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(2)


def _resize(descriptor: int, size: list[int]) -> None:
    columns, lines = size
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
