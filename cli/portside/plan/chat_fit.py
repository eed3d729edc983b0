"""How much text a chat takes, and where text may be cut."""

import string
import unicodedata

from portside.plan.manifest import Manifest

# Agents split anything longer, whatever the provider takes, and nobody reads more on a phone.
LONGEST = 4000
_MARGIN = 100
_ELLIPSIS = "…"
_LONGEST_WORD = 30
_JOINERS = "\u200c\u200d"
_VIRAMA = 9
# What an agent adds when it escapes a character: a backslash, or an HTML entity or tag.
_ESCAPES = dict.fromkeys(string.punctuation, 1) | dict.fromkeys("&<>\"'\n", 5)


def room_in(manifest: Manifest) -> int:
    """The greatest `weight` that the channel takes as one message."""
    # One unit of UTF-16 is at most three bytes of UTF-8.
    units = manifest.text_limit // 3 if manifest.text_unit == "utf-8" else manifest.text_limit
    return min(units, LONGEST) - _MARGIN


def weight(text: str) -> int:
    """Its UTF-16 units once an agent has escaped it."""
    return sum(map(_weight_of, text))


def _weight_of(character: str) -> int:
    return 2 if character > "\uffff" else 1 + _ESCAPES.get(character, 0)


def trim(text: str, room: int) -> str:
    """Cut between words if it can, and never inside what a reader sees as one character."""
    if len(text) <= room and weight(text) <= room:
        return text
    end, left = 0, room - len(_ELLIPSIS)
    while (left := left - _weight_of(text[end])) >= 0:
        end += 1
    space = text.rfind(" ", max(end - _LONGEST_WORD, 0), end + 1)
    end = space if space > 0 else end
    while end and _joined(text, end):
        end -= 1
    if _is_flag_half(text[end]):
        start = end
        while start and _is_flag_half(text[start - 1]):
            start -= 1
        end -= (end - start) % 2
    return text[:end].rstrip(" \n_") + _ELLIPSIS if room > 0 else ""


def _joined(text: str, at: int) -> bool:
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
