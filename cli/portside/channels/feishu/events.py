"""Reads a person's new message from an event of Feishu's socket."""

from dataclasses import dataclass
from typing import Any

from portside.channels import replies
from portside.parsing.json_fields import get_dict, get_nested_value, get_str, join_rich_text


@dataclass(frozen=True, repr=False)
class Message:
    sender: str
    chat: str
    text: str


def parse_message(payload: Any, app_id: str, chat_type: str) -> Message | None:
    """Return the message, if a person wrote it to this app in that type of chat."""
    sender, message = get_dict(payload, "event", "sender"), get_dict(payload, "event", "message")
    is_ours = app_id in ("", get_str(payload, "header", "app_id"))
    is_new = get_str(payload, "header", "event_type") == "im.message.receive_v1"
    if not (is_ours and is_new and sender.get("sender_type") == "user" and message.get("chat_type") == chat_type):
        return None
    person = replies.get_user_id("feishu", sender, "sender_id", "open_id")
    return Message(person, get_str(message, "chat_id"), _read_text(message)) if person else None


def _read_text(message: dict[str, Any]) -> str:
    """Pasted text may come as a post, which has lines of parts. Any other type has no words of the sender's own."""
    content = {key: get_nested_value(message, "content", key) for key in ("text", "content")}
    if message.get("message_type") == "post":
        return join_rich_text(content["content"])
    return get_str(content, "text") if message.get("message_type") == "text" else ""
