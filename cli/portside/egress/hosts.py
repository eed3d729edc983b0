"""Parses the host that a request names, and decides which addresses are public."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

from portside.parsing.hosts import normalise, parse_ip

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read `127.1` and `0x7f000001` as addresses, so such names would slip past a check of names.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]+)(?::([0-9]{1,5}))?")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")
# VPNs such as Clash, sing-box and Surge answer every lookup from this range, and then connect by name.
_FAKE_IPV4 = ipaddress.IPv4Network("198.18.0.0/15")
# Their IPv6 pools differ, but lie in these: mihomo has fdfe:dcba:9876::/64, and sing-box fc00::/18.
_FAKE_IPV6 = (ipaddress.IPv6Network("fc00::/7"), ipaddress.IPv6Network("2001:2::/48"))
_LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".intranet", ".corp", ".home", ".lan", ".arpa")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_endpoint(text: str, default_port: int = 0) -> Endpoint | None:
    """Parse `host:port`, or return None. The result is safe to put in a log line."""
    found = _HOST_AND_PORT.fullmatch(text) if text.isascii() else None
    if not found:
        return None
    host, port = normalise(found[1]), int(found[2] or default_port)
    is_name = len(host) <= 253 and _NAME.fullmatch(host) and not _ENDS_IN_NUMBER.search(host)
    return Endpoint(host, port) if 0 < port < 65536 and (is_name or parse_ip(host)) else None


def is_local_name(host: str) -> bool:
    """Return True for a name that only a private network can resolve, such as `nas` or `printer.local`."""
    return parse_ip(host) is None and ("." not in host or host.endswith(_LOCAL_DOMAINS))


def unwrap_ipv4(host: str) -> str:
    """Return the IPv4 address that an IPv6 address embeds, or else the host unchanged."""
    address = parse_ip(host)
    if not isinstance(address, ipaddress.IPv6Address):
        return host
    if address in _NAT64:
        return str(ipaddress.IPv4Address(address.packed[-4:]))
    return str(address.ipv4_mapped or address.sixtofour or host)


def is_public(text: str) -> bool:
    address = parse_ip(unwrap_ipv4(text))
    if isinstance(address, ipaddress.IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    # Older Pythons treat most of 192.0.0.0/24 as global.
    return address is not None and address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)


def filter_public(host: str, addresses: Sequence[str]) -> list[str] | None:
    """Return which of a host's addresses may be dialled, or None if any is private.

    A public name may have a VPN's fake IPv4 address. The IPv6 one that comes with it could as well be a real private
    address, so it is dropped.
    """
    is_public_name = parse_ip(host) is None and not is_local_name(host)
    fake = [each for each in addresses if is_public_name and _is_in_network(each, _FAKE_IPV4)]
    kept = [each for each in addresses if not (fake and _is_in_network(each, *_FAKE_IPV6))]
    return kept if all(each in fake or is_public(each) for each in kept) else None


def _is_in_network(text: str, *networks: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    address = parse_ip(text)
    return address is not None and any(address in network for network in networks)
