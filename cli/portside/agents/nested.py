"""Helpers for the nested mappings and lists that make up an agent's config."""

from collections.abc import Callable, Mapping
from typing import Any


def deep_merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings key by key. Any other value in `over` replaces the one in `base`."""
    both = {key for key in over if isinstance(over[key], Mapping) and isinstance(base.get(key), Mapping)}
    return {**base, **over, **{key: deep_merge(base[key], over[key]) for key in both}}


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """Return a copy with `change` applied to each string value, and to each key too if `keys` is set."""
    if isinstance(value, Mapping):
        return {change(key) if keys else key: map_strings(item, change, keys=keys) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, keys=keys) for item in value]
    return change(value) if isinstance(value, str) else value
