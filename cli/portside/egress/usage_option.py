"""Asks a Chat Completions stream for its token counts where the agent did not, and keeps the answer from the agent."""

import re
from collections.abc import AsyncIterator

from multidict import CIMultiDict

from portside.egress.bodies import BodyContent
from portside.egress.enforcer import ProxiedCall
from portside.egress.usage_ledger import get_ledger
from portside.egress.usage_meter import UsageMeter

# It goes last, since a parser keeps the last of two keys.
_OPTION = b',"stream_options":{"include_usage":true}'
_REFUSED = (400, 422)
# A client that did not ask for this event may fail on its empty list of choices.
_USAGE_EVENT = re.compile(rb'^data:(?=.*"choices": ?\[\])(?=.*"usage": ?\{).*\n(?:\r?\n)?', re.MULTILINE)
_MAX_LINE_BYTES = 16 << 10
_MAX_HELD_BYTES = 256 << 10


class UsageOption:
    def __init__(self, call: ProxiedCall, meter: UsageMeter, path: str, headers: CIMultiDict[str]) -> None:
        self._meter, self._headers, self._endpoint = meter, headers, call.endpoint
        is_chat = bool(meter.servers) and path.endswith("/completions") and "Content-Encoding" not in headers
        self._refusing = get_ledger(call.enforcer).refusing_options if is_chat else set()
        self._is_known_refused = call.endpoint in self._refusing
        self.applies = is_chat and not self._is_known_refused
        self.is_added = False
        self._line = b""

    def add_to(self, body: BodyContent) -> BodyContent:
        if not self.applies or body is None:
            return body
        if isinstance(body, bytes):
            body = self._append(body)
            self._headers["Content-Length"] = str(len(body))
            return body
        if length := self._headers.get("Content-Length"):
            self._headers["Content-Length"] = str(int(length) + len(_OPTION))
        return self._stream(body, padding=b" " * len(_OPTION) if length else b"")

    def _append(self, end: bytes) -> bytes:
        request = self._meter.request
        self.is_added = request.streams and not request.asks_for_usage and end.rstrip().endswith(b"}")
        return end.rstrip()[:-1] + _OPTION + end[len(end.rstrip()) - 1 :] if self.is_added else end

    async def _stream(self, chunks: AsyncIterator[bytes], padding: bytes) -> AsyncIterator[bytes]:
        """The length is sent before the body shows whether it needs the option, so spaces may take its place."""
        previous = b""
        async for chunk in chunks:
            # The option goes before the last brace, and the line break after that may come alone.
            if chunk.isspace() and len(previous) < _MAX_HELD_BYTES:
                previous += chunk
                continue
            if previous:
                yield previous
            previous = chunk
        end = self._append(previous)
        yield end if self.is_added else end + padding

    def take_back(self, status: int) -> bool:
        """Return True if the provider may have refused the call for the option. Later calls then go without it."""
        if not (self.is_added and status in _REFUSED):
            return False
        self.is_added, self._is_known_refused = False, True
        self._refusing.add(self._endpoint)
        return True

    def finish(self) -> None:
        """Go on leaving the option out only while the server gives its counts unasked."""
        if self._is_known_refused and not self._meter.is_counted:
            self._refusing.discard(self._endpoint)

    def hide_answer(self, chunk: bytes, status: int, *, last: bool) -> bytes:
        if not self.is_added:
            return chunk
        if status in _REFUSED and b"stream_options" in chunk:
            # The body was too large to keep and send again, so this helps only the agent's next try.
            self._refusing.add(self._endpoint)
        text = self._line + chunk
        end = len(text) if last else text.rfind(b"\n") + 1
        end = len(text) if len(text) - end > _MAX_LINE_BYTES else end
        text, self._line = text[:end], text[end:]
        return _USAGE_EVENT.sub(b"", text)
