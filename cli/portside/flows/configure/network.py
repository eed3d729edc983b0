"""`network mode|allow|deny|remove`. Each function returns whether it changed anything, and some a message too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from portside.domain import network_presets, network_rules
from portside.domain.credentials import find_model
from portside.domain.network_rules import TypedHost
from portside.domain.sandbox import NetworkMode, Sandbox
from portside.egress import port_table
from portside.egress.hosts import is_local_name, is_public
from portside.egress.policy import HostRule
from portside.errors import UsageError
from portside.flows.configure import network_report
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import host_checks, prepare
from portside.flows.deploy.upgrade import transaction
from portside.launch import channel_setup, mcp, network, tool_keys
from portside.parsing.hosts import LOOPBACK_NAME, WEB_PORTS, matches_host, parse_ip
from portside.parsing.private_hosts import format_for_user
from portside.supervisor.client import observe

OPEN_WARNING = (
    "An open agent can send out whatever it can read, to any site: your conversations, its files and the folders "
    "that you share. A page that it reads may talk it into that."
)


def set_network(context: Context, name: str, mode: NetworkMode) -> bool:
    with transaction(context, name) as change:
        target = change.sandbox.with_record(network=mode)
        # This also answers the network question of an unfinished onboarding.
        changed = change.commit(target.with_step("network") if target.is_onboarding else target)
        if change.reload() and changed:
            # The mode also decides whether the agent offers hosted web search, so wait for it to read its settings.
            observe.get_health(context.services, change.sandbox, timeout=10)
        if mode == "open":
            context.prompter.warn(OPEN_WARNING, f"To close it again: portside network mode {target.name} strict")
        return changed


def allow_hosts(context: Context, name: str, arguments: Sequence[str], *, private: bool) -> tuple[str, bool]:
    """Allow all of the hosts, or none."""
    hosts = network_rules.parse_hosts(arguments, private=private)
    with transaction(context, name) as change:
        before = change.sandbox
        target = add_hosts(context, before, hosts, private=private)
        # An older image's proxy does not know a private service's rule, and its guest serves no port by name.
        if _list_new_named_rules(before, target) and before.outlives_supervisor:
            target = prepare.install_for_change(context, before, target)
        changed = _commit(change, target)
    lines = ["Allowed." if changed else f"{'They were' if len(hosts) > 1 else 'It was'} allowed already."]
    return "\n".join([*lines, *_describe_allowed(before, target, hosts)]), changed


def add_hosts(context: Context, sandbox: Sandbox, hosts: Sequence[TypedHost], *, private: bool) -> Sandbox:
    """Return the sandbox with the rules, uncommitted. Raise if any of the hosts would stay closed."""
    public = [typed for typed in hosts if typed.is_preset or not private]
    services = [service for typed in hosts if typed not in public for service in typed.services]
    _refuse_private(sandbox, public)
    if private and len(hosts) > 1:
        _refuse_public(sandbox, [typed for typed in hosts if typed not in public])
    record = network_rules.add_entries(sandbox.record, (typed.entry for typed in public))
    target = replace(sandbox, record=network_rules.add_services(record, services))
    for host in (*_list_hosts(public), *(service.host for service in services)):
        if error := network_report.find_closure(target, host):
            raise error
    host_checks.check_private(context, target, services)
    return target


def _list_hosts(hosts: Sequence[TypedHost]) -> list[str]:
    return [host for typed in hosts for host in network_presets.expand(typed.host)]


def _refuse_private(sandbox: Sandbox, hosts: Sequence[TypedHost]) -> None:
    typed = next((each for each in hosts if not each.entry), None)
    host = typed.host if typed else host_checks.find_private(sandbox, _list_hosts(hosts))
    if host is None:
        return
    typed = typed or next((each for each in hosts if each.host == host and each.services), None)
    address = format_for_user(list(typed.services)) if typed else "HOST:PORT" if "*" in host else host
    command = f"portside network allow {sandbox.name} {address} --private"
    if typed and not (typed.has_port or "." in host or ":" in host):
        remedy = f"The presets are {', '.join(network_presets.PRESETS)}. If it is a machine on your network: {command}"
        raise UsageError(f"{host} is not a public host, nor a preset.", network_presets.suggest(host) + remedy)
    if ":" in host and is_public(host):
        raise UsageError("An IPv6 address opens only as a private service.", f"Give the host's name, or run: {command}")
    summary = f"{'localhost' if host == LOOPBACK_NAME else host} is on a private network, so nothing was changed."
    raise UsageError(summary, f"To open that one service: {command}")


def _refuse_public(sandbox: Sandbox, hosts: Sequence[TypedHost]) -> None:
    """Refuse a public host in a list of private ones. As a private service, it would bypass the company's proxy."""
    found = host_checks.look_up([typed.host for typed in hosts if typed.entry])
    for host, addresses in found.items():
        if not (host_checks.is_private(sandbox, host, addresses) or is_local_name(host)):
            summary = f"{host} does not look private, and --private applies to every host. Nothing was changed."
            raise UsageError(summary, "Allow it in a command of its own, with --private only if it is yours.")


def _list_new_named_rules(before: Sandbox, after: Sandbox) -> list[HostRule]:
    had = network.build_user_rules(before.record)
    return [
        rule for rule in filter(port_table.is_served_by_name, network.build_user_rules(after.record)) if rule not in had
    ]


def _describe_allowed(before: Sandbox, after: Sandbox, hosts: Sequence[TypedHost]) -> Iterator[str]:
    for typed in hosts:
        if typed.is_preset:
            yield f"{typed.entry} is {', '.join(network_presets.expand(typed.entry))}."
        elif typed.host == LOOPBACK_NAME:
            address = typed.services[0] if typed.has_port else LOOPBACK_NAME
            yield f"The sandbox has a localhost of its own, so tell the agent to use {address}."
        elif not typed.has_port and set(map(str, typed.services)) & set(after.record.private_hosts):
            yield f"That opens ports 80 and 443 of {typed.host}. For another, give HOST:PORT."
    for rule in _list_new_named_rules(before, after):
        if (inner := port_table.get_inner_name(rule.host)) != rule.host and rule.ports[0] not in WEB_PORTS:
            yield f"A program that uses no proxy, such as ssh, reaches it as {inner}:{rule.ports[0]}."
    yield from _describe_lifted(before, after)
    wildcards = [host for host in _list_hosts(hosts) if "*" in host]
    for closed in network_report.list_closed(after):
        if any(matches_host(wildcard, closed) for wildcard in wildcards):
            yield f"{closed} stays closed."


def _describe_lifted(before: Sandbox, after: Sandbox) -> list[str]:
    return [
        f"{host} is no longer denied." for host in before.record.denied_hosts if host not in after.record.denied_hosts
    ]


def remove_hosts(context: Context, name: str, arguments: Sequence[str]) -> tuple[str, bool]:
    """Take away the user's rules for the hosts, and say which of them the agent still reaches."""
    hosts = network_rules.parse_hosts(arguments)
    with transaction(context, name) as change:
        before = target = change.sandbox
        lines, rules = [], []
        for typed in hosts:
            if network_rules.remove_rule(before.record, typed) == before.record:
                lines.append(f"There was no rule for {typed.entry or format_for_user(list(typed.services))}.")
            target = replace(target, record=network_rules.remove_rule(target.record, typed))
            rules += network.build_entry_rules(typed.entry) if typed.entry else []
            rules += [] if typed.entry else [network.build_private_rule("", service) for service in typed.services]
        changed = _commit(change, target)
    kept = network.build_user_rules(target.record)
    dropped = [rule for rule in network.build_user_rules(before.record) if rule not in kept]
    # A name that was opened as private stays closed under a public rule, such as the open mode's.
    rules = [rule for rule in rules if all(rule.host != each.host for each in dropped)] + dropped
    had, has = ((*each.record.allowed_hosts, *each.record.private_hosts) for each in (before, target))
    if removed := [entry for entry in had if entry not in has]:
        lines.insert(0, f"Removed {', '.join(removed)}.")
    return "\n".join([*lines, *_describe_lifted(before, target), *network_report.explain_reach(target, rules)]), changed


def deny_host(context: Context, name: str, raw: str) -> bool:
    typed, *others = network_rules.parse_hosts([raw])
    if typed.is_preset or others:
        remedy = f"To take away a preset or several rules, use `portside network remove {name}`."
        raise UsageError("`network deny` takes one host.", remedy)
    with transaction(context, name) as change:
        record, entry = network_rules.deny(change.sandbox.record, typed), typed.entry
        denied = record.denied_hosts
        refuse_needed_host(change.sandbox, typed)
        changed = _commit(change, replace(change.sandbox, record=record))
        if record.network == "open" and ":" in entry:
            context.prompter.say("That is one port. To close ports 80 and 443 as well, deny the host without one.")
        elif record.network == "open" and entry and not (parse_ip(entry) or "*" in entry or f"*.{entry}" in denied):
            command = f"portside network deny {change.sandbox.name} '*.{entry}'"
            context.prompter.say(f"Names below it, such as www, stay open. To close them: {command}")
        return changed


def _commit(change: SandboxTransaction, target: Sandbox) -> bool:
    services = change.sandbox.record.private_hosts
    changed = change.commit(target)
    if change.reload() and services != target.record.private_hosts:
        # An agent's own guard against private addresses may list the services, so wait for it to read its settings.
        observe.get_health(change.context.services, change.sandbox, timeout=10)
    return changed


def refuse_needed_host(sandbox: Sandbox, typed: TypedHost) -> None:
    text = typed.entry or (str(typed.services[0]) if typed.has_port else "")
    port = text.rpartition(":")[2] if ":" in text else ""
    for rule in mcp.build_rules(sandbox):
        if matches_host(typed.host, rule.host) and (not port or int(port) in rule.ports):
            remedy = "Use `portside mcp remove` to close that."
            raise UsageError(f"{sandbox.name} needs {rule.host} for its {rule.owner}.", remedy)
    for rule in tool_keys.build_rules(sandbox):
        if matches_host(typed.host, rule.host) and (not port or int(port) in rule.ports):
            raise UsageError(
                f"{sandbox.name} needs {rule.host} for its key {rule.owner}.",
                f"Remove the key first: portside secrets remove {sandbox.name} {rule.owner}",
            )
    for rule in channel_setup.list_required_rules(sandbox):
        if matches_host(typed.host, rule.host) and (not port or int(port) in rule.ports):
            choice = find_model(sandbox, rule.owner)
            instead = "channels stop" if choice is None else "model set" if choice.role == "primary" else "model remove"
            remedy = f"Use `portside {instead}` to close that."
            raise UsageError(f"{sandbox.name} needs {rule.host} for its {rule.owner}.", remedy)
