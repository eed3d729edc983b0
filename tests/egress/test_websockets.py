import asyncio
import json

import aiohttp
import pytest
from aiohttp import WSMsgType, web

from portside.egress.authority import get_certificate
from portside.egress.limits import ProxyLimits
from tests.support.egress.rig import AUTHORITY, HOST, PLACEHOLDER, SECRET, eventually, fetch, trusting
from tests.support.egress.wire import HANDSHAKE


def login(token, op=2):
    return {"op": op, "d": {"token": token, "text": PLACEHOLDER}}


@pytest.fixture
def link(rig):
    """Open a WebSocket through the proxy, and return its two ends: the agent's and the provider's."""
    accepted, sessions = asyncio.Queue(), []

    async def handler(request):
        provider = web.WebSocketResponse(protocols=["second"], autoping=False)
        await provider.prepare(request)
        rig.requests.append(request)
        await accepted.put(provider)
        await asyncio.Event().wait()

    async def connect(proxy, options):
        sessions.append(aiohttp.ClientSession(proxy=proxy))
        tls = trusting(get_certificate(AUTHORITY))
        agent = await sessions[-1].ws_connect(f"wss://{HOST}:{rig.port}/", ssl=tls, autoping=False, **options)
        return agent, await accepted.get()

    rig.handler = handler
    slots = rig.slot("frame", "d.token", when={"op": (2, 6)}), rig.slot("header", "Authorization")
    rig.start(credentials=(rig.credential(*slots),), limits=ProxyLimits(frame_bytes=10_000))
    yield lambda **options: rig.run(connect(rig.relay(), options))
    for session in sessions:
        rig.run(session.close())


def test_subprotocols_pings_and_binary_frames_cross(rig, link):
    agent, provider = link(protocols=["first", "second"], compress=15, headers={"Authorization": f"Bot {PLACEHOLDER}"})
    assert agent.protocol == "second"
    assert rig.requests[0].headers["Authorization"] == f"Bot {SECRET}"
    for source, sink in [(agent, provider), (provider, agent)]:
        for kind in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
            rig.run(source.send_frame(b"\xff\x00", kind))
            assert rig.run(sink.receive())[:2] == (kind, b"\xff\x00")
    assert rig.seen() == [("reply", HOST, "chat", 101, 1)]


def test_only_a_login_frame_gets_the_secret_and_its_echo_is_scrubbed(rig, link):
    agent, provider = link()
    for text in (json.dumps(login(PLACEHOLDER, op=3)), PLACEHOLDER, "[" * 5000, '{"op": 2, "d": null}'):
        rig.run(agent.send_str(text))
        assert rig.run(provider.receive_str()) == text
    rig.run(agent.send_json(login(PLACEHOLDER)))
    assert rig.run(provider.receive_json()) == login(SECRET)
    rig.run(provider.send_json(login(SECRET)))
    assert rig.run(agent.receive_json()) == login(PLACEHOLDER)
    rig.run(provider.close(code=4004, message=f"bad {SECRET}".encode()))
    assert tuple(rig.run(agent.receive())) == (WSMsgType.CLOSE, 4004, f"bad {PLACEHOLDER}")
    assert rig.seen() == [("reply", HOST, "chat", 4004, 1)]


def test_the_agents_close_code_reaches_the_provider(rig, link):
    agent, provider = link()
    rig.run(agent.close(code=4900, message=b"resuming"))
    assert tuple(rig.run(provider.receive())) == (WSMsgType.CLOSE, 4900, "resuming")


def test_a_broken_connection_is_not_passed_off_as_a_clean_close(rig, link):
    agent, provider = link()
    rig.run(provider.send_str("last words"))
    rig.loop.call_soon_threadsafe(rig.requests[0].transport.close)
    assert rig.run(agent.receive_str()) == "last words"
    assert rig.run(agent.receive()).type in (WSMsgType.CLOSED, WSMsgType.ERROR)


def test_an_agent_that_vanishes_is_dropped_upstream(rig, link):
    agent, _ = link()
    rig.loop.call_soon_threadsafe(agent.get_extra_info("socket").shutdown, 2)
    eventually(lambda: rig.requests[0].transport is None)


def test_an_oversized_frame_closes_the_socket(rig, link):
    agent, provider = link()
    rig.run(agent.send_str("x" * 10_001))
    assert rig.run(agent.receive())[:2] == (WSMsgType.CLOSE, 1009)
    assert rig.run(provider.receive()).type is not WSMsgType.TEXT


def test_rotation_closes_a_socket_that_logged_in_and_serves_one_that_has_not(rig, link):
    (early, early_provider), (late, late_provider) = link(), link()
    rig.run(early.send_json(login(PLACEHOLDER)))
    rig.run(early_provider.receive())
    rotated = rig.credential(rig.slot("frame", "d.token", when={"op": (2, 6)}), secret="a-new-real-secret")
    rig.proxy.update(rig.policy(credentials=(rotated,)))
    assert rig.run(early.receive()).type in (WSMsgType.CLOSED, WSMsgType.ERROR)
    eventually(lambda: rig.requests[0].transport is None)
    rig.run(late.send_json(login(PLACEHOLDER)))
    assert rig.run(late_provider.receive_json()) == login("a-new-real-secret")


@pytest.mark.parametrize("status", [401, 302])
def test_a_refused_handshake_is_passed_on_and_not_followed(rig, status):
    rig.start()
    rig.reply_with(f"not {SECRET}".encode(), status=status, headers={"Location": "/elsewhere"})
    response = fetch(rig.https(), f"/bot{PLACEHOLDER}", headers=HANDSHAKE)
    assert (response.status, response.body) == (status, f"not {PLACEHOLDER}".encode())
    assert len(rig.requests) == 1
    assert rig.seen() == [("reply", HOST, "chat", status, 1)]


@pytest.mark.parametrize("key", ["", "short", "\x9a" * 24], ids=["empty", "short", "not ASCII"])
def test_a_handshake_with_a_bad_key_is_refused(rig, key):
    rig.start()
    assert fetch(rig.https(), "/", headers=HANDSHAKE | {"Sec-WebSocket-Key": key}).status == 400
    assert rig.requests == []
