"""Reads values from another program's documents, where any field may have the wrong type."""

from collections.abc import Callable
from typing import Any

# By channel, an id that no group has. A rule for it closes all groups, where no rule would open them to the allowlist.
# Unlike an override, such a rule does not stand in the way of a later `groups allow`.
NO_GROUP = {
    "dingtalk": "cid" + "0" * 22,
    "discord": "9" * 20,
    "feishu": "oc_" + "0" * 32,
    "matrix": "!none:invalid",
    "qq": "0" * 32,
    "slack": "CNONE",
    "wecom": "wr" + "0" * 30,
    "whatsapp": "00000@g.us",
}


def to_text(value: Any) -> str:
    """Return a value as a plan stores it: an id as a string, a switch as 1 or 0, and a list with commas."""
    if isinstance(value, list | tuple):
        return ",".join(dict.fromkeys(filter(None, map(to_text, value))))
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value).strip().encode(errors="replace").decode() if isinstance(value, str | int | float) else ""


def to_list(value: Any) -> list[Any]:
    """Return the list, or wrap a single value in one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def map_scalars(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_scalars(item, convert) for key, item in value.items()}
    return [map_scalars(item, convert) for item in value] if isinstance(value, list | tuple) else convert(value)


def omit(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    omitted = set(keys)
    return {key: value for key, value in mapping.items() if key not in omitted}
