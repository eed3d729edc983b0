"""Feishu's events, plain or rich: the owner's answer is withheld, and nobody else's message is."""

import json

from portside import channels
from portside.egress.answers import withhold_answers
from portside.egress.policy import InviteWatch
from portside.parsing.json_fields import get_value
from portside.plan.types import hash_text
from tests.fuzz import calls, shapes

MANIFEST, OWNER = channels.get_manifest("feishu"), "ou_1"
WATCH = InviteWatch(MANIFEST.id, hash_text("2a3b4c"), 2e10, sender=OWNER, messages=MANIFEST.inbox_messages)
POLICY = calls.build_chat_policy()
PLAIN = {"text": "allow a.test 2a3b4c"}
RICH = {"content": [[{"text": "allow "}, {"tag": "a", "text": "a.test"}, {"text": " 2a3b4c"}]]}


def _build_event(sender, content):
    return {"event": {"sender": {"sender_id": {"open_id": sender}}, "message": {"content": json.dumps(content)}}}


ANSWERS = shapes.seeds(_build_event(OWNER, PLAIN), _build_event(OWNER, RICH))
SEEDS = ANSWERS + shapes.seeds(_build_event("ou_2", RICH))
mutate = shapes.mutator(SEEDS, "egress")


def feed(data):
    passed = withhold_answers(calls.open_call(POLICY).enforcer.events, [WATCH], data)
    if passed or data in ANSWERS:
        assert passed == b'{"code":200}'
        assert get_value(json.loads(data), "event", "sender", "sender_id", "open_id") == OWNER
