"""Holds what was read from a row to its annotations, since valid JSON can still be of the wrong shape."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin


def has_valid_types(value: object) -> bool:
    """Whether each field of a dataclass, all the way down, is of its declared type."""
    return _build_checker(cast(Any, type(value)))(value)


def has_unknown_key(kind: Any, document: object) -> bool:
    """Whether the JSON form of a dataclass has, at any depth, a key that no field of it declares."""
    arguments = get_args(kind)
    if isinstance(document, list):
        return get_origin(kind) is tuple and any(has_unknown_key(arguments[0], each) for each in document)
    if not isinstance(document, dict):
        return False
    if is_dataclass(kind):
        types = {field.name: field.type for field in fields(kind)}
        return any(key not in types or has_unknown_key(types[key], value) for key, value in document.items())
    if get_origin(kind) is Mapping:
        return any(has_unknown_key(arguments[1], value) for value in document.values())
    return get_origin(kind) in (UnionType, Union) and any(has_unknown_key(each, document) for each in arguments)


@cache
def _build_checker(kind: Any) -> Callable[[Any], bool]:
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
        parts = [(field.name, _build_checker(cast(Any, field.type))) for field in fields(kind)]
        return lambda value: isinstance(value, kind) and all(test(getattr(value, name)) for name, test in parts)
    if origin is Literal:
        return lambda value: value in arguments
    if origin in (UnionType, Union):
        tests = list(map(_build_checker, arguments))
        return lambda value: any(test(value) for test in tests)
    if origin is tuple:
        item = _build_checker(arguments[0])
        return lambda value: isinstance(value, tuple) and all(map(item, value))
    if origin in (Mapping, dict):
        item = _build_checker(arguments[1])
        return lambda value: isinstance(value, dict) and all(map(item, value.values()))
    if kind is Any:
        return lambda _: True
    plain = (int, float) if kind is float else origin or kind
    return lambda value: isinstance(value, plain)
