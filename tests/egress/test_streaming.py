import asyncio
import http.client
import socket
import threading

import pytest
from aiohttp import web

from tests.support.egress.rig import HOST, OTHER, PLACEHOLDER, PROVIDER_PEM, SECRET, eventually, fetch

SWAPPED = f"/bot{PLACEHOLDER}/x"
BLOCK = b"x" * (1 << 20)
# More than every buffer between the two ends can hold.
BLOCKS = 64


def client_for(rig, way):
    return rig.https() if way == "decrypted" else rig.https(OTHER, ca=PROVIDER_PEM)


def dripping(rig, **headers):
    """Answer with a body that the test feeds, piece by piece. None breaks the connection, and b"" ends the body."""
    pieces = asyncio.Queue()

    async def handler(request):
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        while piece := await pieces.get():
            await response.write(piece)
        if piece is None:
            request.transport.abort()
        return response

    rig.handler = handler
    return lambda piece: rig.run(pieces.put(piece))


def settled(progress):
    """Wait until a transfer has started and stopped moving, and say how far it got."""
    eventually(lambda: progress)
    reached = 0
    while reached != len(progress):
        reached = len(progress)
        threading.Event().wait(0.1)
    return reached


def test_events_arrive_one_by_one_and_a_split_secret_is_caught(rig):
    rig.start()
    drip = dripping(rig, **{"Content-Type": "text/event-stream"})
    client = rig.https()
    client.request("GET", SWAPPED)
    response = client.getresponse()
    for sent, arrives in [("data: 1\n\n", "data: 1\n\n"), ("a " + SECRET[:9], "a "), (SECRET[9:], PLACEHOLDER)]:
        drip(sent.encode())
        assert response.read1() == arrives.encode()
    drip(SECRET[:5].encode())
    drip(b"")
    assert response.read() == SECRET[:5].encode()


def test_a_download_keeps_its_length_and_loses_the_secret(rig):
    rig.start()
    body = BLOCK * 2 + SECRET.encode()
    rig.reply_with(body)
    client = rig.https()
    response = fetch(client, SWAPPED)
    assert response.headers["Content-Length"] == str(len(body))
    assert response.body[2 << 20 :] == PLACEHOLDER.encode().ljust(len(SECRET), b"*")
    assert fetch(client, SWAPPED, "HEAD").headers["Content-Length"] == str(len(body))
    rig.reply_with(status=204)
    assert fetch(client, SWAPPED).status == 204


def test_a_reply_cut_short_is_not_passed_off_as_whole(rig):
    rig.start()
    drip = dripping(rig)
    client = rig.https()
    client.request("GET", SWAPPED)
    response = client.getresponse()
    drip(b"some")
    drip(None)
    with pytest.raises(http.client.IncompleteRead):
        response.read()


@pytest.mark.parametrize("way", ["decrypted", "tunnelled"])
def test_a_slow_reader_holds_the_provider_back(rig, way):
    rig.start()
    written = []

    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(BLOCKS):
            written.append(await response.write(BLOCK))
        return response

    rig.handler = handler
    client = client_for(rig, way)
    client.request("GET", SWAPPED)
    assert settled(written) < BLOCKS / 2
    assert len(client.getresponse().read()) == BLOCKS * len(BLOCK)


@pytest.mark.parametrize("way", ["decrypted", "tunnelled"])
def test_a_slow_provider_holds_an_upload_back(rig, way):
    rig.start()
    written, reading = [], asyncio.Event()

    async def handler(request):
        await reading.wait()
        received = sum([len(chunk) async for chunk in request.content.iter_any()])
        return web.Response(text=f"{received} of {request.content_length}")

    rig.handler = handler
    client, size = client_for(rig, way), BLOCKS * len(BLOCK)
    blocks = (written.append(1) or BLOCK for _ in range(BLOCKS))
    upload = threading.Thread(target=client.request, args=("PUT", SWAPPED, blocks, {"Content-Length": size}))
    upload.start()
    assert settled(written) < BLOCKS / 2
    rig.loop.call_soon_threadsafe(reading.set)
    upload.join()
    assert client.getresponse().read().decode() == f"{size} of {size}"


def test_a_client_that_expects_100_gets_it(rig):
    rig.start()
    connection = rig.https().sock
    connection.sendall(f"PUT / HTTP/1.1\r\nHost: {HOST}\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n".encode())
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    assert rig.ask("", connection).status == 200
    assert rig.requests[0]["body"] == b"\r\n\r\n"


def test_a_streamed_body_is_never_sent_twice(rig):
    rig.start()
    client = rig.https()
    fetch(client, "/warms-the-pool")

    async def handler(request):
        await rig.record(request)
        request.transport.abort()
        return web.Response()

    rig.handler = handler
    assert fetch(client, SWAPPED, "PUT", iter([b"body"])).status == 502
    assert [got["body"] for got in rig.requests] == [b"", b"body"]


def test_a_tunnel_still_delivers_after_the_client_has_finished_sending(rig):
    async def answer_at_the_end(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    rig.plain_port = rig.listen_raw(answer_at_the_end)
    rig.start()
    connection = rig.connect(OTHER, rig.plain_port)
    connection.sendall(b"not http")
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(100) == b"NOT HTTP"
