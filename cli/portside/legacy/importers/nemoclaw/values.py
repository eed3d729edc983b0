"""Converts NemoClaw's fields, which may have any type, to the text that NemoClaw would store."""

from typing import Any


def to_text(value: Any) -> str:
    """Return the value as text, unstripped. Return "" for a blank, an object or a fraction."""
    if isinstance(value, list):
        return ",".join(filter(None, map(to_text, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int):
        return str(int(value))
    return value if isinstance(value, str) and value.strip() else ""


def to_id(value: Any) -> str:
    return to_text(value).strip().lower()


def to_ids(value: Any) -> list[str]:
    return list(dict.fromkeys(filter(None, map(to_id, to_text(value).split(",")))))
