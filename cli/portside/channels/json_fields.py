"""Reads a provider's JSON. What is absent, or of another type than was asked for, comes back empty."""

import re
from typing import Any

from portside import channels

_MAX_NAME_LENGTH = 100


def _get(document: object, path: tuple[str, ...]) -> object:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def get_str(document: object, *path: str) -> str:
    found = _get(document, path)
    return found if isinstance(found, str) else ""


def get_int(document: object, *path: str) -> int:
    found = _get(document, path)
    return found if type(found) is int else 0


def get_dict(document: object, *path: str) -> dict[str, Any]:
    found = _get(document, path)
    return found if isinstance(found, dict) else {}


def get_list(document: object, *path: str) -> list[Any]:
    found = _get(document, path)
    return found if isinstance(found, list) else []


def get_name(document: object, *path: str) -> str:
    """Text that is to be stored and shown: one short line."""
    return "".join(filter(str.isprintable, get_str(document, *path)[:_MAX_NAME_LENGTH]))


def get_match(pattern: str, document: object, *path: str) -> str:
    """An id, which some providers give as a number."""
    found = str(get_int(document, *path) or get_str(document, *path))
    return found if re.fullmatch(pattern, found) else ""


def get_user_id(channel_id: str, document: object, *path: str) -> str:
    """An id that is fit for the allowlist, where a comma or a `*` would admit others."""
    allowlist = channels.get_manifest(channel_id).allowlist
    return get_match(allowlist.pattern, document, *path) if allowlist else ""
