"""A field of whatever type a release, or an editor, left there."""

from typing import Any


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    """As the string that NemoClaw would have stored. Empty for a blank, and for what has no such form."""
    if isinstance(value, list):
        return ",".join(filter(None, map(text, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int):
        return str(int(value))
    return value if isinstance(value, str) and value.strip() else ""


def identifier(value: Any) -> str:
    return text(value).strip().lower()


def identifiers(value: Any) -> list[str]:
    return list(dict.fromkeys(filter(None, map(identifier, text(value).split(",")))))
