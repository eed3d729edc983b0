"""Takes the owner's answer about a host out of what a provider sends, and queues it for the host to check."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from portside.domain.approvals import parse_answer
from portside.egress.events import EventLog
from portside.egress.policy import InviteMatch, InviteWatch
from portside.parsing.json_fields import get_nested_value, get_value, join_rich_text
from portside.plan.manifest import MessageFields

_LEFT_OUT = object()


def withhold_answers(events: EventLog, watches: Sequence[InviteWatch], data: bytes) -> bytes | None:
    """Return the reply or frame without the owner's answers, or None if it holds none."""
    questions = {watch.owner: (watch.sender, watch.messages) for watch in watches if watch.messages}
    if not questions or b"allow" not in data.lower():
        return None
    try:
        delivery = rest = json.loads(data)
        for owner, (sender, fields) in questions.items():
            hashes = {watch.code_hash for watch in watches if watch.owner == owner and watch.messages}
            blank = partial(_blank_answer, fields, sender, hashes)
            if (edited := _edit(delivery, _split(fields.updates), blank)) != delivery:
                events.add_match(InviteMatch(owner, time.time(), data.decode(errors="replace"), is_answer=True))
                rest = edited
        if rest is delivery:
            return None
        # Half of a surrogate pair becomes the escape that it came as.
        return json.dumps(rest, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
    except (ValueError, RecursionError):
        return None


def _blank_answer(fields: MessageFields, sender: str, hashes: set[str], update: Any) -> Any:
    """Return what the agent's cursor needs of an update that is the owner's answer, and any other update as it is."""
    for path in fields.events:
        message = get_value(update, *_split(path))
        author, text = (get_nested_value(message, *_split(name)) for name in (fields.sender, fields.text))
        if text is None and fields.rich_text:
            text = join_rich_text(get_nested_value(message, *_split(fields.rich_text)))
        if str(author) == sender and isinstance(text, str) and parse_answer(text, hashes):
            return {**{key: update.get(key) for key in fields.kept}, **fields.blank} or _LEFT_OUT
    return update


def _edit(value: Any, path: list[str], change: Callable[[Any], Any]) -> Any:
    """Return a copy of the value, with `change` applied to everything at the path."""
    if not path:
        return change(value)
    if isinstance(value, dict):
        return {key: _edit(item, path[1:], change) if path[0] in ("*", key) else item for key, item in value.items()}
    if isinstance(value, list) and path[0] == "*":
        return [edited for item in value if (edited := _edit(item, path[1:], change)) is not _LEFT_OUT]
    return value


def _split(path: str) -> list[str]:
    return path.split(".") if path else []
