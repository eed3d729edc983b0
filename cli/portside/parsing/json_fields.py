"""Reads fields from another program's document, by a path of keys. A field that is absent or mistyped is empty."""

import json
import re
from typing import Any

_MAX_NAME_LENGTH = 100


def get_value(document: object, *path: str) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def get_nested_value(document: object, *path: str) -> Any:
    """As `get_value`, but read a string on the way as JSON of its own."""
    for key in path:
        try:
            document = get_value(json.loads(document) if isinstance(document, str) else document, key)
        except (ValueError, RecursionError):
            return None
    return document


def get_str(document: object, *path: str) -> str:
    return value if isinstance(value := get_value(document, *path), str) else ""


def get_int(document: object, *path: str) -> int:
    """A number of over 64 bits counts as mistyped, since it can overflow a float."""
    return value if type(value := get_value(document, *path)) is int and value.bit_length() <= 64 else 0


def get_dict(document: object, *path: str) -> dict[str, Any]:
    return value if isinstance(value := get_value(document, *path), dict) else {}


def get_list(document: object, *path: str) -> list[Any]:
    return value if isinstance(value := get_value(document, *path), list) else []


def get_objects(document: object, *path: str) -> list[dict[str, Any]]:
    return [item for item in get_list(document, *path) if isinstance(item, dict)]


def join_rich_text(lines: object) -> str:
    """Return the words of a formatted message, whose lines are each a list of parts with a `text`."""
    rows = (line for line in get_list(lines) if isinstance(line, list))
    return "\n".join("".join(get_str(part, "text") for part in row) for row in rows)


def get_name(document: object, *path: str) -> str:
    """Return the text as one short, printable line, which is safe to store and show."""
    return "".join(filter(str.isprintable, get_str(document, *path)[:_MAX_NAME_LENGTH]))


def get_match(pattern: str, document: object, *path: str) -> str:
    """Return the field as text if it matches the pattern. Some providers give an id as a number."""
    text = str(get_int(document, *path) or get_str(document, *path))
    return text if re.fullmatch(pattern, text) else ""
