"""A last guard: every secret that this process has seen is blanked out of foreign text."""

import re
from urllib.parse import quote

# Anything shorter would blank out ordinary words.
_SHORTEST = 6
_LONGEST_QUOTE = 240
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_seen: set[str] = set()
_by_start: dict[str, set[str]] = {}


def remember(secret: str) -> str:
    if len(secret) >= _SHORTEST:
        for spelling in (secret, quote(secret, safe="", errors="replace")):
            _by_start.setdefault(spelling[:_SHORTEST], set()).add(spelling)
            _seen.add(spelling)
    return secret


def redact(text: str) -> str:
    """Remove secrets, and the control characters that could drive a terminal."""
    for secret in sorted(_suspects(text), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return _CONTROLS.sub("", text)


def _suspects(text: str) -> set[str]:
    """A fleet has thousands of secrets, and trying each on every line would take their square."""
    if len(_seen) <= len(text):
        return _seen
    starts = {text[at : at + _SHORTEST] for at in range(len(text))}
    return _seen.intersection(set().union(*(_by_start.get(start, ()) for start in starts)))


def quoted(words: str) -> str:
    """A provider's own words, as one short line. They are cut after the blanking, since half a secret would pass."""
    line = " ".join(redact(words).split())
    return f'"{line[:_LONGEST_QUOTE]}{"..." * (len(line) > _LONGEST_QUOTE)}"'
