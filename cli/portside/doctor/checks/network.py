"""Checks that the user's own network rules open something. A private service is connected to, and sent nothing."""

import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding
from portside.domain.network_rules import list_private_hosts
from portside.egress.resolver import look_up_all
from portside.errors import UsageError
from portside.flows.configure.network_report import find_closure
from portside.flows.deploy import host_checks
from portside.launch.network import build_entry_rules
from portside.parsing.hosts import Endpoint, is_forbidden
from portside.parsing.private_hosts import ForbiddenHostError, format_for_user, parse_services

_CONNECT_SECONDS = 2.0


def check_network(target: CheckContext) -> Iterator[Finding]:
    record = target.record
    services = parse_services(list_private_hosts(record))
    rules = [rule for entry in record.allowed_hosts for rule in build_entry_rules(entry)]
    hosts = {each.host for each in rules if "*" not in each.host} | {each.host for each in services}
    found = look_up_all(() if target.offline else hosts, host_checks.LOOKUP_SECONDS)
    for rule in rules:
        endpoints = [Endpoint(rule.host, port) for port in rule.ports]
        if (
            host_checks.is_private(target.sandbox, rule.host, found.get(rule.host, ()))
            and endpoints[-1] not in services
        ):
            address = "HOST:PORT" if "*" in rule.host else format_for_user(endpoints)
            message = f"{rule.host} has a rule, but stays closed, since it is on a private network."
            remedy = f"Run `portside network allow {target.name} {address} --private`."
            yield Finding("network.closed", "warning", message, remedy)
    with ThreadPoolExecutor(16) as pool:
        yield from pool.map(lambda service: _check_service(target, service, found.get(service.host, ())), services)


def _check_service(target: CheckContext, service: Endpoint, addresses: Sequence[str]) -> Finding:
    name = format_for_user([service])
    try:
        host_checks.refuse_out_of_reach(target.context, target.sandbox, [service], stored=True)
    except UsageError as error:
        return Finding("network.out-of-reach", "error", error.summary, error.remedy)
    if closure := find_closure(target.sandbox, service.host):
        return Finding("network.closed", "warning", closure.summary, closure.remedy)
    # An engine that cannot share this host's folders is on another machine, with another view of the network.
    if target.offline or target.services.engine(target.sandbox).explain_no_shares():
        reason = " (--offline)" if target.offline else ", since the sandbox runs on another machine"
        return Finding("network.unchecked", "unchecked", f"{name} was not tried{reason}.")
    usable = [address for address in addresses if not is_forbidden(address)]
    if addresses and not usable:
        forbidden = ForbiddenHostError(service.host)
        return Finding("network.closed", "warning", forbidden.summary, forbidden.remedy)
    for address in usable:
        with suppress(OSError), socket.create_connection((address, service.port), _CONNECT_SECONDS):
            return Finding("network.ok", "ok", f"{name} accepts connections.")
    message = f"Could not reach {name}: {'it accepts no connection' if usable else 'its name was not found'}."
    remedy = f"Check its address, and that it runs. {host_checks.suggest_removal(target.sandbox, service)}"
    return Finding("network.unreachable", "warning", message, remedy)
