"""What Docker, Podman and Kubernetes print as logs, and a cluster's WebSocket. Each has the agent's words in it."""

import math
from contextlib import suppress

from wsproto.utilities import ProtocolError

from portside.engines.kubernetes.exec import ExecProtocol
from portside.engines.log_parsing import parse_lines

SEEDS = [
    b"2026-01-02T03:04:05.123456789Z booted\n2026-01-02T04:04:06.1+01:00 \xff\rmore\nno stamp\n",
    b"0001-01-01T00:00:00 early\n9999-12-31T23:59:59-23:59 late\n",
    b"\x82\x01\x01\x82\x04\x01out\x82\x04\x02err\x89\x01p\x88\x02\x03\xe8",
    b"\x02\x00\x00\x02\x01a\x8a\x00\x80\x7e\x00\x80" + b"b" * 128,
    b"\x82\x02\x01a\x89\x00\x88\x00",
]


def output_of(pieces):
    channels = ExecProtocol()
    with suppress(ProtocolError):
        for piece in pieces:
            if not channels.ended:
                channels.receive(piece)
    return bytes(channels.incoming)


def feed(data):
    for line in parse_lines("agent", data.decode(errors="replace"), 0):
        assert math.isfinite(line.at) and "\n" not in line.text
    # However the network cuts it, the same output comes, as far as a fault lets it.
    whole, cut = output_of([data]), output_of(data[at : at + 3] for at in range(0, len(data), 3))
    assert cut.startswith(whole) or whole.startswith(cut)
