"""Cleans and validates pasted tokens. Errors never quote a token."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from portside.errors import UsageError

MAX_SECRET_BYTES = 16 * 1024

_MIN_TOKEN_LENGTH = 16
_PASTE_MARKERS = re.compile(r"(?:\x1b|\^\[)?\[20[01]~")
# The lookbehind anchors the match at the first space, which avoids quadratic time on a long run of spaces.
_LINE_WRAP = re.compile(r"(?<![ \t])[ \t]*[\r\n\u2028\u2029]\s*")
_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d"
_MASK = re.compile(r"\*{3}|[\u2022\u25cf\u2026]|\.{3}|REDACTED")
# How password managers, shells and templates name a secret that is kept elsewhere.
_REFERENCE = re.compile(
    r"(?i:op|bws?|pass|keeper|doppler|infisical|secrets?|sm|ssm|awssm|gcpsm|ref\+\w+)://"
    r"|(?i:vault|env|file|keychain|keyring|secretref):|arn:aws[\w-]*:(secretsmanager|ssm):|@Microsoft\.KeyVault\("
    r"|os\.environ/|ENC\[|\$[{(]|\{\{|\$[A-Z_][A-Z0-9_]*$|%[A-Z_][A-Z0-9_]*%$"
)


@dataclass(frozen=True)
class TokenFormat:
    """One service's kind of token."""

    name: str
    # The regex for a whole token, if known, and its description for users.
    pattern: str = ""
    shape: str = ""
    # The regex for a prefix that distinguishes the token from other services' tokens.
    signature: str = ""
    # The error for each value that is often pasted by mistake, by regex, and where to find the real token.
    mistakes: Mapping[str, str] = field(default_factory=dict, hash=False)
    source: str = ""


def strip_invisible(raw: str) -> str:
    """Remove surrounding quotes, and the invisible characters that a clipboard or a terminal adds."""
    text = "".join(char for char in _PASTE_MARKERS.sub("", raw) if unicodedata.category(char) != "Cf")
    return text.strip().strip(_QUOTES).strip()


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.match(text))


def refuse_reference(text: str, subject: str) -> None:
    if is_reference(text):
        remedy = "Give the secret itself. Its manager can fill the variable, as `op run -- portside ...` does."
        raise UsageError(f"{subject} is a reference to a secret, not the secret.", remedy)


def clean_token(raw: str, kind: TokenFormat, others: Iterable[TokenFormat] = ()) -> str:
    def refusal(reason: str, remedy: str = "Copy it again, and paste it once.") -> UsageError:
        return UsageError(f"The {kind.name} {reason}.", remedy)

    if len(raw.encode(errors="replace")) > MAX_SECRET_BYTES:
        raise refusal("is over the limit of 16 KiB for a secret", "Paste the token alone.")
    lines = _LINE_WRAP.split(strip_invisible(raw).translate(dict.fromkeys(map(ord, _NO_BREAK_SPACES))))
    token = "".join(lines)
    if not token:
        raise refusal("is empty", "Paste it; nothing shows but stars.")
    refuse_reference(token, f"The {kind.name}")
    if _MASK.search(token):
        raise refusal("is masked, so it is not the real one", "Reveal it where you got it, then copy it again.")
    if position := next((index for index, char in enumerate(token, 1) if not char.isascii()), 0):
        remedy = "Copy it from its source, not from a document or a picture."
        raise refusal(f"holds a look-alike or non-ASCII character at position {position}", remedy)
    for pattern, reason in kind.mistakes.items():
        if re.fullmatch(pattern, token):
            raise refusal(reason, kind.source)
    others = list(others)
    if not looks_secret(token, [kind]):
        for other in others:
            if other.name != kind.name and other.signature and re.match(other.signature, token):
                raise refusal(f"looks like another service's: {other.name}", f"Paste the {kind.name} here.")
    if _is_doubled(token, lines, kind, others):
        raise refusal("is doubled: it was pasted twice, or two were pasted together")
    if not token.isprintable() or " " in token:
        raise refusal("has a space or a control character inside")
    if kind.pattern and not re.fullmatch(kind.pattern, token):
        raise refusal("is not in the right form", f"It looks like {kind.shape}. Copy it again, whole.")
    return token


def _is_doubled(token: str, lines: list[str], kind: TokenFormat, others: list[TokenFormat]) -> bool:
    packed = re.sub(f"[ ,;{_QUOTES}]", "", token)
    if len(packed) >= _MIN_TOKEN_LENGTH and len(set(packed)) > 4 and packed in (packed + packed)[1:-1]:
        return True
    # After a wrap in its first few characters, the rest of one token can still look like a whole one.
    first, *later = " ".join(lines).split()
    if len(first) >= _MIN_TOKEN_LENGTH and any(looks_secret(part, [kind, *others]) for part in later):
        return True
    return bool(kind.signature) and len(re.findall(kind.signature, token)) > 1


def looks_secret(text: str, kinds: Iterable[TokenFormat]) -> bool:
    """Return True if the text starts like a token, and so must not be shown or stored unencrypted."""
    return any(kind.signature and re.match(kind.signature, text) for kind in kinds)
