"""A frame from a chat provider: the owner's answer is withheld however it is packed, and nobody else's words are."""

import json
import zlib
from dataclasses import replace

import zstandard

from portside import channels
from portside.channels.dingtalk import stream as dingtalk
from portside.channels.feishu import events as feishu
from portside.egress.invite_scan import InviteSocketTap
from portside.egress.policy import InviteWatch
from portside.net.relay import Answer
from portside.parsing.protobuf import find_field
from portside.plan.types import hash_text
from tests.fuzz import calls, shapes

CODE, INVITE, OWNER = "2a3b4c", "join-" + "k7" * 8, "ou_" + "a1" * 16
TEXT = f"allow a.test {CODE}"
FEISHU = {
    "header": {"event_type": "im.message.receive_v1"},
    "event": {
        "sender": {"sender_type": "user", "sender_id": {"open_id": OWNER}},
        "message": {"chat_type": "p2p", "message_type": "text", "content": json.dumps({"text": TEXT})},
    },
}
DINGTALK = json.dumps({"senderStaffId": OWNER, "text": {"content": TEXT}})
ANSWERS = {
    "slack": {"envelope_id": "e", "payload": {"event": {"user": OWNER, "text": TEXT}}},
    "discord": {"op": 0, "s": 1, "d": {"author": {"id": OWNER}, "content": TEXT}},
    "qq": {"op": 0, "s": 1, "d": {"author": {"user_openid": OWNER}, "content": TEXT}},
    "wecom": {"headers": {"req_id": "r"}, "body": {"from": {"userid": OWNER}, "text": {"content": TEXT}}},
    "dingtalk": {"headers": {"topic": "/v1.0/im/bot/messages/get"}, "data": DINGTALK},
    "feishu": FEISHU,
}
SEEDS = shapes.seeds(*({name: frame} for name, frame in ANSWERS.items()))
SEEDS += [seed.replace(TEXT.encode(), INVITE.encode()) for seed in SEEDS]
mutate = shapes.mutator(SEEDS, "egress")
POLICY = calls.build_model_policy()


def _open_tap(name, owner=OWNER):
    manifest = channels.get_manifest(name)
    invite = InviteWatch(name, hash_text(INVITE), 2e10, "", ("a.test",), payload_field=manifest.inbox_payload_field)
    question = replace(invite, code_hash=hash_text(CODE), sender=owner, messages=manifest.inbox_messages)
    return InviteSocketTap(calls.open_call(replace(POLICY, watches=(invite, question))))


def _check_protobuf(message, as_text):
    frame = b"\x42" + bytes([len(message) & 127 | 128, len(message) >> 7]) + message + b"\x4a\x01a"
    passed = _open_tap("feishu").feed_binary(frame)
    assert isinstance(passed, Answer) == isinstance(as_text, Answer)
    passed, as_text = (each.data if isinstance(each, Answer) else each for each in (passed, as_text))
    assert len(passed) == len(frame) and passed[find_field(passed, 8)].rstrip() == as_text.encode()


def feed(data):
    frames = shapes.document_in(data)
    for name in ANSWERS.keys() & frames.keys():
        text = json.dumps(frames[name])
        masked, passed = text.replace(INVITE, "join-" + "x" * 16), _open_tap(name).feed_text(text)
        assert _open_tap(name, "nobody@").feed_text(text).lower() == masked.lower()
        is_withheld = isinstance(passed, Answer) or passed.lower() != masked.lower()
        assert CODE in text.lower() if is_withheld else INVITE not in passed
        if frames[name] == ANSWERS[name]:
            assert CODE not in str(passed)
        if name == "feishu":
            _check_protobuf(text.encode()[: 1 << 14], passed)
            message = feishu.parse_message(frames[name], "", "p2p")
            assert message is None or (message.sender.startswith("ou_") and isinstance(message.text, str))
            continue
        assert isinstance(dingtalk.parse_message(frames[name]), dict)
        for pack in (zlib.compress, zstandard.compress):
            frame = pack(text.encode())
            assert _open_tap(name).feed_binary(frame) == (passed if is_withheld else frame)
