"""Converts dataclasses to and from JSON, by their annotations. Stored records and the proxy's policy both use it.

A field's key is its name, unless `stored_as` gives another. A key that is absent gets the field's default, so a new
field needs one. A class with its own `to_json` and `from_json`, such as the plan, keeps its own format.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import EnumType
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

_T = TypeVar("_T")
_Decoder = Callable[[Any], Any]
_RENAMED: dict[type, Mapping[str, str]] = {}


class DecodeError(ValueError):
    """The data does not fit the annotations. The message quotes none of it, since it may hold a secret."""


class UnknownKeyError(DecodeError):
    """The data has a key that no field declares, so a newer release may have written it."""


def stored_as(**keys: str) -> Callable[[type[_T]], type[_T]]:
    """Declare the JSON key of each field whose key is not its name. A released key never changes."""

    def declare(kind: type[_T]) -> type[_T]:
        _RENAMED[kind] = keys
        return kind

    return declare


def encode(value: object) -> Any:
    """Return the value as the lists, dicts and scalars that `json.dumps` takes."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [encode(each) for each in value]
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    if hasattr(value, "to_json"):
        return value.to_json()
    return {key: encode(getattr(value, name)) for name, key in _list_keys(cast(Any, type(value))).items()}


def decode(kind: type[_T], data: object, *, ignore_unknown: bool = False) -> _T:
    """Build a `kind` from parsed JSON, or raise DecodeError. `ignore_unknown` suits a peer of another release."""
    try:
        return cast(_T, _make_decoder(cast(Any, kind), ignore_unknown)(data))
    except (TypeError, LookupError, AttributeError, RecursionError):
        raise DecodeError(f"The data is not a valid {kind.__name__}.") from None


@cache
def _list_keys(kind: Any) -> dict[str, str]:
    return {each.name: _RENAMED.get(kind, {}).get(each.name, each.name) for each in fields(kind)}


@cache
def _make_decoder(kind: Any, ignore_unknown: bool) -> _Decoder:
    if is_dataclass(kind):
        return _make_class_decoder(kind, ignore_unknown)
    if isinstance(kind, EnumType):
        return {each: each for each in cast(Any, kind)}.__getitem__
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {each: each for each in arguments}.__getitem__
    if origin in (tuple, list):
        item = _make_decoder(arguments[0], ignore_unknown)
        return lambda data: origin(map(item, _require(data, list | tuple)))
    if origin in (Mapping, dict):
        item = _make_decoder(arguments[1], ignore_unknown)
        return lambda data: {key: item(each) for key, each in data.items()}
    if origin in (UnionType, Union) and arguments[1:] == (NoneType,):
        present = _make_decoder(arguments[0], ignore_unknown)
        return lambda data: None if data is None else present(data)
    allowed = object if kind is Any else int | float if kind is float else kind
    return lambda data: _require(data, allowed)


def _make_class_decoder(kind: Any, ignore_unknown: bool) -> _Decoder:
    keys = _list_keys(kind)
    parts = [(each.name, keys[each.name], _make_decoder(cast(Any, each.type), ignore_unknown)) for each in fields(kind)]
    known, has_own_format = frozenset(keys.values()), hasattr(kind, "to_json")

    def decode_class(data: Any) -> Any:
        data = kind.from_json(data) if has_own_format else data
        if isinstance(data, kind):
            # The class's own reader built this without checking its types.
            return kind(**{name: item(getattr(data, name)) for name, _, item in parts})
        if not (data.keys() <= known or ignore_unknown):
            raise UnknownKeyError(f"The data has a key that {kind.__name__} does not know.")
        return kind(**{name: item(data[key]) for name, key, item in parts if key in data})

    return decode_class


def _require(data: _T, allowed: Any) -> _T:
    if not isinstance(data, allowed):
        raise TypeError
    return data
