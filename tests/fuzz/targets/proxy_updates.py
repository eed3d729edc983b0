"""Telegram's updates: only the owner's answer is withheld, and only an admitted person's message admits a group."""

import json
import re
from dataclasses import replace

from portside import channels
from portside.domain.approvals import parse_answer
from portside.egress.answers import withhold_answers
from portside.egress.group_tracking import GroupTap
from portside.egress.policy import InviteWatch, UpdateFeed
from portside.parsing.json_fields import get_value
from portside.plan.types import hash_text
from tests.fuzz import calls, shapes

MANIFEST, HASH, PATH = channels.get_manifest("telegram"), hash_text("2a3b4c"), "/bot1:PH/getUpdates"
WATCH = InviteWatch(MANIFEST.id, HASH, 2e10, sender=calls.PERSON, messages=MANIFEST.inbox_messages)
FEED = UpdateFeed(MANIFEST.id, MANIFEST.inbox_path, MANIFEST.inbox_groups)
POLICY = replace(calls.build_chat_policy(), update_feeds=(FEED,))
GROUP = {"id": -5, "type": "group"}
UPDATES = [
    {"message": {"from": {"id": 42}, "chat": {"id": 42}, "text": "> a\n*Allow* https://A.test/ 2a3b4c."}},
    {"edited_message": {"from": {"id": 43}, "chat": GROUP, "text": "allow a.test 2a3b4c"}},
    {"message": {"from": {"id": 42}, "chat": GROUP, "text": "hello", "migrate_to_chat_id": -1006}},
    {"my_chat_member": {"from": {"id": 43}, "chat": GROUP, "old_chat_member": {"status": "left"}}},
]
SEEDS = shapes.seeds({"ok": True, "result": [{"update_id": at, **each} for at, each in enumerate(UPDATES)]})
mutate = shapes.mutator(SEEDS, "egress")


def _is_answer(update):
    messages = [get_value(update, name) for name in ("message", "edited_message")]
    texts = [get_value(each, "text") for each in messages if str(get_value(each, "from", "id")) == calls.PERSON]
    answers = [parse_answer(text, {HASH}) for text in texts if isinstance(text, str)]
    assert all(re.fullmatch(r"[a-z0-9.-]*", answer.host) for answer in answers if answer)
    return any(answers)


def feed(data):
    call = calls.open_call(POLICY)
    call.injector.inject_target(PATH)
    tap, events = GroupTap(call, PATH), call.enforcer.events
    for part in calls.split(data, 100):
        tap.feed(part)
    tap.feed(b"", last=True)
    for event in events.list_pinned(MANIFEST.id):
        assert re.fullmatch(r"[\w-]{1,64}", event.detail, re.ASCII)
        assert event.status or event.person in ("", calls.PERSON)
    passed = withhold_answers(events, [WATCH], data) or data
    before, after = (shapes.document_in(each).get("result") for each in (data, passed))
    if isinstance(before, list) and b"allow" in data.lower():
        kept = [{"update_id": each.get("update_id")} if _is_answer(each) else each for each in before]
        assert json.dumps(after) == json.dumps(kept)
