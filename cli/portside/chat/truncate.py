"""Measures text against a chat's length limit, and cuts it to fit."""

import string
import unicodedata

from portside.plan.manifest import ChannelManifest

# Agents split anything longer, whatever the provider takes, and nobody reads more on a phone.
MAX_LENGTH = 4000
_MARGIN = 100
_ELLIPSIS = "…"
_MAX_WORD_LENGTH = 30
_JOINERS = "\u200c\u200d"
_VIRAMA = 9
# What an agent adds when it escapes a character: a backslash, or an HTML entity or tag.
_ESCAPES = dict.fromkeys(string.punctuation, 1) | dict.fromkeys("&<>\"'\n", 5)


def get_max_length(manifest: ChannelManifest) -> int:
    """Return the greatest `escaped_length` that the channel accepts as one message."""
    # One unit of UTF-16 is at most three bytes of UTF-8.
    units = manifest.text_limit // 3 if manifest.text_unit == "utf-8" else manifest.text_limit
    return min(units, MAX_LENGTH) - _MARGIN


def escaped_length(text: str) -> int:
    """Return the length in UTF-16 units that the text has once an agent has escaped it."""
    return sum(map(_char_length, text))


def _char_length(character: str) -> int:
    return 2 if character > "\uffff" else 1 + _ESCAPES.get(character, 0)


def trim(text: str, limit: int) -> str:
    """Cut the text to `limit`, between words if possible, and never inside what a reader sees as one character."""
    if len(text) <= limit and escaped_length(text) <= limit:
        return text
    end, left = 0, limit - len(_ELLIPSIS)
    while (left := left - _char_length(text[end])) >= 0:
        end += 1
    space = text.rfind(" ", max(end - _MAX_WORD_LENGTH, 0), end + 1)
    end = space if space > 0 else end
    while end and _splits_grapheme(text, end):
        end -= 1
    if _is_flag_half(text[end]):
        start = end
        while start and _is_flag_half(text[start - 1]):
            start -= 1
        end -= (end - start) % 2
    return text[:end].rstrip(" \n_") + _ELLIPSIS if limit > 0 else ""


def _splits_grapheme(text: str, at: int) -> bool:
    before, after = text[at - 1], text[at]
    return (
        before in _JOINERS
        or after in _JOINERS
        or unicodedata.combining(before) == _VIRAMA
        or unicodedata.category(after).startswith("M")
        # Skin tones, the tags of a flag, Hangul's vowels and finals, and Thai and Lao AM.
        or "\U0001f3fb" <= after <= "\U0001f3ff"
        or "\U000e0020" <= after <= "\U000e007f"
        or "\u1160" <= after <= "\u11ff"
        or after in "\u0e33\u0eb3"
    )


def _is_flag_half(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"
