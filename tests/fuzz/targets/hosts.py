"""A host rule is refused, or has one spelling, covers its own host, and is no private address."""

from portside.errors import BadInput
from portside.plan.hosts import address_in, covers, normalise
from portside.plan.values import clean_host

SEEDS = [b"HTTPS://Docs.Example.com.:443/a?b", b"*.example.com:8443", "fa\u00df\u3002de".encode(), b"1.1.1.1", b"[::1]"]


def feed(data):
    raw = data.decode(errors="surrogateescape")
    covers(raw, normalise(raw))
    try:
        rule = clean_host(raw)
    except BadInput:
        return
    host = rule.partition(":")[0]
    assert rule.isascii() and rule.isprintable() and clean_host(rule) == rule
    assert covers(host, normalise(host.replace("*", "a")))
    assert (address := address_in(host)) is None or address.is_global
