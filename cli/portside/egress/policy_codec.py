"""A policy as JSON, for a proxy that runs elsewhere. It holds secrets, so no error quotes it.

An older proxy passes over keys that it does not know. A change that it must not pass over takes a new VERSION.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from portside.egress.policy import ProxyPolicy

VERSION = 1
MAX_POLICY_BYTES = 16 << 20

_Record = TypeVar("_Record")


class PolicyFormatError(ValueError):
    """Its text is safe to show."""


def dump(policy: ProxyPolicy, revision: int) -> bytes:
    """Of two documents, the one with the higher revision is the newer."""
    return json.dumps({"version": VERSION, "revision": revision, "policy": policy}, default=to_dict).encode()


def load(document: bytes) -> tuple[ProxyPolicy, int]:
    """The policy and its revision."""
    try:
        found = json.loads(document)
        if found["version"] <= VERSION:
            return from_dict(ProxyPolicy, found["policy"]), _convert(int, found["revision"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PolicyFormatError("the policy is damaged") from None
    raise PolicyFormatError("the policy is from a newer Portside than the proxy's image")


def to_dict(value: Any) -> dict[str, Any]:
    """For the `default` of `json.dumps`."""
    return (
        dict(value) if isinstance(value, Mapping) else {each.name: getattr(value, each.name) for each in fields(value)}
    )


def from_dict(kind: type[_Record], data: object) -> _Record:
    """A dataclass from its JSON, by its annotations. TypeError if that does not fit them."""
    hints = get_type_hints(kind)
    given = _convert(dict, data)
    return kind(**{name: _convert(hint, given[name]) for name, hint in hints.items() if name in given})


def _convert(hint: Any, value: Any) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        return from_dict(cast(type, hint), value)
    if origin is tuple:
        return tuple(_convert(inner[0], each) for each in _convert(list, value))
    if origin is Mapping:
        return {name: _convert(inner[1], each) for name, each in _convert(dict, value).items()}
    allowed = (str,) if origin is Literal else inner if origin is UnionType else (int, float) if hint is float else hint
    if not isinstance(value, allowed):
        raise TypeError
    return value
