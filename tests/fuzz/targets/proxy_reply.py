"""What the proxy reads of a provider's bytes: the scrubber, a refusal's reason, and a packed WebSocket stream."""

import zlib

import zstandard

from portside.egress.invite_scan import MAX_SCAN_BYTES, _Decompressor
from portside.egress.policy import ProxyCredential, Slot
from portside.egress.reply import _parse_reason
from portside.egress.scrub import Scrubber

SECRET = "11:ab/ab+ab"
CREDENTIALS = [ProxyCredential("chat", "<placeholder>", SECRET, (Slot("a.test", "header", "authorization"),))]
SEEDS = [
    b'\x03{"error":{"message":"no /bot11:ab/ab+ab at https://a.test \\ud83d"}}',
    b"\x0111%3Aab%2Fab%2Bab 11:ab/ab+ab11:ab/a MTE6YWIvYWIrYWI=",
    b"\x09" + zlib.compress(b"{}" * 999),
    b"\x09" + zstandard.compress(b"{}" * 999),
]


def feed(data):
    step, body = 1 + int.from_bytes(data[:1]), data[1:]
    parts = [body[start : start + step] for start in range(0, len(body), step)]
    for keep_length in (False, True):
        scrubber = Scrubber(CREDENTIALS, keep_length=keep_length)
        passed = b"".join(map(scrubber.feed, parts)) + scrubber.finish()
        assert passed == scrubber.scrub(body)
        assert SECRET.encode() not in passed
        assert not keep_length or len(passed) == len(body)
    reason = _parse_reason(bytearray(body), Scrubber(CREDENTIALS))
    assert reason.isprintable() and SECRET not in reason
    unpacker = _Decompressor()
    assert all(len(unpacker.decompress(part)) <= MAX_SCAN_BYTES for part in parts)
