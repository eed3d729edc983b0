"""Finds invite codes in what providers send to the agent, since the agent is not trusted to report who sent one."""

import re
import time
import zlib
from collections.abc import Callable

from portside.domain.invites import LENGTH, PREFIX, find_codes
from portside.egress.enforcer import PolicyEnforcer, ProxiedCall
from portside.egress.policy import InviteMatch, InviteWatch

# A longer reply or frame is passed on unread.
MAX_SCAN_BYTES = 2 << 20
_MASKED_CODE = (PREFIX + "x" * LENGTH).encode()
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_WINDOW_BYTES = 8 << 20
_STEP = 64 << 10
# zstd's output cannot be capped, so its input is. This many bytes unpack to about 2 MiB at most.
_ZSTD_STEP = 64


class InviteReplyTap:
    """Buffers a watched reply until it is complete, and masks its codes. Any other reply passes straight through."""

    def __init__(self, call: ProxiedCall, path: str) -> None:
        self._enforcer = call.enforcer
        own = (watch for watch in call.enforcer.list_watches() if watch.owner in call.owners)
        self._watches = [watch for watch in own if watch.path and re.fullmatch(watch.path, path)]
        self._buffer = bytearray()

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        if not self._watches:
            return chunk
        self._buffer += chunk
        if len(self._buffer) > MAX_SCAN_BYTES:
            self._enforcer.events.log("A reply was too long to be searched for an invite's code.")
            self._watches = []
        elif not last:
            return b""
        body, self._buffer = bytes(self._buffer), bytearray()
        return _capture_codes(self._enforcer, self._watches, body)


class InviteSocketTap:
    """Reads the provider's side of one WebSocket."""

    def __init__(self, call: ProxiedCall) -> None:
        self._enforcer, self._call = call.enforcer, call
        self._decompressor: _Decompressor | None = None
        self._missed = False

    def feed_text(self, text: str) -> str:
        """Return the frame with its invite codes masked."""
        watches = self._filter_own(self._enforcer.find_watches(self._call.endpoint))
        if watches and len(text) <= MAX_SCAN_BYTES:
            return _capture_codes(self._enforcer, watches, text.encode()).decode()
        return text

    def feed_binary(self, frame: bytes) -> bool:
        """Scan a frame. Return False if the agent must reconnect: a compressed stream cannot be read midway."""
        watches = self._enforcer.find_watches(self._call.endpoint)
        if not watches:
            self._decompressor, self._missed = None, True
            return True
        if self._missed:
            return False
        self._decompressor = self._decompressor or _Decompressor()
        _capture_codes(self._enforcer, self._filter_own(watches), self._decompressor.decompress(frame))
        return True

    def _filter_own(self, watches: list[InviteWatch]) -> list[InviteWatch]:
        """Drop other owners' watches. If the host has a login slot, a socket that has not used it is another bot's."""
        needs_login = self._call.injector.has_slot("frame")
        return [watch for watch in watches if watch.owner in self._call.owners or not needs_login]


class _Decompressor:
    """Decompresses a zlib or zstd stream that is flushed after each message."""

    def __init__(self) -> None:
        self._unpack: Callable[[bytes], object] | None = None
        self._zlib = zlib.decompressobj()
        self._errors: tuple[type[Exception], ...] = (zlib.error,)
        self._message = bytearray()

    def decompress(self, frame: bytes) -> bytes:
        """Return the message, or b"" if it is too long or the stream has another format."""
        self._unpack = self._unpack or (self._start_zstd() if frame.startswith(_ZSTD_MAGIC) else self._inflate)
        try:
            self._unpack(frame)
        except self._errors:
            self._unpack = lambda _: None
        message, self._message = self._message, bytearray()
        return bytes(message) if len(message) <= MAX_SCAN_BYTES else b""

    def _append(self, data: bytes) -> int:
        if len(self._message) <= MAX_SCAN_BYTES:
            self._message += data
        return len(data)

    def _inflate(self, data: bytes) -> None:
        while not self._zlib.eof and self._append(self._zlib.decompress(data, _STEP)):
            data = self._zlib.unconsumed_tail
        if self._zlib.eof:
            # Each message is a stream of its own.
            self._zlib = zlib.decompressobj()

    def _start_zstd(self) -> Callable[[bytes], object]:
        import zstandard

        self._errors = (zstandard.ZstdError,)
        stream = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES).decompressobj()

        def unpack(data: bytes) -> None:
            for start in range(0, len(data), _ZSTD_STEP):
                self._append(stream.decompress(data[start : start + _ZSTD_STEP]))

        return unpack


def _capture_codes(enforcer: PolicyEnforcer, watches: list[InviteWatch], data: bytes) -> bytes:
    """Queue the data if it holds a code. Return it masked, at the same length, so the agent cannot use the code."""
    masked = data
    for owner in {watch.owner for watch in watches}:
        codes = find_codes(data, {watch.code_hash for watch in watches if watch.owner == owner})
        if codes:
            enforcer.events.add_match(InviteMatch(owner, time.time(), data.decode(errors="replace")))
        for code in codes:
            masked = masked.replace(code, _MASKED_CODE)
    return masked
