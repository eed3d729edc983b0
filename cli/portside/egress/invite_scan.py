"""Finds codes in what providers send to the agent, since the agent is not trusted to report who sent one."""

import json
import re
import time
import zlib
from collections.abc import Callable

from portside.domain.invites import LENGTH, PREFIX, find_codes
from portside.egress.answers import withhold_answers
from portside.egress.enforcer import PolicyEnforcer, ProxiedCall
from portside.egress.policy import InviteMatch, InviteWatch
from portside.net.relay import Answer
from portside.parsing.protobuf import find_field

# A longer reply or frame is passed on unread.
MAX_SCAN_BYTES = 2 << 20
_MASKED_CODE = (PREFIX + "x" * LENGTH).encode()
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_WINDOW_BYTES = 8 << 20
_STEP = 64 << 10
# zstd's output cannot be capped, so its input is. This many bytes unpack to about 2 MiB at most.
_ZSTD_STEP = 64


class InviteReplyTap:
    """Buffers a watched reply until it is complete, to mask codes and withhold answers. Others pass straight on."""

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
        rest = withhold_answers(self._enforcer.events, self._watches, body)
        masked = _capture_codes(self._enforcer, self._watches, body if rest is None else rest)
        # The reply's length has been sent already, and JSON may end in spaces.
        return masked.ljust(len(body))


class InviteSocketTap:
    """Reads the provider's side of one WebSocket."""

    def __init__(self, call: ProxiedCall) -> None:
        self._enforcer, self._call = call.enforcer, call
        self._decompressor: _Decompressor | None = None
        self._missed = self._sends_text = False

    def feed_text(self, text: str) -> str | Answer:
        """Return the frame with its invite codes masked, or what takes the place of the owner's answer."""
        watches = self._filter_own(self._enforcer.find_watches(self._call.endpoint))
        if watches and len(text) <= MAX_SCAN_BYTES:
            return (
                self._withhold(watches, text.encode())
                or _capture_codes(self._enforcer, watches, text.encode()).decode()
            )
        return text

    def feed_binary(self, frame: bytes) -> bytes | str | Answer | None:
        """Scan a frame. Return None if the agent must reconnect: a compressed stream cannot be read midway.

        Later frames refer back to a withheld one, so from then on the agent gets each as text, which clients accept.
        """
        watches = self._enforcer.find_watches(self._call.endpoint)
        if number := next((watch.payload_field for watch in watches if watch.payload_field), 0):
            return self._feed_protobuf(self._filter_own(watches), frame, number)
        if not (watches or self._sends_text):
            self._decompressor, self._missed = None, True
            return frame
        if self._missed:
            return None
        self._decompressor = self._decompressor or _Decompressor()
        message, watches = self._decompressor.decompress(frame), self._filter_own(watches)
        if rest := self._withhold(watches, message):
            self._sends_text = True
            return rest
        masked = _capture_codes(self._enforcer, watches, message)
        if not self._sends_text:
            return frame
        try:
            json.loads(text := masked.decode())
        except (ValueError, RecursionError):
            # The message was too long to unpack, or spans frames. A new connection passes it on as it is.
            return None
        return text

    def _feed_protobuf(self, watches: list[InviteWatch], frame: bytes, number: int) -> bytes | Answer:
        """Scan the JSON in one field. It keeps its length, so the rest of the frame stays valid as it is."""
        if len(frame) > MAX_SCAN_BYTES or not (field := find_field(frame, number)):
            return frame
        payload = frame[field]
        rest = withhold_answers(self._enforcer.events, watches, payload)
        edited = _capture_codes(self._enforcer, watches, payload) if rest is None else rest.ljust(len(payload))
        frame = frame[: field.start] + edited + frame[field.stop :]
        return Answer(frame) if rest is not None and _needs_acknowledgement(watches) else frame

    def _withhold(self, watches: list[InviteWatch], message: bytes) -> str | Answer | None:
        if (rest := withhold_answers(self._enforcer.events, watches, message)) is None:
            return None
        return Answer(rest.decode()) if _needs_acknowledgement(watches) else rest.decode()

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


def _needs_acknowledgement(watches: list[InviteWatch]) -> bool:
    return any(watch.messages and watch.messages.acknowledge for watch in watches)


def _capture_codes(enforcer: PolicyEnforcer, watches: list[InviteWatch], data: bytes) -> bytes:
    """Queue the data if it holds a code. Return it masked, at the same length, so the agent cannot use the code."""
    masked, watches = data, [watch for watch in watches if not watch.messages]
    for owner in {watch.owner for watch in watches}:
        codes = find_codes(data, {watch.code_hash for watch in watches if watch.owner == owner})
        if codes:
            enforcer.events.add_match(InviteMatch(owner, time.time(), data.decode(errors="replace")))
        for code in codes:
            masked = masked.replace(code, _MASKED_CODE)
    return masked
