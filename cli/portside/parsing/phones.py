"""Parses lists of phone numbers as people write them."""

import re
import unicodedata

# A space separates two numbers only before a `+` or `*`, or between two that are each written in one piece.
_SEPARATOR = re.compile(r"[,;\n\u3001\[\]\"']|\s(?=\(?\+|\*)|(?<=\*)\s|(?<=[0-9]{9})\s+(?=[0-9]{9})")
_PUNCTUATION = re.compile(r"\(0\)|[\s()./\u2010-\u2015\u2212-]")
_ADDRESS = re.compile(r"([0-9]+)(?::[0-9]+)?@[a-z.]+\.(?:net|us)")


def split_phones(text: str) -> list[str]:
    entries = (entry.strip() for entry in _SEPARATOR.split(unicodedata.normalize("NFKC", text)))
    return list(filter(None, entries))


def to_e164(entry: str) -> str | None:
    """Return the number as `+` and digits, or None if it is invalid or may lack its country code."""
    if address := _ADDRESS.fullmatch(entry):
        entry = address[1]
    compact = _PUNCTUATION.sub("", entry)
    # Read as international, (555) 010-0199 would admit somebody in Brazil.
    prefix = r"(?:\+|00)?" if compact == entry else r"(?:\+|00)"
    number = re.fullmatch(rf"{prefix}([1-9][0-9]{{6,14}})", compact)
    return f"+{number[1]}" if number else None
