"""Reads a provider's JSON. What is absent, or of another type than was asked for, comes back empty."""

import re
from typing import Any

from portside import channels

_LONGEST_NAME = 100


def _at(document: object, path: tuple[str, ...]) -> object:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def text(document: object, *path: str) -> str:
    found = _at(document, path)
    return found if isinstance(found, str) else ""


def number(document: object, *path: str) -> int:
    found = _at(document, path)
    return found if type(found) is int else 0


def mapping(document: object, *path: str) -> dict[str, Any]:
    found = _at(document, path)
    return found if isinstance(found, dict) else {}


def items(document: object, *path: str) -> list[Any]:
    found = _at(document, path)
    return found if isinstance(found, list) else []


def name(document: object, *path: str) -> str:
    """Text that is to be stored and shown: one short line."""
    return "".join(filter(str.isprintable, text(document, *path)[:_LONGEST_NAME]))


def matching(pattern: str, document: object, *path: str) -> str:
    """An id, which some providers give as a number."""
    found = str(number(document, *path) or text(document, *path))
    return found if re.fullmatch(pattern, found) else ""


def person(channel_id: str, document: object, *path: str) -> str:
    """An id that is fit for the allowlist, where a comma or a `*` would admit others."""
    allowlist = channels.manifest(channel_id).allowlist
    return matching(allowlist.pattern, document, *path) if allowlist else ""
