"""A policy as JSON, for a proxy that runs elsewhere. It holds secrets, so no error quotes it.

An older proxy passes over keys that it does not know. A change that it must not pass over takes a new VERSION.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from portside.egress.policy import Policy

VERSION = 1
LARGEST = 16 << 20

_Record = TypeVar("_Record")


class Unreadable(ValueError):
    """Its text is safe to show."""


def dump(policy: Policy, revision: int) -> bytes:
    """Of two documents, the one with the higher revision is the newer."""
    return json.dumps({"version": VERSION, "revision": revision, "policy": policy}, default=plain).encode()


def load(document: bytes) -> tuple[Policy, int]:
    """The policy and its revision."""
    try:
        found = json.loads(document)
        if found["version"] <= VERSION:
            return record(Policy, found["policy"]), _typed(int, found["revision"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Unreadable("the policy is damaged") from None
    raise Unreadable("the policy is from a newer Portside than the proxy's image")


def plain(value: Any) -> dict[str, Any]:
    """For the `default` of `json.dumps`."""
    return (
        dict(value) if isinstance(value, Mapping) else {each.name: getattr(value, each.name) for each in fields(value)}
    )


def record(kind: type[_Record], found: object) -> _Record:
    """A dataclass from its JSON, by its annotations. TypeError if that does not fit them."""
    hints = get_type_hints(kind)
    given = _typed(dict, found)
    return kind(**{name: _typed(hint, given[name]) for name, hint in hints.items() if name in given})


def _typed(hint: Any, found: Any) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        return record(cast(type, hint), found)
    if origin is tuple:
        return tuple(_typed(inner[0], each) for each in _typed(list, found))
    if origin is Mapping:
        return {name: _typed(inner[1], each) for name, each in _typed(dict, found).items()}
    allowed = (str,) if origin is Literal else inner if origin is UnionType else (int, float) if hint is float else hint
    if not isinstance(found, allowed):
        raise TypeError
    return found
