"""A provider may echo a secret. On the way back it becomes its placeholder again."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

from portside.egress.policy import Credential
from portside.egress.swap import in_path

# A local model's key is often a word such as `ollama`, and replacing that would garble the model's answers.
_SHORTEST = 8

_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    in_path,
    quote,
    quote_plus,
    lambda text: quote(text, safe=""),
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), quote(text, safe="")),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
)


def _spellings(credential: Credential) -> Iterator[tuple[bytes, bytes]]:
    """Each way to write the secret, with what takes its place."""
    pairs = [(credential.secret, credential.placeholder)]
    if any(slot.kind in ("header", "basic") for slot in credential.slots):
        secret = credential.secret.encode()
        # Of the same length, so that the base64 round it still decodes.
        placeholder = _fitted(credential.placeholder.encode(), secret)
        pairs += [(_in_base64(secret, offset), _in_base64(placeholder, offset)) for offset in range(3)]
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
        self._substitutes: dict[bytes, bytes] = {}
        for credential in credentials:
            for secret, placeholder in _spellings(credential) if len(credential.secret) >= _SHORTEST else ():
                self._substitutes.setdefault(secret, _fitted(placeholder, secret) if keep_length else placeholder)
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(self._substitutes, key=len, reverse=True))))
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._substitutes[found[0]], data) if self._occurs_in(data) else data

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def feed(self, chunk: bytes) -> bytes:
        """Scrub the next part of a stream. Only a tail that could begin a secret is held back."""
        data = self._held + chunk
        hold = self._unfinished(data, 0)
        for found in self._pattern.finditer(data) if self._occurs_in(data) else ():
            if found.start() < hold < found.end():
                hold = self._unfinished(data, found.end())
        self._held = data[hold:]
        return self.whole(data[:hold])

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
