"""WeCom's frame slot, its refusal, and notices over the agent's socket, from a client to the stand-in."""

import json
from contextlib import closing
from socket import socketpair
from types import SimpleNamespace

import pytest

from portside import codec
from portside.channels.base import Notice
from portside.channels.wecom import CHANNEL
from portside.channels.wecom.connection import Connection, call_through_agent, subscribe
from portside.domain.frames import FrameReply, FrameRequest
from portside.egress import daemon, shared_sockets
from portside.egress.control_client import ProxyControlClient
from portside.errors import CredentialRejected, Unreachable
from portside.supervisor.client import observe
from tests.egress.test_slack_discord_credentials import trouble, wire  # noqa: F401
from tests.support.standins.wecom import SOCKET_HOST, WeCom


def test_a_subscription_counts_as_the_channels_call_and_its_refusal_is_seen(rig, world, wire):  # noqa: F811
    bot = world.internet.mount(WeCom()).bot
    held, http = wire("wecom", secret=bot.secret)
    values = {"botId": bot.id, "secret": held["secret"]}
    with subscribe(http, values):
        assert observe.find_last_event(rig.proxy.list_events(), "wecom").status == 101
    bot.reissue()
    with pytest.raises(CredentialRejected), subscribe(http, values):
        pass
    assert isinstance(trouble(rig, "wecom"), CredentialRejected)


def test_a_notice_takes_only_the_socket_that_logged_in_as_its_channel(rig, world, wire, monkeypatch):  # noqa: F811
    monkeypatch.setattr(shared_sockets, "CONNECT_SECONDS", 0.05)
    bot = world.internet.mount(WeCom()).bot
    held, http = wire("wecom", secret=bot.secret)
    values = {"botId": bot.id, "secret": held["secret"]}

    def ping(owner="wecom"):
        return call_through_agent(lambda *frame: rig.proxy.send_frame(FrameRequest(owner, *frame)), "ping", {})

    with http.open_websocket(f"wss://{SOCKET_HOST}") as socket:
        assert ping() is None
        with pytest.raises(CredentialRejected):
            Connection(socket, 5).call("aibot_subscribe", {"bot_id": "aibAnother", "secret": held["secret"]})
        assert ping() is None
    with subscribe(http, values):
        assert (ping(), ping("wecom:work")) == (0, None)
    assert bot.calls == ["ping"]


def test_a_notice_that_got_no_answer_is_not_sent_again():
    notice = Notice("ZhangSan", "hello", "key", send_frame=lambda *_: FrameReply(sent=True))
    with pytest.raises(Unreachable) as raised:
        CHANNEL.send(None, {}, notice)
    assert not CHANNEL.may_retry(raised.value)


def test_a_proxy_in_a_container_takes_a_frame_and_an_older_one_sends_nothing():
    request, reply = FrameRequest("wecom", '{"id": "1a"}', "1a"), FrameReply(True, '{"errcode": 0}')
    loader = SimpleNamespace(proxy=SimpleNamespace(send_frame={request: reply}.get))
    ours, theirs = socketpair()
    with theirs, closing(ProxyControlClient(ours)) as client:
        theirs.sendall(b'{"problem": "its image is too old for the request"}\n')
        assert not client.send_frame(request).sent
        answer = daemon.handle_request(loader, json.loads(theirs.recv(4096)))
        theirs.sendall(json.dumps(answer, default=codec.encode).encode() + b"\n")
        assert client.send_frame(request) == reply
