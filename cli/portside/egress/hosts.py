"""Host names and addresses: how a request names one, and which are public."""

import ipaddress
import re
from dataclasses import dataclass

from portside.plan.hosts import address_in as address_in
from portside.plan.hosts import covers as covers
from portside.plan.hosts import normalise

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read `127.1` and `0x7f000001` as addresses, so such names would slip past a check of names.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]+)(?::([0-9]{1,5}))?")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")
_LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".intranet", ".corp", ".home", ".lan", ".arpa")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_endpoint(text: str, default_port: int = 0) -> Endpoint | None:
    """Read `host:port`. What comes back is short and plain enough for a log line."""
    found = _HOST_AND_PORT.fullmatch(text) if text.isascii() else None
    if not found:
        return None
    host, port = normalise(found[1]), int(found[2] or default_port)
    is_name = len(host) <= 253 and _NAME.fullmatch(host) and not _ENDS_IN_NUMBER.search(host)
    return Endpoint(host, port) if 0 < port < 65536 and (is_name or address_in(host)) else None


def is_local_name(host: str) -> bool:
    """A name that only a private network can answer for, whatever this host's resolver knows of it."""
    return address_in(host) is None and ("." not in host or host.endswith(_LOCAL_DOMAINS))


def unwrapped(host: str) -> str:
    """The IPv4 address that an IPv6 one stands for. Any other host as it is."""
    address = address_in(host)
    if not isinstance(address, ipaddress.IPv6Address):
        return host
    if address in _NAT64:
        return str(ipaddress.IPv4Address(address.packed[-4:]))
    return str(address.ipv4_mapped or address.sixtofour or host)


def is_public(text: str) -> bool:
    address = address_in(unwrapped(text))
    if isinstance(address, ipaddress.IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    # Older Pythons take most of 192.0.0.0/24 for global.
    return address is not None and address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
