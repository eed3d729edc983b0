"""Names what a copy from a web page or a chat leaves in a document, since an editor does not show most of that."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from portside.parsing import documents
from portside.parsing.documents import ParseError, ParseSyntaxError

_FENCE = re.compile(r"(?:\A\s*|^)(```|~~~)", re.MULTILINE)
_LAST_COMMA = re.compile(r",\s*[}\]]")
_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
# YAML needs a true space in the indentation, and after a key's colon or an item's dash.
_YAML_NO_BREAK = re.compile(rf"^ *(?:- +)*(?:-|[\w.-]+:)?([{_NO_BREAK_SPACES}])", re.MULTILINE)

Parsed = TypeVar("Parsed")


class PasteError(ParseError):
    """The message names the cause and its line, and the remedy says how to remove it."""


def parse_naming_cause(text: str, parse: Callable[[str], Parsed]) -> Parsed:
    try:
        return parse(text)
    except ParseSyntaxError as error:
        raise find_cause(text, error) or error from None


def parse_yaml(text: str, parse: Callable[[str], Any] = documents.parse_yaml) -> Any:
    """Parse YAML, which takes a no-break space for a letter, and may then give other settings with no error."""
    found = _YAML_NO_BREAK.search(text)
    try:
        document = parse(text)
    except ParseSyntaxError as error:
        lines = text.split("\n")
        if found and _count_lines(text, found.end()) <= error.line and not _FENCE.search(text):
            raise _no_break_error(_count_lines(text, found.end())) from None
        if re.match(r"[ -]*\t", "".join(lines[error.line - 1 : error.line])):
            raise _tab_error(error.line) from None
        raise find_cause(text, error) or error from None
    if found and _has_misread_key(document):
        raise _no_break_error(_count_lines(text, found.end()))
    return document


def _has_misread_key(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_YAML_NO_BREAK.match(str(key)) or _has_misread_key(item) for key, item in value.items())
    if isinstance(value, list):
        return any(map(_has_misread_key, value))
    # A key and its value have become one text. A block of prose, which may hold anything, has line breaks.
    return isinstance(value, str) and "\n" not in value and bool(_YAML_NO_BREAK.match(value))


def find_cause(text: str, error: ParseSyntaxError) -> ParseError | None:
    if not text.strip():
        return ParseError("is empty", "Restore it from a backup.")
    if fence := _FENCE.search(text):
        reason = f"has a Markdown fence ({fence[1]}) at line {_count_lines(text, fence.end())}"
        return PasteError(reason, "Delete the fence's two lines, and any text outside them.")
    at = sum(len(line) + 1 for line in text.split("\n")[: error.line - 1]) + error.column - 1
    character, before = text[at : at + 1], text[:at].rstrip()
    if text.startswith("//", at):
        return PasteError(f"has a comment at line {error.line}", "Delete it, since JSON takes none.")
    # Python 3.13 points at the comma, and older ones at the bracket.
    if comma := _LAST_COMMA.match(text, at if character == "," else len(before) - 1):
        reason = f"has a comma after the last item, at line {_count_lines(text, comma.start())}"
        return PasteError(reason, "Delete that comma.")
    if character == "\t":
        return _tab_error(error.line)
    if character and character in _NO_BREAK_SPACES:
        return _no_break_error(error.line)
    if character and character in "\u2018\u2019\u201c\u201d":
        return PasteError(f"has a curly quote at line {error.line}", 'Replace each with a straight one (").')
    return None


def _count_lines(text: str, end: int) -> int:
    return text.count("\n", 0, end) + 1


def _tab_error(line: int) -> ParseError:
    return PasteError(f"has a tab at line {line}", "Replace it with spaces.")


def _no_break_error(line: int) -> ParseError:
    return PasteError(f"has a no-break space at line {line}", "Replace each with an ordinary space.")
