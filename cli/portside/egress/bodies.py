"""A request's body, as it is to be sent on: streamed, or read first where a guard or a swap needs its fields."""

import secrets
from collections.abc import AsyncIterator, Callable
from email.message import Message

from multidict import CIMultiDict

from portside.egress import fields, multipart
from portside.egress.gate import Call, Denial
from portside.egress.guard import Inspection
from portside.egress.headers import listed
from portside.egress.limits import Limits
from portside.egress.policy import SlotKind
from portside.egress.server import Request

Content = bytes | AsyncIterator[bytes] | None

_FORM, _JSON, _MULTIPART = "application/x-www-form-urlencoded", "application/json", "multipart/form-data"
_IN_FORMS: tuple[SlotKind, ...] = ("form", "assertion")
# A checked body that ends within this is judged before the provider hears of the call at all.
_READ_AHEAD = 256 << 10


class Body:
    """Prepares one request's content, and sets the headers that describe it. `seen` is given each piece that comes."""

    def __init__(
        self,
        request: Request,
        headers: CIMultiDict[str],
        call: Call,
        inspection: Inspection,
        limits: Limits,
        seen: Callable[[bytes], None],
    ) -> None:
        self._request, self._headers, self._call, self._inspection = request, headers, call, inspection
        self._limits, self._seen = limits, seen
        # The query as it is to be sent, where a guard has written it anew.
        self.query: str | None = None
        self.begun = False
        # Why a streamed body was broken off. aiohttp reports only that it could not be sent.
        self.denial: Denial | None = None

    async def prepare(self) -> Content:
        if self._inspection.rule:
            with self._inspection.reading():
                content = await self._checked(scanned=self._inspection.rule.body == "scan")
        elif not self._request.body_exists:
            content = None
        elif any(map(self._call.swap.has, _IN_FORMS)) and self._media_type() == _FORM:
            content = self._call.swap.form(await self._whole())
        else:
            content = self._send(b"", self._pieces())
        if isinstance(content, bytes):
            self._headers["Content-Length"] = str(len(content))
        return content

    async def _checked(self, *, scanned: bool) -> Content:
        inspection, media_type = self._inspection, self._media_type()
        if not self._request.body_exists:
            if not scanned:
                self.query = fields.write_form(inspection.read_query() | await inspection.check_fields({}))
            return None
        if media_type is None:
            raise ValueError
        if scanned and media_type != _MULTIPART:
            # Or the provider could read the same bytes as a form, or in another character set.
            self._headers["Content-Type"] = _JSON
            return await self._read_ahead(self._scanned())
        self.query = fields.write_form(inspection.read_query())
        if media_type == _MULTIPART:
            return await self._read_ahead(self._rewritten())
        text = (await self._whole()).decode()
        if media_type == _FORM:
            self._headers["Content-Type"] = _FORM
            form = fields.write_form(await inspection.check_fields(fields.read_form(text)))
            return self._call.swap.form(form.encode())
        if (text and media_type != _JSON) or not isinstance(given := fields.read_json(text or "{}"), dict):
            raise ValueError
        self._headers["Content-Type"] = f"{_JSON}; charset=utf-8"
        return fields.as_text(await inspection.check_fields(given)).encode()

    def _media_type(self) -> str | None:
        """None unless it is beyond doubt. A provider that read a form as JSON could find a secret in a message."""
        types = [value.partition(";")[0].strip().lower() for value in listed(self._headers, "content-type")]
        return None if len(types) > 1 or "Content-Encoding" in self._headers else "".join(types)

    async def _scanned(self) -> AsyncIterator[bytes]:
        """Stay one piece behind, so that the provider never has the whole of a body that is refused."""
        scan, held = self._inspection.new_scan(), b""
        async for piece in self._pieces():
            scan(piece)
            if held:
                yield held
            held = piece
        scan(None)
        yield held

    def _rewritten(self) -> AsyncIterator[bytes]:
        guard, given = self._inspection.guard, Message()
        given["Content-Type"] = self._headers["Content-Type"]
        if not (guard and (old_boundary := given.get_boundary())):
            raise ValueError
        boundary = secrets.token_hex(16)
        self._headers["Content-Type"] = f"{_MULTIPART}; boundary={boundary}"
        self._headers.popall("Content-Length", None)
        never_files = (*guard.texts, *guard.parameters)
        return multipart.rewrite(self._pieces(), old_boundary, boundary, never_files, self._inspection.check_fields)

    async def _read_ahead(self, pieces: AsyncIterator[bytes]) -> Content:
        start = bytearray()
        async for piece in pieces:
            start += piece
            if len(start) > _READ_AHEAD:
                return self._send(bytes(start), self._refusing(pieces))
        return bytes(start)

    async def _refusing(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            with self._inspection.reading():
                async for piece in pieces:
                    yield piece
        except Denial as denial:
            self.denial = denial
            raise

    async def _whole(self) -> bytes:
        body = bytearray()
        async for piece in self._request.content.iter_any():
            body += piece
            if len(body) > self._limits.form:
                raise Denial(413, f"a form or JSON body for this host may have {self._limits.form} bytes at most.")
        return bytes(body)

    def _pieces(self) -> AsyncIterator[bytes]:
        async def read() -> AsyncIterator[bytes]:
            async for piece in self._request.content.iter_any():
                self._call.moved()
                self._seen(piece)
                yield piece

        self._request.meter.exempt(self._request.content)
        return read()

    async def _send(self, start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        if start:
            self.begun = True
            yield start
            del start
        async for piece in rest:
            self.begun = True
            yield piece
