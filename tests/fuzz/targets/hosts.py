"""A host rule is refused, or has one spelling, covers its own host, and is no private address."""

from portside.errors import UsageError
from portside.parsing.hosts import matches_host, normalise, parse_ip
from portside.parsing.values import clean_host

SEEDS = [b"HTTPS://Docs.Example.com.:443/a?b", b"*.example.com:8443", "fa\u00df\u3002de".encode(), b"1.1.1.1", b"[::1]"]


def feed(data):
    raw = data.decode(errors="surrogateescape")
    matches_host(raw, normalise(raw))
    try:
        rule = clean_host(raw)
    except UsageError:
        return
    host = rule.partition(":")[0]
    assert rule.isascii() and rule.isprintable() and clean_host(rule) == rule
    assert matches_host(host, normalise(host.replace("*", "a")))
    assert (address := parse_ip(host)) is None or address.is_global
