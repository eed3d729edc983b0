"""Removes every secret that this process has seen from other programs' text, as a last line of defence."""

import re
from urllib.parse import quote

# Anything shorter would blank out ordinary words.
_MIN_LENGTH = 6
_MAX_QUOTE_LENGTH = 240
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_secrets: set[str] = set()
_by_prefix: dict[str, set[str]] = {}


def register_secret(secret: str) -> str:
    if len(secret) >= _MIN_LENGTH:
        for spelling in (secret, quote(secret, safe="", errors="replace")):
            _by_prefix.setdefault(spelling[:_MIN_LENGTH], set()).add(spelling)
            _secrets.add(spelling)
    return secret


def redact(text: str) -> str:
    """Remove secrets, and the control characters that could drive a terminal."""
    for secret in sorted(_find_candidates(text), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return _CONTROLS.sub("", text)


def _find_candidates(text: str) -> set[str]:
    """Return the secrets that may be in the text. Trying thousands of secrets on every line would be too slow."""
    if len(_secrets) <= len(text):
        return _secrets
    starts = {text[at : at + _MIN_LENGTH] for at in range(len(text))}
    return _secrets.intersection(set().union(*(_by_prefix.get(start, ()) for start in starts)))


def quote_redacted(message: str) -> str:
    """Quote a provider's message on one short line. It is cut after redaction, which would miss half a secret."""
    line = " ".join(redact(message).split())
    return f'"{line[:_MAX_QUOTE_LENGTH]}{"..." * (len(line) > _MAX_QUOTE_LENGTH)}"'
