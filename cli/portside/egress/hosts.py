"""Host names and addresses: one spelling for each, wildcards, and which addresses are public."""

import ipaddress
import re
from dataclasses import dataclass

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read `127.1` and `0x7f000001` as addresses, so such names would slip past a check of names.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]+)(?::([0-9]{1,5}))?")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address_in(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def normalise(host: str) -> str:
    host = host.lower().removesuffix(".").strip("[]")
    return str(address_in(host) or host) if ":" in host else host


def parse_endpoint(text: str, default_port: int = 0) -> Endpoint | None:
    """Read `host:port`. What comes back is short and plain enough for a log line."""
    found = _HOST_AND_PORT.fullmatch(text) if text.isascii() else None
    if not found:
        return None
    host, port = normalise(found[1]), int(found[2] or default_port)
    is_name = len(host) <= 253 and _NAME.fullmatch(host) and not _ENDS_IN_NUMBER.search(host)
    return Endpoint(host, port) if 0 < port < 65536 and (is_name or address_in(host)) else None


def covers(pattern: str, host: str) -> bool:
    """`*.example.com` covers the names below example.com, and `*` alone covers every host."""
    pattern = normalise(pattern)
    if pattern.startswith("*."):
        return host.endswith(pattern[1:]) and address_in(host) is None
    return pattern in ("*", host)


def is_public(text: str) -> bool:
    address = address_in(text)
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = ipaddress.IPv4Address(address.packed[-4:])
        if inner is None:
            return address in _GLOBAL_UNICAST and address.is_global
        address = inner
    # Older Pythons take most of 192.0.0.0/24 for global.
    return address is not None and address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
