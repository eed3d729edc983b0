"""Invite codes and the owner's answers in Feishu's protobuf frames, through the real proxy."""

import json
import time

import aiohttp
import pytest

from portside import channels
from portside.domain.approvals import format_reply, parse_answer
from portside.egress.authority import get_certificate
from portside.egress.policy import InviteWatch
from portside.parsing.protobuf import find_field
from portside.plan.types import hash_text
from tests.support.egress.guarded_proxy import Guarded
from tests.support.egress.rig import AUTHORITY, PATIENCE, eventually, trusting
from tests.support.standins.feishu import FRIEND, OWNER, SITES, Feishu, decode_frame

CODE, GROUP = "join-abcdefgh23456789", f"oc_{'a' * 32}"
ANSWER = format_reply("news.example", "2a3b4c")
CHANNEL, MANIFEST = channels.get_adapter("feishu"), channels.get_manifest("feishu")


@pytest.fixture(params=[("feishu", "strict"), ("lark", "open")], ids="-".join)
def app(request, rig, world):
    """An app whose socket is older than an invite and a question. `receive` returns the next text that it gets."""
    (domain, mode), agent = request.param, Guarded(rig, world)
    app = world.internet.mount(Feishu()).new_app(domain=domain)
    held = agent.channel("feishu", mode=mode, appId=app.id, appSecret=app.secret, domain=domain)["appSecret"]
    issued = agent.send(f"open.{SITES[domain]}", "/callback/ws/endpoint", {"AppID": app.id, "AppSecret": held})
    relay = rig.relay()

    async def connect():
        session = aiohttp.ClientSession(proxy=relay)
        return session, await session.ws_connect(issued.json["data"]["URL"], ssl=trusting(get_certificate(AUTHORITY)))

    def receive():
        event = json.loads(decode_frame(rig.run(socket.receive(PATIENCE)).data)[8])
        return json.loads(event["event"]["message"]["content"])["text"]

    session, socket = rig.run(connect())
    app.receive = receive
    app.say(OWNER, "hello")
    assert receive() == "hello"
    where = {"expires": time.time() + 600, "socket_hosts": MANIFEST.inbox_sockets}
    where["payload_field"] = MANIFEST.inbox_payload_field
    question = InviteWatch("feishu", hash_text("2a3b4c"), sender=OWNER, messages=MANIFEST.inbox_messages, **where)
    watches = (InviteWatch("feishu", hash_text(CODE), **where), question)
    rig.proxy.update(rig.policy(**agent.parts, watches=watches))
    yield app
    rig.run(session.close())


def assert_withheld(rig, app, send_answer):
    app.unacknowledged.clear()
    send_answer()
    eventually(lambda: not app.unacknowledged)
    app.say(OWNER, "next")
    assert app.receive() == "next"
    (match,) = rig.proxy.take_matches()
    (answer,) = CHANNEL.parse_answers(json.loads(match.text), app.id)
    assert (match.is_answer, answer.sender, answer.text) == (True, OWNER, ANSWER)


def test_a_code_is_masked_and_only_the_owners_answer_is_withheld(rig, app):
    app.say(FRIEND, CODE)
    app.say(OWNER, CODE, GROUP, mention=True)
    app.say(FRIEND, ANSWER)
    assert [app.receive() for _ in range(3)] == [f"join-{'x' * 16}", f"@_user_1 join-{'x' * 16}", ANSWER]
    direct, in_group = (json.loads(match.text) for match in rig.proxy.take_matches())
    dms = [dm for event in (direct, in_group) for dm in CHANNEL.parse_direct_messages(event, app.id)]
    posts = [post for event in (direct, in_group) for post in CHANNEL.parse_group_messages(event, app.id)]
    assert [(dm.sender, dm.text) for dm in dms] == [(FRIEND, CODE)]
    assert [(post.sender, post.group) for post in posts] == [(OWNER, GROUP)]

    assert_withheld(rig, app, lambda: app.say(OWNER, ANSWER))


def test_an_answer_that_is_pasted_as_rich_text_is_withheld(rig, app):
    before, host, after = ANSWER.partition("news.example")
    link = {"tag": "a", "text": host, "href": f"http://{host}"}
    parts = ({"tag": "text", "text": before}, link, {"tag": "text", "text": after, "style": ["bold"]})
    assert_withheld(rig, app, lambda: app.paste(OWNER, *parts))


def read_texts(content, kind="text", sender_type="user", app_id="cli_1", event_type="im.message.receive_v1"):
    sender = {"sender_id": {"open_id": OWNER}, "sender_type": sender_type}
    message = {"chat_type": "p2p", "message_type": kind, "content": json.dumps(content)}
    event = {"header": {"app_id": app_id, "event_type": event_type}, "event": {"sender": sender, "message": message}}
    return [dm.text for dm in CHANNEL.parse_answers(event, "cli_1")]


def test_only_a_persons_new_message_to_this_app_counts():
    post = {"content": [[{"tag": "text", "text": "a "}, {"tag": "a", "text": "b"}], [{"tag": "img"}]]}
    assert (read_texts({"text": CODE}), read_texts(post, "post")) == ([CODE], ["a b\n"])
    assert read_texts({"text": CODE}, "merge_forward") == [""]
    for change in ({"sender_type": "bot"}, {"app_id": "cli_2"}, {"event_type": "im.message.recalled_v1"}):
        assert read_texts({"text": CODE}, **change) == []


@pytest.mark.parametrize(("target", "host"), [("http://news.example/", "news.example"), ("http://other.example", "")])
def test_a_link_names_a_host_only_if_it_leads_there(target, host):
    (text,) = read_texts({"text": f"allow [news.example]({target}) 2a3b4c"})
    assert parse_answer(text, [hash_text("2a3b4c")]).host == host


def test_a_field_is_found_only_in_a_whole_message():
    message = b"\x08\xff\x01" + b"\x15abcd" + b"\x19abcdefgh" + b"\x42\x80\x01" + b"p" * 128
    assert message[find_field(message, 8)] == b"p" * 128 and find_field(message, 7) is None
    assert not any(find_field(message[:size], 8) for size in range(len(message)))
    assert find_field(b"\x43" + message, 8) is find_field(b"\xff" * 20, 8) is None
