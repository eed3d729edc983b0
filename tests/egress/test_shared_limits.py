"""What the connections share. tests/stress/test_connection_flood.py reads the memory that this saves."""

import gzip
import time

import pytest
from aiohttp import web

from portside.egress.limits import ProxyLimits
from portside.egress.policy import HostRule
from tests.support.egress import wire
from tests.support.egress.rig import (
    HOST,
    OTHER,
    PLACEHOLDER,
    PROVIDER_PEM,
    SECRET,
    eventually,
    fetch,
    is_closed,
    provider_tls,
)

HELD = 1 << 20


async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    return socket


def open_socket(rig):
    connection = rig.https().sock
    assert rig.ask(wire.head("GET / HTTP/1.1", {"Host": HOST} | wire.HANDSHAKE), connection).status == 101
    return connection


def test_headers_are_bounded_together(rig):
    rig.start()
    client = rig.https()
    assert fetch(client, "/", headers={f"X-{number}": "a" * 8000 for number in range(9)}).status == 431
    assert client.sock is None
    assert fetch(rig.https(), "/", headers={f"X-{number}": "a" * 8000 for number in range(7)}).status == 200


def test_the_connection_that_holds_most_is_cut_and_the_others_go_on(rig):
    rig.handler = echo
    rig.start(limits=ProxyLimits(buffer_bytes=HELD))
    greedy, modest = open_socket(rig), open_socket(rig)
    greedy.sendall(wire.frame(wire.TEXT, b"x" * 800_000, last=False))
    modest.sendall(wire.frame(wire.TEXT, b"x" * 300_000))
    assert is_closed(greedy)
    with modest.makefile("rb") as frames:
        assert wire.read_frame(frames) == (wire.TEXT, b"x" * 300_000)
    assert "over 1 MiB of unfinished requests" in rig.log[0]


def test_forwarded_bytes_do_not_count_against_the_memory_budget(rig):
    rig.start(credentials=(rig.credential(rig.slot("form", "token")),), limits=ProxyLimits(buffer_bytes=HELD))
    client = rig.https()
    for _ in range(4):
        assert fetch(client, "/", "POST", bytes(HELD // 2), {"Content-Type": "application/x-www-form-urlencoded"}).body
    assert fetch(client, "/", "POST", iter([bytes(HELD)] * 3)).body == b"ok"
    rig.handler, text = echo, ("語" * 100_000).encode()
    connection = open_socket(rig)
    with connection.makefile("rb") as frames:
        for _ in range(8):
            connection.sendall(b"".join(wire.fragments(wire.TEXT, wire.pieces(text, range(0, len(text), 4000)))))
            assert wire.read_frame(frames) == (wire.TEXT, text)
    assert rig.log == []


@pytest.mark.parametrize("limit", ["connections", "decrypted"])
def test_the_longest_idle_call_is_evicted_at_the_connection_limit(rig, limit):
    rig.handler = echo
    rig.start(limits=ProxyLimits(**{limit: 2}, idle_timeout=0.3))
    busy = open_socket(rig)
    leaked = rig.https(OTHER, ca=PROVIDER_PEM).sock if limit == "connections" else open_socket(rig)
    time.sleep(0.35)
    with busy.makefile("rb") as frames:
        busy.sendall(wire.frame(wire.TEXT, b"before"))
        assert wire.read_frame(frames) == (wire.TEXT, b"before")
        open_socket(rig)
        assert is_closed(leaked)
        busy.sendall(wire.frame(wire.TEXT, b"after"))
        assert wire.read_frame(frames) == (wire.TEXT, b"after")


def test_idle_connections_to_providers_are_limited(rig):
    transports = []

    async def handler(request):
        transports.append(request.transport)
        return web.Response()

    rig.handler = handler
    rig.names |= {f"{number}.chat.test": ["127.0.0.1"] for number in range(6)}
    rig.start(
        rules=(HostRule("user", "*.chat.test", (rig.plain_port,), private=True),), limits=ProxyLimits(pool_size=2)
    )
    for number in range(6):
        assert rig.ask(f"GET http://{number}.chat.test:{rig.plain_port}/ HTTP/1.1\r\nHost: x").status == 200
    eventually(lambda: sum(not transport.is_closing() for transport in transports) == 2)


def test_a_reply_with_a_compressed_transfer_encoding_is_refused(rig):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n")
        writer.writelines(wire.chunked([gzip.compress(SECRET.encode())]))
        writer.close()

    rig.port = rig.listen_raw(answer, ssl=provider_tls())
    rig.start()
    assert fetch(rig.https(), f"/bot{PLACEHOLDER}/x").status == 502
