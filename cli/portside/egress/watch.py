"""Looks for invite codes in what providers send to the agent, which is not trusted to say who presented one."""

import re
import time
import zlib
from collections.abc import Callable

from portside.egress.gate import Call, Gate
from portside.egress.hosts import Endpoint, covers
from portside.egress.policy import Catch, Watch
from portside.plan.invites import LENGTH, PREFIX, codes_in

# A longer reply or frame is passed on unread.
LARGEST = 2 << 20
_BLANK = (PREFIX + "x" * LENGTH).encode()
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LARGEST_WINDOW = 8 << 20
_STEP = 64 << 10
# Its output cannot be capped, so its input is. This many bytes unpack to about 2 MiB at most.
_ZSTD_STEP = 64


class WatchingGate(Gate):
    def decrypts(self, endpoint: Endpoint) -> bool:
        """A socket may carry no secret. Its tunnel then ends when a watch begins, and the agent connects again."""
        return super().decrypts(endpoint) or bool(_on_sockets(self, endpoint))


class ReplyTap:
    """Holds a watched reply back until it is whole, and blanks its codes. Any other reply flows through."""

    def __init__(self, gate: Gate, call: Call, path: str) -> None:
        self._gate = gate
        self._watches = [
            watch
            for watch in _open(gate)
            if watch.path and watch.owner in call.owners and re.fullmatch(watch.path, path)
        ]
        self._held = bytearray()

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        if not self._watches:
            return chunk
        self._held += chunk
        if len(self._held) > LARGEST:
            self._gate.journal.say("A reply was too long to be searched for an invite's code.")
            self._watches = []
        elif not last:
            return b""
        held, self._held = bytes(self._held), bytearray()
        return _caught(self._gate, self._watches, held)


class SocketTap:
    """Reads the provider's side of one WebSocket."""

    def __init__(self, gate: Gate, call: Call) -> None:
        self._gate, self._call = gate, call
        self._unpacker: _Unpacker | None = None
        self._missed = False

    def text(self, text: str) -> str:
        """The frame as the agent is to get it."""
        watches = self._own(_on_sockets(self._gate, self._call.endpoint))
        return _caught(self._gate, watches, text.encode()).decode() if watches and len(text) <= LARGEST else text

    def follows(self, frame: bytes) -> bool:
        """False if the connection has to start again, since a compressed stream can be read only from its start."""
        watches = _on_sockets(self._gate, self._call.endpoint)
        if not watches:
            self._unpacker, self._missed = None, True
            return True
        if self._missed:
            return False
        self._unpacker = self._unpacker or _Unpacker()
        _caught(self._gate, self._own(watches), self._unpacker.message(frame))
        return True

    def _own(self, watches: list[Watch]) -> list[Watch]:
        """Where a socket logs in through the proxy, one that has not done so is some other bot's."""
        return [watch for watch in watches if watch.owner in self._call.owners or not self._call.swap.has("frame")]


class _Unpacker:
    """A zlib or zstd stream, flushed after each message."""

    def __init__(self) -> None:
        self._unpack: Callable[[bytes], object] | None = None
        self._zlib = zlib.decompressobj()
        self._faults: tuple[type[Exception], ...] = (zlib.error,)
        self._message = bytearray()

    def message(self, frame: bytes) -> bytes:
        """Empty if it is too long, or the stream is of another kind."""
        self._unpack = self._unpack or (self._zstd() if frame.startswith(_ZSTD_MAGIC) else self._inflate)
        try:
            self._unpack(frame)
        except self._faults:
            self._unpack = lambda _: None
        message, self._message = self._message, bytearray()
        return bytes(message) if len(message) <= LARGEST else b""

    def _keep(self, data: bytes) -> int:
        if len(self._message) <= LARGEST:
            self._message += data
        return len(data)

    def _inflate(self, data: bytes) -> None:
        while not self._zlib.eof and self._keep(self._zlib.decompress(data, _STEP)):
            data = self._zlib.unconsumed_tail
        if self._zlib.eof:
            # Each message is a stream of its own.
            self._zlib = zlib.decompressobj()

    def _zstd(self) -> Callable[[bytes], object]:
        import zstandard

        self._faults = (zstandard.ZstdError,)
        stream = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW).decompressobj()

        def unpack(data: bytes) -> None:
            for start in range(0, len(data), _ZSTD_STEP):
                self._keep(stream.decompress(data[start : start + _ZSTD_STEP]))

        return unpack


def _open(gate: Gate) -> list[Watch]:
    return [watch for watch in gate.policy.watches if time.time() < watch.expires]


def _on_sockets(gate: Gate, endpoint: Endpoint) -> list[Watch]:
    return [watch for watch in _open(gate) if any(covers(host, endpoint.host) for host in watch.sockets)]


def _caught(gate: Gate, watches: list[Watch], data: bytes) -> bytes:
    """Queue the data if it holds a code. Return it without, at the same length, so that the agent cannot pass it on."""
    blanked = data
    for owner in {watch.owner for watch in watches}:
        codes = codes_in(data, {watch.code_hash for watch in watches if watch.owner == owner})
        if codes:
            gate.journal.keep_catch(Catch(owner, time.time(), data.decode(errors="replace")))
        for code in codes:
            blanked = blanked.replace(code, _BLANK)
    return blanked
