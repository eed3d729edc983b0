"""Notes which groups a bot is in, and who has written there, from the updates that its provider sends to the agent."""

import json
import re
from collections.abc import Iterator
from typing import Any

from portside.egress.enforcer import PolicyEnforcer, ProxiedCall
from portside.egress.fields import get_field
from portside.egress.invite_scan import MAX_SCAN_BYTES
from portside.egress.policy import ADDED_BY_STRANGER, UpdateFeed
from portside.plan.manifest import GroupFields

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class GroupTap:
    """Keeps a copy of one reply, if it is to a call for a bot's updates."""

    def __init__(self, enforcer: PolicyEnforcer, call: ProxiedCall, path: str) -> None:
        self._enforcer, self._call = enforcer, call
        own = (inbox for inbox in enforcer.policy.update_feeds if inbox.owner in call.owners)
        self._inbox: UpdateFeed | None = next((inbox for inbox in own if re.fullmatch(inbox.path, path)), None)
        self._body = bytearray()

    def feed(self, chunk: bytes, *, last: bool = False) -> None:
        if self._inbox is None or len(self._body) > MAX_SCAN_BYTES:
            return
        self._body += chunk
        if last:
            for event in _parse_group_events(self._body, self._inbox.groups):
                if group := _get_id(event, self._inbox.groups.id):
                    self._record(self._inbox.owner, self._inbox.groups, group, event)

    def _record(self, owner: str, fields: GroupFields, group: str, event: Any) -> None:
        journal, endpoint, sender = self._enforcer.events, self._call.endpoint, _get_id(event, fields.sender)
        journal.record("group", endpoint, owner, detail=group)
        if any(each.owner == owner and sender in each.people for each in self._enforcer.policy.chat_access):
            # Leaving a stranger's group makes a message too, so only one with content counts.
            if any(get_field(event, name) for name in fields.content):
                journal.record("group", endpoint, owner, detail=group, person=sender)
        elif sender and get_field(event, fields.before) in fields.absent:
            journal.record("group", endpoint, owner, status=ADDED_BY_STRANGER, detail=group, person=sender)
        if successor := _get_id(event, fields.successor):
            for each in journal.list_pinned(owner):
                if each.detail == group:
                    journal.record("group", endpoint, owner, status=each.status, detail=successor, person=each.person)


def _parse_group_events(body: bytearray, fields: GroupFields) -> Iterator[Any]:
    try:
        updates = get_field(json.loads(body), fields.updates)
    except (ValueError, RecursionError):
        return
    for update in updates if isinstance(updates, list) else ():
        events = (get_field(update, name) for name in fields.events)
        yield from (event for event in events if get_field(event, fields.type) in fields.types)


def _get_id(event: Any, name: str) -> str:
    found = str(get_field(event, name) or "")
    return found if _ID.fullmatch(found) else ""
