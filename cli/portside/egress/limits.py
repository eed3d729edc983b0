"""The limits on one sandbox's use of its proxy, which keep a runaway agent from exhausting the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProxyLimits:
    connections: int = 256
    # How many of the connections may be decrypted. Each holds two TLS sessions, about 150 KB; a tunnel holds none.
    decrypted: int = 96
    # Connections that have not yet sent the password, if there is one.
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
    # Seconds for a connection to send its first request head.
    head_timeout: float = 30.0
    # Seconds for each later head to arrive, and how long a call must be idle before a new one can evict it.
    idle_timeout: float = 120.0
    connect_timeout: float = 20.0
    # Seconds to wait for a look-up that the company proxy makes unnecessary.
    dns_timeout: float = 1.0
