"""An agent that fills every connection, against the proxy in a process of its own, whose memory is then read."""

import asyncio
import contextlib
import gzip
import subprocess
import sys
from functools import partial

import pytest
from aiohttp import web

from portside.egress import policy_codec
from portside.egress.limits import ProxyLimits
from tests.support.egress import wire
from tests.support.egress.rig import PLACEHOLDER, Rig, eventually
from tests.support.harness.footprint import forget_peak, megabytes, open_files

LIMITS = ProxyLimits()
# Several times the allowance, since the allocator keeps some of what is freed.
MOST_GROWTH_MB = 90
# The buffers of a body that nobody reads.
STREAM_MB = 1
ALMOST_A_FRAME = bytes(LIMITS.frame_bytes - 100)
BOMB = gzip.compress(bytes(16 << 20)) * 16
BIG_HEADERS = {f"X-{number}": "a" * (LIMITS.line_bytes - 100) for number in range(LIMITS.headers - 10)}


async def provide(rig, request):
    if request.path.endswith("/bomb"):
        return web.Response(body=BOMB, headers={"Content-Encoding": "gzip"})
    if request.headers.get("Upgrade"):
        rig.sending = request.transport
        await web.WebSocketResponse().prepare(request)
        if request.path.endswith("/flood"):
            request.transport.write(wire.frame(wire.BINARY, ALMOST_A_FRAME, last=False, masked=False))
    if not request.path.endswith("/ok"):
        await asyncio.Event().wait()
    return web.Response()


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.handler = partial(provide, rig)
    place = {"host": "127.0.0.1", "port": rig.plain_port, "tls": False}
    credential = rig.credential(rig.slot("path", "/bot", **place), rig.slot("form", "token", **place))
    policy = rig.policy(rules=(rig.rule(host="127.0.0.1"),), credentials=(credential,))
    (tmp_path / "policy.json").write_bytes(policy_codec.dump(policy, 1))
    arguments = ["--folder", tmp_path, "--control", tmp_path / "control", "--socket", rig.path]
    command = [sys.executable, "-m", "portside.egress.daemon", *arguments]
    with contextlib.closing(rig), subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually((tmp_path / "control").exists)
            rig.pid = process.pid
            yield rig
        finally:
            process.kill()


def head(rig, path, method="GET", headers=None):
    target = f"http://127.0.0.1:{rig.plain_port}/bot{PLACEHOLDER}/{path}"
    return wire.head(f"{method} {target} HTTP/1.1", {"Host": "x"} | (headers or {}))


def unfinished_heads(rig, connection):
    connection.sendall(head(rig, "ok", headers=BIG_HEADERS).encode())


def finished_heads(rig, connection):
    rig.ask(head(rig, "ok", headers=BIG_HEADERS), connection)


def requests_ahead_of_their_turn(rig, connection):
    for text in [head(rig, "wait"), *[head(rig, "ok", headers=BIG_HEADERS)] * 5]:
        connection.sendall(f"{text}\r\n\r\n".encode())


def unfinished_forms(rig, connection):
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Content-Length": LIMITS.form_bytes}
    connection.sendall(f"{head(rig, 'ok', 'POST', headers)}\r\n\r\n".encode() + bytes(LIMITS.form_bytes - 1))


def unfinished_messages(rig, connection):
    assert rig.ask(head(rig, "socket", headers=wire.HANDSHAKE), connection).status == 101
    connection.sendall(wire.frame(wire.BINARY, ALMOST_A_FRAME, last=False))


def unfinished_messages_of_the_provider(rig, connection):
    assert rig.ask(head(rig, "flood", headers=wire.HANDSHAKE), connection).status == 101
    eventually(lambda: not rig.sending.get_write_buffer_size())


def unread_bombs(rig, connection):
    assert rig.ask(head(rig, "bomb"), connection).status == 200


FLOODS = [
    unfinished_heads,
    finished_heads,
    requests_ahead_of_their_turn,
    unfinished_forms,
    unfinished_messages,
    unfinished_messages_of_the_provider,
    unread_bombs,
]


@pytest.mark.long
def test_a_flood_takes_little_memory_and_the_next_request_is_served(rig, long):
    count = LIMITS.connections - 2 if long else 16
    assert rig.ask(head(rig, "ok")).status == 200
    before, files = megabytes(rig.pid), open_files(rig.pid)
    for flood in FLOODS:
        forget_peak(rig.pid)
        for _ in range(count):
            with contextlib.suppress(ConnectionError):
                flood(rig, rig.dial())
        assert rig.ask(head(rig, "ok")).status == 200
        growth = megabytes(rig.pid, "VmHWM") - before
        print(f"{flood.__name__}: {growth:.0f} MB more at the peak")
        assert growth < MOST_GROWTH_MB + count * STREAM_MB, flood.__name__
        while rig.clients:
            rig.clients.pop().close()
        eventually(lambda: open_files(rig.pid) <= files + 2)
