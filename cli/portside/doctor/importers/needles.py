"""Finds an install's secrets in its files, in each spelling and inside gzip and zstd, and blanks them out."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO
from urllib.parse import quote

import zstandard

# Anything shorter is a stand-in such as `ollama`, and blanking it would spoil ordinary text.
SHORTEST_SECRET = 8
ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b\x08"
_CHUNK = 1 << 20
_ALWAYS_UNPACKED, _GREATEST_RATIO = 64 << 20, 100
UNPACKING_LIMIT = f"the limit of 64 MiB and {_GREATEST_RATIO} times its size"


class Unsearchable(Exception):
    """It unpacks past the limit, so it may hold a secret."""


class Needles:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.forms = sorted({form for secret in secrets for form in _forms(secret)}, key=len, reverse=True)

    def held_by(self, content: bytes) -> bool:
        return any(form in content for form in self.forms)

    def blank(self, content: bytes) -> bytes:
        """To the same length, so that offsets into it stay true."""
        for form in self.forms:
            content = content.replace(form, b"*" * len(form))
        return content

    def found_in(self, chunks: Iterable[bytes]) -> bool:
        tail = b""
        for chunk in chunks if self.forms else ():
            if self.held_by(tail := tail + chunk):
                return True
            tail = tail[-len(self.forms[0]) :]
        return False

    def blanked(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        tail, overlap = b"", len(self.forms[0])
        for chunk in chunks:
            content = self.blank(tail + chunk)
            yield content[:-overlap]
            tail = content[-overlap:]
        yield tail

    def blank_cell(self, cell: bytes) -> bytes:
        """A database stores long messages compressed."""
        if not (cell.startswith(ZSTD) and self.found_in(unpacked(io.BytesIO(cell)))):
            return self.blank(cell)
        compressor = zstandard.ZstdCompressor().compressobj(sum(map(len, unpacked(io.BytesIO(cell)))))
        return b"".join([*map(compressor.compress, self.blanked(unpacked(io.BytesIO(cell)))), compressor.flush()])


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK):
        yield chunk


def unpacked(file: IO[bytes]) -> Iterator[bytes]:
    """Nothing for a file that is not compressed. Of a damaged one, all that comes before the damage."""
    left = max(_ALWAYS_UNPACKED, _GREATEST_RATIO * file.seek(0, os.SEEK_END))
    file.seek(0)
    start = file.read(len(ZSTD))
    file.seek(0)
    if start == ZSTD:
        read = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False).read1
    elif start.startswith(_GZIP):
        read = gzip.GzipFile(fileobj=file, mode="rb").read1
    else:
        return
    with suppress(OSError, EOFError, zlib.error, zstandard.ZstdError):
        while chunk := read(_CHUNK):
            if (left := left - len(chunk)) < 0:
                raise Unsearchable
            yield chunk


def _forms(secret: str) -> set[bytes]:
    """As it is, inside JSON (once and twice), in a URL, and as Windows saves it."""
    secret = secret.strip().encode(errors="replace").decode()
    if len(secret) < SHORTEST_SECRET:
        return set()
    escaped = json.dumps(secret)[1:-1]
    texts = (secret, escaped, json.dumps(escaped)[1:-1], quote(secret, safe=""))
    return {text.encode() for text in texts} | {secret.encode("utf-16-le")[:-1]}
