"""A request's body, as it is to be sent on: streamed, or read first where a guard or a swap needs its fields."""

import secrets
from collections.abc import AsyncIterator, Callable
from email.message import Message

from multidict import CIMultiDict

from portside.egress import fields, multipart
from portside.egress.enforcer import ProxiedCall, ProxyRefusal
from portside.egress.guard import CallInspector
from portside.egress.headers import split_header
from portside.egress.limits import ProxyLimits
from portside.egress.policy import SlotKind
from portside.egress.server import MeteredRequest

BodyContent = bytes | AsyncIterator[bytes] | None

_FORM, _JSON, _MULTIPART = "application/x-www-form-urlencoded", "application/json", "multipart/form-data"
_FORM_SLOTS: tuple[SlotKind, ...] = ("form", "assertion")
# A checked body that ends within this is judged before the provider hears of the call at all.
_READ_AHEAD = 256 << 10


class RequestBody:
    """Prepares one request's content, and sets the headers that describe it. `seen` is given each piece that comes."""

    def __init__(
        self,
        request: MeteredRequest,
        headers: CIMultiDict[str],
        call: ProxiedCall,
        inspector: CallInspector,
        limits: ProxyLimits,
        on_chunk: Callable[[bytes], None],
    ) -> None:
        self._request, self._headers, self._call, self._inspector = request, headers, call, inspector
        self._limits, self._on_chunk = limits, on_chunk
        # The query as it is to be sent, where a guard has written it anew.
        self.query: str | None = None
        self.started = False
        # Why a streamed body was broken off. aiohttp reports only that it could not be sent.
        self.refusal: ProxyRefusal | None = None

    async def prepare(self) -> BodyContent:
        if self._inspector.rule:
            with self._inspector.refuse_malformed():
                content = await self._inspect(scanned=self._inspector.rule.body == "scan")
        elif not self._request.body_exists:
            content = None
        elif any(map(self._call.injector.has_slot, _FORM_SLOTS)) and self._get_media_type() == _FORM:
            content = self._call.injector.inject_form(await self._read_all())
        else:
            content = self._stream(b"", self._read_chunks())
        if isinstance(content, bytes):
            self._headers["Content-Length"] = str(len(content))
        return content

    async def _inspect(self, *, scanned: bool) -> BodyContent:
        inspection, media_type = self._inspector, self._get_media_type()
        if not self._request.body_exists:
            if not scanned:
                self.query = fields.encode_form(inspection.read_query() | await inspection.check_fields({}))
            return None
        if media_type is None:
            raise ValueError
        if scanned and media_type != _MULTIPART:
            # Or the provider could read the same bytes as a form, or in another character set.
            self._headers["Content-Type"] = _JSON
            return await self._read_ahead(self._scan_json())
        self.query = fields.encode_form(inspection.read_query())
        if media_type == _MULTIPART:
            return await self._read_ahead(self._rewrite_multipart())
        text = (await self._read_all()).decode()
        if media_type == _FORM:
            self._headers["Content-Type"] = _FORM
            form = fields.encode_form(await inspection.check_fields(fields.parse_form(text)))
            return self._call.injector.inject_form(form.encode())
        if (text and media_type != _JSON) or not isinstance(given := fields.parse_json(text or "{}"), dict):
            raise ValueError
        self._headers["Content-Type"] = f"{_JSON}; charset=utf-8"
        return fields.to_text(await inspection.check_fields(given)).encode()

    def _get_media_type(self) -> str | None:
        """None unless it is beyond doubt. A provider that read a form as JSON could find a secret in a message."""
        types = [value.partition(";")[0].strip().lower() for value in split_header(self._headers, "content-type")]
        return None if len(types) > 1 or "Content-Encoding" in self._headers else "".join(types)

    async def _scan_json(self) -> AsyncIterator[bytes]:
        """Stay one piece behind, so that the provider never has the whole of a body that is refused."""
        scan, held = self._inspector.start_scan(), b""
        async for piece in self._read_chunks():
            scan(piece)
            if held:
                yield held
            held = piece
        scan(None)
        yield held

    def _rewrite_multipart(self) -> AsyncIterator[bytes]:
        guard, given = self._inspector.guard, Message()
        given["Content-Type"] = self._headers["Content-Type"]
        if not (guard and (old_boundary := given.get_boundary())):
            raise ValueError
        boundary = secrets.token_hex(16)
        self._headers["Content-Type"] = f"{_MULTIPART}; boundary={boundary}"
        self._headers.popall("Content-Length", None)
        never_files = (*guard.text_fields, *guard.parameters)
        return multipart.rewrite(self._read_chunks(), old_boundary, boundary, never_files, self._inspector.check_fields)

    async def _read_ahead(self, chunks: AsyncIterator[bytes]) -> BodyContent:
        start = bytearray()
        async for piece in chunks:
            start += piece
            if len(start) > _READ_AHEAD:
                return self._stream(bytes(start), self._record_refusal(chunks))
        return bytes(start)

    async def _record_refusal(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            with self._inspector.refuse_malformed():
                async for piece in chunks:
                    yield piece
        except ProxyRefusal as denial:
            self.refusal = denial
            raise

    async def _read_all(self) -> bytes:
        body = bytearray()
        async for piece in self._request.content.iter_any():
            body += piece
            if len(body) > self._limits.form_bytes:
                raise ProxyRefusal(
                    413, f"a form or JSON body for this host may have {self._limits.form_bytes} bytes at most."
                )
        return bytes(body)

    def _read_chunks(self) -> AsyncIterator[bytes]:
        async def read() -> AsyncIterator[bytes]:
            async for piece in self._request.content.iter_any():
                self._call.touch()
                self._on_chunk(piece)
                yield piece

        self._request.meter.exempt(self._request.content)
        return read()

    async def _stream(self, start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        if start:
            self.started = True
            yield start
            del start
        async for piece in rest:
            self.started = True
            yield piece
