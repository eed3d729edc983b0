"""Notes which groups a bot is in, and who has written there, from the updates that its provider sends to the agent."""

import json
import re
from collections.abc import Iterator
from typing import Any

from portside.egress.fields import field_at
from portside.egress.gate import Call, Gate
from portside.egress.policy import ADDED_BY_STRANGER, Inbox
from portside.egress.watch import LARGEST
from portside.plan.manifest import GroupFields

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class GroupTap:
    """Keeps a copy of one reply, if it is to a call for a bot's updates."""

    def __init__(self, gate: Gate, call: Call, path: str) -> None:
        self._gate, self._call = gate, call
        own = (inbox for inbox in gate.policy.inboxes if inbox.owner in call.owners)
        self._inbox: Inbox | None = next((inbox for inbox in own if re.fullmatch(inbox.path, path)), None)
        self._body = bytearray()

    def feed(self, chunk: bytes, *, last: bool = False) -> None:
        if self._inbox is None or len(self._body) > LARGEST:
            return
        self._body += chunk
        if last:
            for event in _group_events(self._body, self._inbox.groups):
                if group := _id_at(event, self._inbox.groups.id):
                    self._note(self._inbox.owner, self._inbox.groups, group, event)

    def _note(self, owner: str, fields: GroupFields, group: str, event: Any) -> None:
        journal, endpoint, sender = self._gate.journal, self._call.endpoint, _id_at(event, fields.sender)
        journal.note("group", endpoint, owner, detail=group)
        if any(each.owner == owner and sender in each.people for each in self._gate.policy.audiences):
            # Leaving a stranger's group makes a message too, so only one with content counts.
            if any(field_at(event, name) for name in fields.content):
                journal.note("group", endpoint, owner, detail=group, person=sender)
        elif sender and field_at(event, fields.before) in fields.absent:
            journal.note("group", endpoint, owner, status=ADDED_BY_STRANGER, detail=group, person=sender)
        if successor := _id_at(event, fields.successor):
            for each in journal.learned(owner):
                if each.detail == group:
                    journal.note("group", endpoint, owner, status=each.status, detail=successor, person=each.person)


def _group_events(body: bytearray, fields: GroupFields) -> Iterator[Any]:
    try:
        updates = field_at(json.loads(body), fields.updates)
    except (ValueError, RecursionError):
        return
    for update in updates if isinstance(updates, list) else ():
        events = (field_at(update, name) for name in fields.events)
        yield from (event for event in events if field_at(event, fields.type) in fields.types)


def _id_at(event: Any, name: str) -> str:
    found = str(field_at(event, name) or "")
    return found if _ID.fullmatch(found) else ""
