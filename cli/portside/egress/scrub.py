"""A provider may echo a secret. On the way back it becomes its placeholder again."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

from portside.egress.policy import Credential
from portside.egress.swap import in_field, in_path

# A local model's key is often a word such as `ollama`, and replacing that would garble the model's answers.
_SHORTEST = 8

_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    in_path,
    quote,
    quote_plus,
    in_field,
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), in_field(text)),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
)


@lru_cache(maxsize=32)
def _table(
    secrets: tuple[tuple[str, str, bool], ...], keep_length: bool
) -> tuple[dict[bytes, bytes], re.Pattern[bytes]]:
    """What takes the place of each spelling, and a pattern for them all. Every reply and frame needs one."""
    substitutes: dict[bytes, bytes] = {}
    for each in secrets:
        for secret, placeholder in _spellings(*each):
            substitutes.setdefault(secret, _fitted(placeholder, secret) if keep_length else placeholder)
    return substitutes, re.compile(b"|".join(map(re.escape, sorted(substitutes, key=len, reverse=True))))


def _spellings(secret: str, placeholder: str, in_header: bool) -> Iterator[tuple[bytes, bytes]]:
    """Each way to write the secret, with what takes its place."""
    # As it went out in a URL too, which a redirect to a sign-in page quotes once more.
    pairs = [(sent(secret), sent(placeholder)) for sent in (str, in_path, in_field)]
    if in_header:
        # Of the same length, so that the base64 round it still decodes.
        fitted = _fitted(placeholder.encode(), secret.encode())
        pairs += [(_in_base64(secret.encode(), offset), _in_base64(fitted, offset)) for offset in range(3)]
    for real, held in pairs:
        for spell in _SPELLINGS:
            yield spell(real).encode(), spell(held).encode()


def _fitted(placeholder: bytes, secret: bytes) -> bytes:
    return placeholder[: len(secret)].ljust(len(secret), b"*")


def _in_base64(data: bytes, offset: int) -> str:
    """The letters that only `data` decides, when it begins `offset` bytes into a group of three."""
    return base64.b64encode(bytes(offset) + data).decode()[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]


class Scrubber:
    """With `keep_length`, the placeholder is cut or padded to fit, for a body whose length has been announced."""

    def __init__(self, credentials: Iterable[Credential], *, keep_length: bool = False) -> None:
        secrets = tuple(
            (each.secret, each.placeholder, any(slot.kind in ("header", "basic") for slot in each.slots))
            for each in credentials
            if len(each.secret) >= _SHORTEST
        )
        self._substitutes, self._pattern = _table(secrets, keep_length)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._substitutes[found[0]], data) if self._occurs_in(data) else data

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def feed(self, chunk: bytes) -> bytes:
        """Scrub the next part of a stream. Only a tail that could begin a secret is held back."""
        data = self._held + chunk
        hold = self._unfinished(data, 0)
        occurs = self._occurs_in(data)
        for found in self._pattern.finditer(data) if occurs else ():
            if found.start() < hold < found.end():
                hold = self._unfinished(data, found.end())
        self._held = data[hold:]
        return self.whole(data[:hold]) if occurs else data[:hold]

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self.whole(held)

    def _occurs_in(self, data: bytes) -> bool:
        return any(secret in data for secret in self._substitutes)

    def _unfinished(self, data: bytes, start: int) -> int:
        """Where the longest tail begins that more data could make into a secret."""
        earliest = len(data)
        for secret in self._substitutes:
            at = data.find(secret[0], max(start, len(data) - len(secret) + 1), earliest)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return earliest
