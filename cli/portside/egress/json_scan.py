"""Finds fields in JSON as it streams past. A model's prompt can be tens of megabytes, so it is never held whole."""

import json
import re
from collections.abc import Callable, Iterator

_STRING = rb'"(?:[^"\\]++|\\.)*+'
# Some providers also read single quotes, bare keys and comments. None of those is a token here.
_TOKEN = re.compile(
    rb"[\s,]*+(?:(?P<text>" + _STRING + rb'")\s*+(?:(?P<key>:)|(?=\S))'
    rb"|(?P<open>[{\[])|(?P<close>[}\]])|(?P<word>-?\d[\d.eE+-]*+|true|false|null)(?=[\s,}\]]))",
    re.DOTALL,
)
_OPEN_STRING = re.compile(_STRING, re.DOTALL)
_STRING_START = re.compile(rb'"(?:\\u.{4}|\\.|[^"\\]){0,256}', re.DOTALL)
_MAX_VALUE_BYTES = 2 << 10
_MAX_NAME_LENGTH = 300
_MAX_DEPTH = 256


class JsonScanner:
    """Yields the `wanted` fields as `fields.flatten` does, with long strings cut. Raises ValueError on invalid JSON."""

    def __init__(self, wanted: Callable[[str], object]) -> None:
        self._wanted = wanted
        self._pending = b""
        self._name = ""
        self._parents: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        data, at, name, parents = self._pending + chunk, 0, self._name, self._parents
        while token := _TOKEN.match(data, at):
            at, kind = token.end(), token.lastgroup
            if kind == "key":
                parent, key = parents[-1] if parents else "", _decode(token["text"])
                name = (f"{parent}.{key}" if parent else key)[:_MAX_NAME_LENGTH]
            elif kind == "open":
                parents.append(name)
                if len(parents) > _MAX_DEPTH:
                    raise ValueError
                if token["open"] == b"{" and self._wanted(name):
                    yield name, "{"
            elif kind == "close":
                if not parents:
                    raise ValueError
                name = parents.pop()
            elif self._wanted(name) and token["word"] != b"null":
                yield name, token["word"].decode() if kind == "word" else _decode(token["text"])
        self._name, self._pending = name, _shorten(data[at:].lstrip(b" \t\r\n,"))

    def finish(self) -> None:
        if self._pending or self._parents:
            raise ValueError


def _shorten(pending: bytes) -> bytes:
    """Drop the middle of a long string that is unfinished, or whose next token has not arrived."""
    if len(pending) <= _MAX_VALUE_BYTES:
        return pending
    start, whole = _STRING_START.match(pending), _OPEN_STRING.match(pending)
    if not (start and whole) or len(rest := pending[whole.end() :].rstrip()) > 1:
        raise ValueError
    return start[0] + rest


def _decode(text: bytes) -> str:
    if len(text) > _MAX_VALUE_BYTES and (start := _STRING_START.match(text)):
        text = start[0] + b'"'
    decoded = text.decode(errors="replace")
    return str(json.loads(decoded)) if "\\" in decoded else decoded[1:-1]
