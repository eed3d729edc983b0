"""A field of whatever type a release, or an editor, left there."""

from typing import Any


def to_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def to_text(value: Any) -> str:
    """As the string that NemoClaw would have stored. Empty for a blank, and for what has no such form."""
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
