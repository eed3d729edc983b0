"""Rewrites a multipart form as it streams: its files first, and then its other fields, once they are checked.

aiohttp's reader cannot do this, since it drops the unquoted file names that grammY writes.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from email.message import Message
from email.parser import HeaderParser

from portside.egress.fields import MAX_FIELDS, Fields, collect, to_pairs

_MAX_HEAD_BYTES = 8 << 10
_MAX_FIELDS_BYTES = 256 << 10
_NAME = re.compile(r"[\w.\[\]-]{1,200}", re.ASCII)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_UNSAFE_IN_FILE_NAME = re.compile(r'["\\;\x00-\x1f]')
_FieldCheck = Callable[[Fields], Awaitable[Fields]]


class _PartReader:
    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        # The first boundary has no line break before it.
        self._chunks, self._buffer = chunks, b"\r\n"

    async def iter_until(self, delimiter: bytes) -> AsyncIterator[bytes]:
        """Yield what comes before the delimiter, and consume the delimiter."""
        while (at := self._buffer.find(delimiter)) < 0:
            ready, self._buffer = self._buffer[: -len(delimiter)], self._buffer[-len(delimiter) :]
            if ready:
                yield ready
            await self._fill()
        ready, self._buffer = self._buffer[:at], self._buffer[at + len(delimiter) :]
        if ready:
            yield ready

    async def read(self, delimiter: bytes, limit: int) -> bytes:
        data = bytearray()
        async for chunk in self.iter_until(delimiter):
            data += chunk
            if len(data) > limit:
                raise ValueError
        return bytes(data)

    async def is_at_end(self) -> bool:
        while len(self._buffer) < 2:
            await self._fill()
        return self._buffer.startswith(b"--")

    async def _fill(self) -> None:
        if (chunk := await anext(self._chunks, None)) is None:
            raise ValueError
        self._buffer += chunk


async def rewrite(
    chunks: AsyncIterator[bytes], old_boundary: str, boundary: str, text_fields: Collection[str], check: _FieldCheck
) -> AsyncIterator[bytes]:
    """Yield the new form. If the old one is malformed (ValueError) or `check` raises, the new one stays unfinished."""
    reader, delimiter = _PartReader(chunks), f"\r\n--{old_boundary}".encode()
    texts: list[tuple[str, str]] = []
    remaining = _MAX_FIELDS_BYTES
    await reader.read(delimiter, _MAX_HEAD_BYTES)
    while not await reader.is_at_end():
        head = HeaderParser().parsestr((await reader.read(b"\r\n\r\n", _MAX_HEAD_BYTES)).decode().lstrip())
        name, file_name = head.get_param("name", header="content-disposition"), head.get_filename()
        if not isinstance(name, str) or not _NAME.fullmatch(name) or len(texts) > MAX_FIELDS:
            raise ValueError
        if file_name is None or name.lower() in text_fields:
            text = await reader.read(delimiter, remaining)
            texts.append((name, text.decode()))
            remaining -= len(text)
            continue
        yield _build_file_head(boundary, name, file_name, head)
        async for chunk in reader.iter_until(delimiter):
            yield chunk
        yield b"\r\n"
    for name, value in to_pairs(await check(collect(texts))):
        yield f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'.encode()
    yield f"--{boundary}--\r\n".encode()


def _build_file_head(boundary: str, name: str, file_name: str, head: Message) -> bytes:
    kind = head.get_content_type()
    # A provider may look for more fields inside a part of these types.
    is_plain = "Content-Type" in head and _MEDIA_TYPE.fullmatch(kind) and not re.search("multipart|urlencoded", kind)
    return (
        f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"; '
        f'filename="{_UNSAFE_IN_FILE_NAME.sub("_", file_name) or "file"}"\r\n'
        f"Content-Type: {kind if is_plain else 'application/octet-stream'}\r\n\r\n"
    ).encode()
