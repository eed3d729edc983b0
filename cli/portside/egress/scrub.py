"""A provider may echo a secret. On the way back it becomes its placeholder again."""

import json
import re
from collections.abc import Callable, Iterable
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


class Scrubber:
    """With `keep_length`, the placeholder is cut or padded to fit, for a body whose length has been announced."""

    def __init__(self, credentials: Iterable[Credential], *, keep_length: bool = False) -> None:
        self._substitutes: dict[bytes, bytes] = {}
        for credential in credentials:
            for spell in _SPELLINGS if len(credential.secret) >= _SHORTEST else ():
                secret, placeholder = spell(credential.secret).encode(), spell(credential.placeholder).encode()
                fitted = placeholder[: len(secret)].ljust(len(secret), b"*")
                self._substitutes.setdefault(secret, fitted if keep_length else placeholder)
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
