"""What is typed for `network allow`: it is refused, or names no metadata address and is undone by the same text."""

from portside.domain import network_rules
from portside.domain.sandbox import SandboxRecord
from portside.egress.port_table import get_inner_name
from portside.errors import UsageError
from portside.parsing.hosts import is_forbidden, parse_ip

SEEDS = [b"pypi, a.test:5432 *.b.test", b"http://NAS.local:8123/a,b", b"[fd00::20]:22", b"localhost:1", b"10.0.0.0/8"]


def feed(data):
    try:
        hosts = network_rules.parse_hosts([data.decode(errors="surrogateescape")])
    except UsageError as refusal:
        assert refusal.remedy
        return
    empty = SandboxRecord()
    for typed in hosts:
        assert (typed.entry or typed.services) and not is_forbidden(typed.host)
        name = get_inner_name(typed.host)
        assert name.isascii() and ":" not in name and not parse_ip(name)
        records = [network_rules.add_entries(empty, [typed.entry])] if typed.entry else []
        records += [network_rules.add_services(empty, typed.services)] if typed.services else []
        for record in records:
            assert record != empty and network_rules.remove_rule(record, typed) == empty
            denied = network_rules.deny(record, typed)
            assert not (denied.allowed_hosts or denied.private_hosts)
