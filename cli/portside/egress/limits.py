"""What one sandbox may ask of its proxy, so that a runaway agent cannot exhaust the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProxyLimits:
    connections: int = 256
    # Of those. Each holds two TLS sessions, about 150 KB, where a tunnel holds none.
    decrypted: int = 96
    # Callers that have yet to show the pass, where there is one.
    unauthenticated: int = 256
    # Bytes in one line of a request's head, and in the whole head of a CONNECT.
    line_bytes: int = 16 << 10
    headers: int = 100
    head_bytes: int = 64 << 10
    form_bytes: int = 4 << 20
    frame_bytes: int = 8 << 20
    # Bytes of heads, forms and WebSocket messages that all connections hold at one time.
    buffer_bytes: int = 24 << 20
    # Connections to providers that are kept open for a later call.
    pool_size: int = 32
    # Seconds to send a connection's first request head, and each later one with the pause before it.
    head_timeout: float = 30.0
    # Also how long a call must have been silent to lose its place when there is none for a new one.
    idle_timeout: float = 120.0
    connect_timeout: float = 20.0
    # Seconds to wait for a look-up that the company proxy makes unnecessary.
    dns_timeout: float = 1.0
