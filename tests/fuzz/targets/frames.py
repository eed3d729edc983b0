"""What comes back through a sandbox's door, where the agent may be the one who answers."""

import math
import os
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

from portside.engines import guest_client
from portside.engines.base import ExecStreams
from portside.engines.guest.frames import FramedSocket
from portside.engines.guest_connection import GuestConnection, StreamClosed


def frame(kind, payload):
    return kind + len(payload).to_bytes(4) + payload


GREETING = frame(b"g", b'{"time": 1700000000.5}')
SEEDS = [
    frame(b"o", b"out") + frame(b"p", b"") + frame(b"e", b"\xff\n") + frame(b"x", b"7"),
    GREETING + frame(b"o", b"out") + frame(b"x", b"0"),
    GREETING + frame(b"b", b""),
    frame(b"d", b""),
    b"o\xff\xff\xff\xff",
    frame(b"g", b'{"time": NaN}'),
    frame(b"g", b'{"time": 1' + b"0" * 400 + b"}"),
    frame(b"g", b"[" * 2000),
    frame(b"x", b"256"),
    GREETING + frame(b"e", b"\x1b[2J") + frame(b"x", b"1"),
    frame(b"x", b"9" * 30),
]


@contextmanager
def answering(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data[: 1 << 16])
        theirs.shutdown(socket.SHUT_WR)
        yield ours


def feed(data):
    with answering(data) as door:
        assert 0 <= guest_client.capture(FramedSocket(door), ["true"], 10).exit_code < 256
    with answering(data) as door, Path(os.devnull).open("r+b") as nowhere:
        assert 0 <= guest_client.attach(FramedSocket(door), ["true"], ExecStreams(*[nowhere.fileno()] * 3)) < 256
    with answering(data) as door:
        guest_client.connect(door, 80)
    with answering(data) as stream, GuestConnection(stream) as session, suppress(StreamClosed):
        if session.read_handshake(10):
            assert math.isfinite(session.clock_skew)
            run = session.run(["true"], (), 10)
            run.read()
            assert run.error_message.isprintable()
