"""A protobuf frame: a field is found within the frame or not at all, and its last value counts."""

from portside.parsing.protobuf import find_field

PAYLOAD = b"\x42\x02{}"
SEEDS = [b"\x08\x96\x01" + PAYLOAD, b"\x09" + bytes(8) + b"\x15" + bytes(4) + b"\x2a\x01a", b"\x42\xff\xff\xff\x0f"]


def feed(data):
    if found := find_field(data, 8):
        assert 2 <= found.start <= found.stop <= len(data)
        longer = data + PAYLOAD
        assert longer[find_field(longer, 8)] == b"{}"
        assert find_field(data + PAYLOAD[:-1], 8) is None
    if len(data) < 128:
        frame = b"\x08\x01\x42" + bytes([len(data)]) + data + b"\x4a\x00"
        assert frame[find_field(frame, 8)] == data
