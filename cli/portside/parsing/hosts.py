"""Normalises hosts and matches them against patterns. The proxy and the commands must agree on both."""

import ipaddress

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# The reason for a refusal that `network allow` or the open mode would lift.
NO_RULE = "no rule allows it"


def parse_ip(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def normalise(host: str) -> str:
    host = host.lower().removesuffix(".").strip("[]")
    return str(parse_ip(host) or host) if ":" in host else host


def matches_host(pattern: str, host: str) -> bool:
    """`*.example.com` covers the names below example.com, and `*` alone covers every host."""
    pattern = normalise(pattern)
    if pattern.startswith("*."):
        return host.endswith(pattern[1:]) and parse_ip(host) is None
    return pattern in ("*", host)
