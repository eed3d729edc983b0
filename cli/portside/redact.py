"""A last guard: every secret that this process has seen is blanked out of foreign text."""

import re
from urllib.parse import quote

# Anything shorter would blank out ordinary words.
_SHORTEST = 6
_LONGEST_QUOTE = 240
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_seen: set[str] = set()


def remember(secret: str) -> str:
    if len(secret) >= _SHORTEST:
        _seen.update((secret, quote(secret, safe="", errors="replace")))
    return secret


def redact(text: str) -> str:
    """Remove secrets, and the control characters that could drive a terminal."""
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return _CONTROLS.sub("", text)


def quoted(words: str) -> str:
    """A provider's own words, as one short line. They are cut after the blanking, since half a secret would pass."""
    line = " ".join(redact(words).split())
    return f'"{line[:_LONGEST_QUOTE]}{"..." * (len(line) > _LONGEST_QUOTE)}"'
