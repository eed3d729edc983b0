"""Describes an imported sandbox: what it holds, which of its channels run, and what its first start needs."""

from collections.abc import Callable, Iterator

from portside import agents, channels, models
from portside.domain.model import ModelChoice
from portside.domain.network_rules import list_private_hosts
from portside.domain.sandbox import Sandbox
from portside.domain.wording import join_names
from portside.flows.credentials import channel_secrets, kinds
from portside.launch import logins
from portside.legacy.choices import format_service
from portside.legacy.importers.base import ImportCandidate
from portside.legacy.importers.values import NO_GROUP
from portside.plan.groups import OTHER_GROUPS
from portside.plan.types import PlannedChannel, split_account, to_own_variable
from portside.supervisor.client.observe import is_unpaired

MAX_LISTED = 8


def describe_model(choice: ModelChoice) -> str:
    return f"{choice.model or 'a model'} at {_name_server(choice)}"


def _name_server(choice: ModelChoice) -> str:
    return choice.url or models.get_provider(choice.provider).name


def list_contents(candidate: ImportCandidate, sandbox: Sandbox) -> tuple[tuple[str, str], ...]:
    """Return a label and a text for each part of the sandbox, besides its channels."""
    record = sandbox.record
    fallbacks = [describe_model(each) for each in record.further_models if each.role == "fallback"]
    others: dict[str, list[str]] = {}
    for choice in record.further_models:
        if choice.role != "fallback":
            others.setdefault(_name_server(choice), []).append(choice.model or "a model")
    parts = {
        "agent": sandbox.agent + ", with its settings as overrides" * bool(candidate.overrides),
        "model": describe_model(record.model) if record.model else "none",
        "fallbacks": ", then ".join(fallbacks),
        "other models": "; ".join(f"{join_names(ids, MAX_LISTED)} at {server}" for server, ids in others.items()),
        "MCP servers": ", ".join(server.name for server in record.mcp_servers),
        "tool keys": ", ".join(dict.fromkeys(key.variable for key in record.tool_keys)),
        "network": record.network,
        "allowed": ", ".join(record.allowed_hosts),
        "private": ", ".join(map(format_service, list_private_hosts(record))),
        "files": candidate.home_summary,
    }
    return tuple((label, text) for label, text in parts.items() if text)


def is_supported(sandbox: Sandbox, channel: PlannedChannel) -> bool:
    agent = agents.find(sandbox.agent)
    return bool(agent and channel.id in channels.load_manifests() and channel.id in agent.channels)


def list_absent_settings(channel: PlannedChannel) -> list[str]:
    settings, values = channels.get_manifest(channel.id).settings, channel.values
    return [item.variable for item in settings if item.required and item.id not in values]


def can_run(sandbox: Sandbox, channel: PlannedChannel) -> bool:
    """Return True if the channel runs once it has its secrets."""
    return is_supported(sandbox, channel) and not list_absent_settings(channel)


def _needs_scan(candidate: ImportCandidate, sandbox: Sandbox, channel: PlannedChannel) -> bool:
    return is_unpaired(sandbox, channel.id) and channel.id not in candidate.paired_channels


def describe_channel(candidate: ImportCandidate, sandbox: Sandbox, channel: PlannedChannel) -> str:
    """Describe the channel. It is called active only if it runs with no more input."""
    if not is_supported(sandbox, channel):
        return "does not run here"
    held = {binding.variable for binding in channel.bindings if binding.available}
    secrets = [item.variable for item in channels.get_manifest(channel.id).secrets]
    absent = [to_own_variable(variable, channel.id) for variable in secrets if variable not in held]
    absent += [*list_absent_settings(channel), *["a scan"] * _needs_scan(candidate, sandbox, channel)]
    state = "stopped" if channel.disabled else "" if channel.configured else "unfinished"
    if absent:
        parts = [state, f"needs {' and '.join(absent)}"]
    else:
        parts = [f"{state or 'active'}, with its {'token' if secrets else 'settings'}"]
    if channel.active and channel_secrets.describe_no_allowlist(sandbox.name, channel):
        parts.append("admits nobody")
    rules = [rule for rule in channel.groups if rule.id != NO_GROUP.get(split_account(channel.id)[0])]
    if channel.groups and not rules:
        parts.append("no groups")
    if groups := [rule.id for rule in rules if rule.id != OTHER_GROUPS]:
        parts.append(f"group{'s' * (len(groups) > 1)} {join_names(groups, MAX_LISTED)}")
    if len(groups) < len(rules):
        parts.append("a rule for other groups" if groups else "a rule for all groups")
    return "; ".join(filter(None, parts))


def list_needs(candidate: ImportCandidate, sandbox: Sandbox, holds: Callable[[str], bool]) -> Iterator[str]:
    """Yield what the sandbox needs in order to start. `holds` says whether the secret with a hash is at hand."""
    record = sandbox.record
    if agents.find(sandbox.agent) is None:
        yield "an agent that Portside can run"
        return
    if sandbox.is_onboarding:
        yield f"the rest of its onboarding: `portside onboard {sandbox.name} --resume`"
    if not (record.model and models.is_chosen(record.model)):
        yield f"a model: `portside model set {sandbox.name}`"
    for choice, login in logins.list_logins(sandbox):
        if not choice.key_hash:
            yield f"a new {login.name} login, which the first start asks for"
    for ref in kinds.list_needed(sandbox):
        # A start goes on without a tool key.
        if ref.owner.kind != "tool" and not (ref.hash and holds(ref.hash)):
            spec = kinds.describe(sandbox, ref)
            yield f"{spec.variables[-1]} ({spec.label}), exported or typed at the first start"
    for channel in sandbox.plan.active:
        if is_supported(sandbox, channel) and _needs_scan(candidate, sandbox, channel):
            yield f"a scan of the {channels.get_manifest(channel.id).name} code, which the first start shows"
