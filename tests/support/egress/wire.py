"""WebSocket frames and chunked bodies by hand, since no library lets a test choose where they are split."""

from itertools import pairwise

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
MORE, TEXT, BINARY, CLOSE, PING = 0, 1, 2, 8, 9


def head(start, headers):
    return "\r\n".join([start, *(f"{name}: {value}" for name, value in headers.items())])


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)])]


def chunked(parts):
    return [b"%x\r\n%s\r\n" % (len(part), part) for part in [*filter(None, parts), b""]]


def frame(kind, data, *, last=True, masked=True):
    size, mask = len(data), 0x80 * masked
    length = bytes([mask | size]) if size < 126 else bytes([mask | 127]) + size.to_bytes(8)
    # A mask of zeros leaves the data as it is.
    return bytes([0x80 * last | kind]) + length + bytes(4 * masked) + data


def fragments(kind, parts, *, masked=True):
    return [
        frame(MORE if number else kind, part, last=number == len(parts) - 1, masked=masked)
        for number, part in enumerate(parts)
    ]


def read_frame(stream):
    """The kind and the data of a server's next frame."""
    first, size = stream.read(2)
    if size >= 126:
        size = int.from_bytes(stream.read(2 if size == 126 else 8))
    return first & 0x0F, stream.read(size)
