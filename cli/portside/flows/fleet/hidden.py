"""Replaces each value that may be a secret with a marker, such as `<secret:ADA__SKILLS_API_KEY>`."""

import re
from collections.abc import Collection
from itertools import count
from typing import Any

from portside.domain.tool_keys import find_token_paths
from portside.flows.fleet.spec import Location, to_fleet_variable
from portside.parsing.token_patterns import TOKEN
from portside.plan.types import hash_text

MARKER = re.compile(r"<secret:([A-Z0-9_]{1,200})>")
# This is wider than the warning about tokens in the overrides, since the output goes into version control.
_SECRET_NAME = re.compile(
    r"(token|secret|pass(w(or)?d|phrase)?|pwd|authorization|cookie|credential|signature|dsn|(?<!main)(?<!session)(?<!public)key"
    r"|(?<![a-z])(pat|sig|pin))s?$",
    re.IGNORECASE,
)
_NAMED_VALUE = re.compile(r"(?<![\w-])([\w-]{1,64})(?:=|: )([^&\s]+)")
_REFERENCE = re.compile(r"(\w+ )?\$\{\w+\}|[A-Z0-9]*(_+[A-Z0-9]+)+")
_RANDOM_WORD = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{20}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_URL_USER = re.compile(r"://(?!git@)[^/\s@$]+@")
_VARIABLE = re.compile(r"[A-Z0-9_]*[A-Z0-9]_*__[A-Z0-9_]+")


def looks_random(text: str) -> bool:
    return bool(TOKEN.search(text) or _RANDOM_WORD.search(text))


def _is_secret(location: Location, name: str, text: str) -> bool:
    if _VARIABLE.fullmatch(text):
        return False
    if TOKEN.search(text) or ("://" in text and (looks_random(text) or _UUID.search(text) or _URL_USER.search(text))):
        return True
    if location[:1] != ("overrides",) and "command" not in location and "://" not in text:
        return False
    named = [*_NAMED_VALUE.findall(text), (name, text)]
    return (
        any(part and _SECRET_NAME.search(label) and not _REFERENCE.fullmatch(part) for label, part in named)
        or (" " not in text and looks_random(text))
        or bool(find_token_paths({name: text}))
    )


class Hider:
    """Hides the secrets in the entries of one sandbox. `values` has what each marker stands for, by its variable."""

    def __init__(self, name: str, hashes: Collection[str] = ()) -> None:
        self._name, self._hashes = name, hashes
        self.values: dict[str, Any] = {}

    def hide(self, value: Any, location: Location = (), name: str = "") -> Any:
        if isinstance(value, dict):
            keys = {key: self._mark(key, location) if TOKEN.search(key) else key for key in value}
            return {shown: self.hide(value[key], (*location, shown), key) for key, shown in keys.items()}
        if isinstance(value, list):
            # In a command line, a flag names the word after it.
            names = (word if isinstance(word, str) and word.startswith("--") else name for word in ["", *value])
            return [self.hide(each, location, label) for each, label in zip(value, names, strict=False)]
        if isinstance(value, str):
            is_secret = _is_secret(location, name, value) or hash_text(value) in self._hashes
        else:
            # A number under `maxTokens` is none.
            is_secret = type(value) is int and bool(re.search(r"(?i)(passw(or)?d|secret|(?<![a-z])pin)$", name))
        return self._mark(value, location) if is_secret else value

    def _mark(self, value: Any, location: Location) -> str:
        words = re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, location)).upper()).strip("_")
        base = to_fleet_variable(self._name, words[-100:])
        names = (f"{base}_{number}" if number > 1 else base for number in count(1))
        variable = next(each for each in names if self.values.get(each, value) == value)
        self.values[variable] = value
        return f"<secret:{variable}>"
