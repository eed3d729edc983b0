"""Parses untrusted JSON, JSON5, YAML and env text within limits on time and memory. Errors never quote the text."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from portside.errors import UsageError

MAX_DEPTH = 64
# A config is walked value by value, many times over. Records, such as a registry, are only read.
MAX_SETTINGS = 200_000
MAX_VALUES = 5_000_000
MAX_TEXT_LENGTH = 64 << 20
_MAX_ENV_LENGTH = 1 << 20
# Python cannot print an integer of over 4,300 digits.
_MAX_DIGITS = 1000
_MAX_NUMBER = 10**_MAX_DIGITS
_DEPTH_LIMIT = f"{MAX_DEPTH} levels of nesting"
_DIGITS_LIMIT = f"{_MAX_DIGITS:,} digits for a number"

_SURROGATE_HINT = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_ENV_NAME = re.compile(r"[A-Za-z_][\w.-]*")
# python-dotenv's time grows with the square of a run of spaces.
_BLANKS = re.compile(r"(?<![^\S\n])[^\S\n]{1001}")
_INVISIBLE = str.maketrans("\u00a0\u2007\u202f", "   ", "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\x1a")


class ParseError(ValueError):
    """A document is invalid. `reason` completes a sentence that starts with the document's name."""

    def __init__(self, reason: str, remedy: str = "Fix it, or restore it from a backup.") -> None:
        super().__init__(f"it {reason}")
        self.reason, self.remedy = reason, remedy

    def to_usage_error(self, subject: object) -> UsageError:
        return UsageError("Cannot use the file.", self.remedy, detail=f"{subject} {self.reason}.")


class ParseLimitError(ParseError):
    def __init__(self, limit: str, remedy: str = "Check that it is the right file.") -> None:
        super().__init__(f"is over the limit of {limit}", remedy)


class ParseSyntaxError(ParseError):
    def __init__(self, line: int, column: int) -> None:
        super().__init__(f"is cut off or malformed at line {line}, column {column}")
        self.line, self.column = line, column


def syntax_error(line: int, column: int) -> ParseError:
    return ParseSyntaxError(line, column)


def _syntax_error_at(text: str, index: int) -> ParseError:
    return syntax_error(text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))


def parse_json(text: str, max_values: int = MAX_VALUES) -> Any:
    try:
        return enforce_limits(_load_json(_preprocess(text)), max_values)
    except json.JSONDecodeError as error:
        raise syntax_error(error.lineno, error.colno) from None


def parse_json5(text: str) -> Any:
    text = _preprocess(text)
    try:
        return enforce_limits(_load_json(text), MAX_SETTINGS)
    except json.JSONDecodeError:
        pass
    import pyjson5

    try:
        return enforce_limits(pyjson5.decode(text, maxdepth=MAX_DEPTH), MAX_SETTINGS)
    except pyjson5.Json5NestingTooDeep:
        raise ParseLimitError(_DEPTH_LIMIT) from None
    except pyjson5.Json5DecoderException as error:
        # For an object or a list that never ends, pyjson5 gives the start, which is seldom where the error is.
        message = error.message or ""
        near = None if re.search("Unclosed b'(object|array)", message) else re.search(r"near (\d+)", message)
        at = int(near[1]) - (not isinstance(error, pyjson5.Json5ExtraData)) if near else len(text)
        raise _syntax_error_at(text, len(text) - len(text[max(at, 0) :].lstrip())) from None


def _preprocess(text: str) -> str:
    # Values are counted before parsing, since 64 MiB of `{},` would take gigabytes.
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise ParseLimitError(f"{MAX_VALUES:,} values")
    # JSON can escape a lone surrogate, which cannot be stored, hashed or printed.
    return _ESCAPE.sub(lambda m: r"\ufffd" if m[1] else m[0], text) if _SURROGATE_HINT.search(text) else text


def _load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ParseLimitError(_DEPTH_LIMIT) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise ParseLimitError(_DIGITS_LIMIT) from None


def enforce_limits(document: Any, max_values: int) -> Any:
    """Return the document, or raise ParseLimitError if it is too deep or too large."""
    level, count = [document], 1
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(node, int) and abs(node) >= _MAX_NUMBER for node in level):
            raise ParseLimitError(_DIGITS_LIMIT)
        containers = [node for node in level if isinstance(node, dict | list)]
        if not containers:
            return document
        if (count := count + sum(map(len, containers))) > max_values:
            raise ParseLimitError(f"{max_values:,} values")
        level = [item for node in containers for item in (node.values() if isinstance(node, dict) else node)]
    raise ParseLimitError(_DEPTH_LIMIT)


def parse_yaml(text: str, *, aliases: bool = True, as_nodes: bool = False) -> Any:
    """With `as_nodes`, return PyYAML's nodes, which know their lines and keep each scalar as it was written."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_yaml_size(yaml.parse(text, loader), aliases)
        return yaml.compose(text, loader) if as_nodes else enforce_limits(yaml.load(text, loader), MAX_SETTINGS)
    except ParseError:
        raise
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and may meet a limit of its own before it gives a first event.
        if re.search("exceeded max", error.problem or "", re.IGNORECASE):
            raise ParseLimitError(_DEPTH_LIMIT) from None
        mark = error.problem_mark
        # libyaml puts the end of the text on a line of its own.
        if mark and mark.line <= text.count("\n"):
            raise syntax_error(mark.line + 1, mark.column + 1) from None
        raise _syntax_error_at(text, len(text)) from None
    except (yaml.YAMLError, UnicodeError):
        forbidden = yaml.reader.Reader.NON_PRINTABLE.search(text)
        raise (_syntax_error_at(text, forbidden.start()) if forbidden else ParseError("is malformed")) from None
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError):
        # PyYAML raises these for `2026-02-30` and `!!bool maybe`.
        raise ParseError("holds an invalid date or tagged value", "Put that value in quotes.") from None


@dataclass
class _Size:
    values: int = 0
    characters: int = 0
    levels: int = 0


def _check_yaml_size(events: Iterator[Any], aliases: bool) -> None:
    """Check the size with aliases expanded. This precedes loading, which can overflow the stack or copy with `<<`."""
    import yaml

    anchors: dict[str | None, _Size] = {}
    # The document, and each collection that has begun and not ended.
    begun: list[tuple[str | None, _Size]] = [(None, _Size())]
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, _Size(values=1)))
            # An alias inside its own anchor would expand forever.
            anchors[event.anchor] = _Size(levels=MAX_DEPTH + 1)
            size = _Size()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size = begun.pop()
            size.levels += 1
            anchors[anchor] = size
        elif isinstance(event, yaml.ScalarEvent):
            # 1:1:1 is a number too, and takes quadratic time.
            plain = event.tag or not event.style
            if plain and len(event.value) > _MAX_DIGITS and re.fullmatch(r"[-+]?\d[\da-fA-Fx_:.]*", event.value):
                raise ParseLimitError(_DIGITS_LIMIT)
            size = anchors[event.anchor] = _Size(1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if not aliases:
                raise ParseError("uses an alias (*name); write the value out")
            size = anchors.get(event.anchor, _Size())
        else:
            continue
        holder = begun[-1][1]
        holder.values += size.values
        holder.characters += size.characters
        holder.levels = max(holder.levels, size.levels)
        if len(begun) - 1 + size.levels > MAX_DEPTH:
            raise ParseLimitError(_DEPTH_LIMIT)
        # Here a key counts too.
        if sum(node.values for _, node in begun) > 2 * MAX_SETTINGS:
            raise ParseLimitError(f"{MAX_SETTINGS:,} values")
        if holder.characters > MAX_TEXT_LENGTH:
            raise ParseLimitError("64 MiB, with its aliases written out")


@dataclass(frozen=True)
class EnvLine:
    number: int
    width: int
    # Empty for a line that is malformed.
    name: str
    # None for a name with no `=`.
    value: str | None


def parse_env(text: str) -> Iterator[EnvLine]:
    """Yield each line except blanks and comments. `$NAME` is not expanded."""
    from dotenv.parser import parse_stream

    if len(text) > _MAX_ENV_LENGTH:
        raise ParseLimitError("1 MiB for an env file")
    text = remove_invisible(text)
    if _BLANKS.search(text):
        raise ParseLimitError("1,000 spaces in a row")
    for line in parse_stream(io.StringIO(text)):
        if line.error or line.key:
            written = line.original.string
            number = line.original.line + written[: -len(written.lstrip())].count("\n")
            name = line.key if line.key and _ENV_NAME.fullmatch(line.key) else ""
            value = "" if line.error else line.value
            yield EnvLine(number, len(written.strip().partition("\n")[0]), name, value)


def remove_invisible(text: str) -> str:
    """Remove the invisible characters that a web page or a word processor leaves in pasted text."""
    return text.translate(_INVISIBLE)
