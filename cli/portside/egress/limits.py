"""What one sandbox may ask of its proxy, so that a runaway agent cannot exhaust the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    connections: int = 256
    # Of those. Each holds two TLS sessions, about 150 KB, where a tunnel holds none.
    decrypted: int = 96
    # Callers that have yet to show the pass, where there is one.
    strangers: int = 256
    # Bytes in one line of a request's head, and in the whole head of a CONNECT.
    line: int = 16 << 10
    headers: int = 100
    head: int = 64 << 10
    form: int = 4 << 20
    frame: int = 8 << 20
    # Bytes of heads, forms and WebSocket messages that all connections hold at one time.
    held: int = 24 << 20
    # Connections to providers that are kept open for a later call.
    kept: int = 32
    # Seconds to send a connection's first request head, and each later one with the pause before it.
    head_time: float = 30.0
    # Also how long a call must have been silent to lose its place when there is none for a new one.
    idle_time: float = 120.0
    connect_time: float = 20.0
    # Seconds to wait for a look-up that the company proxy makes unnecessary.
    lookup_time: float = 1.0
