"""Measures text against a chat's length limit, and cuts it to fit."""

import string

from portside.plan.manifest import ChannelManifest

# Agents split anything longer, whatever the provider takes, and nobody reads more on a phone.
MAX_LENGTH = 4000
_MARGIN = 100
_ELLIPSIS = "…"
_MAX_WORD_LENGTH = 30
# What an agent adds when it escapes a character: a backslash, or an HTML entity or tag.
_ESCAPES = dict.fromkeys(string.punctuation, 1) | dict.fromkeys("&<>\"'\n", 5)


def get_max_length(manifest: ChannelManifest) -> int:
    """Return the greatest `escaped_length` that the channel accepts as one message."""
    # One unit of UTF-16 is at most three bytes of UTF-8.
    units = manifest.text_limit // 3 if manifest.text_unit == "utf-8" else manifest.text_limit
    return min(units, MAX_LENGTH) - _MARGIN


def escaped_length(text: str) -> int:
    """Return the length in UTF-16 units that the text has once an agent has escaped it."""
    return sum(2 if character > "\uffff" else 1 + _ESCAPES.get(character, 0) for character in text)


def trim(text: str, limit: int) -> str:
    """Cut the text to `limit`, between words if possible, and never inside what a reader sees as one character."""
    if len(text) <= limit and escaped_length(text) <= limit:
        return text
    # regex is slow to load, and most texts fit.
    import regex

    end, left = 0, limit - len(_ELLIPSIS)
    for grapheme in regex.finditer(r"\X", text):
        if (left := left - escaped_length(grapheme[0])) < 0:
            break
        end = grapheme.end()
    space = text.rfind(" ", max(end - _MAX_WORD_LENGTH, 0), end + 1)
    return text[: space if space > 0 else end].rstrip(" \n_") + _ELLIPSIS if limit > 0 else ""
