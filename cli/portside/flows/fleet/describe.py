"""`describe`: makes a spec from a stored sandbox, and writes specs as a fleet file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml

from portside import agents, channels
from portside.domain.mcp import McpServer
from portside.domain.mcp_input import guess_transport
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox, ToolKey
from portside.domain.tool_keys import find_preset, group_by_variable
from portside.errors import UsageError
from portside.flows.deploy import agent_settings
from portside.flows.fleet.hidden import Hider
from portside.flows.fleet.spec import (
    BUDGET_FIELDS,
    LIMIT_FIELDS,
    VERSION,
    ChannelSpec,
    ModelSpec,
    NetworkSpec,
    Overrides,
    SandboxSpec,
    ShareSpec,
    ToolKeySpec,
    get_key_variable,
    to_fleet_variable,
)
from portside.launch.logins import find_service
from portside.parsing.values import split_ids
from portside.plan.manifest import ChannelInput
from portside.plan.types import GroupRule, PlannedChannel
from portside.services import Services


def build_document(services: Services, names: Sequence[str]) -> dict[str, Any]:
    """Return the fleet file of these sandboxes, or of all, with no secret in it."""
    sandboxes = map(services.store.get, names) if names else services.store.list_all()
    entries = {
        each.name: Hider(each.name, each.secret_hashes()).hide(dump_spec(build_spec(services, each)))
        for each in sandboxes
    }
    return {"version": VERSION, "sandboxes": entries}


def format_yaml(document: Mapping[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, False)

    def represent_text(dumper: Dumper, text: str) -> yaml.Node:
        # Only double quotes escape what a terminal would act on, or an editor would not show.
        style = None if text.isprintable() else "|" if text.replace("\n", "").isprintable() else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent_text)
    is_plain = json.dumps(document, ensure_ascii=False).isprintable()
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=is_plain, width=1 << 20).rstrip("\n")


def build_spec(services: Services, sandbox: Sandbox) -> SandboxSpec:
    record, name = sandbox.record, sandbox.name
    return SandboxSpec(
        name,
        sandbox.agent,
        sandbox.engine if sandbox.has_engine else "",
        tuple(_build_model(name, choice, index) for index, choice in enumerate(record.models)),
        {channel.id: _build_channel(name, channel) for channel in sandbox.plan.channels},
        build_network(sandbox),
        {
            variable: ToolKeySpec(frozenset(replace(key, hash="") for key in keys), to_fleet_variable(name, variable))
            for variable, keys in group_by_variable(record.tool_keys).items()
        },
        {server.name: replace(server, own_keys=()) for server in record.mcp_servers},
        tuple(sorted(record.packages)),
        record.browser,
        {share.path: ShareSpec(share.writable, share.forced, index) for index, share in enumerate(record.shares)},
        record.limits,
        record.budget,
        Overrides(to_json_values(read_overrides(services, sandbox))),
    )


def build_network(sandbox: Sandbox) -> NetworkSpec:
    record = sandbox.record
    return NetworkSpec(
        record.network, *map(frozenset, (record.allowed_hosts, record.private_hosts, record.denied_hosts))
    )


def read_overrides(services: Services, sandbox: Sandbox) -> Mapping[str, Any]:
    """Return the overrides in their file. If an edit has broken that, return those that are in force."""
    if (agent := agents.find(sandbox.agent)) is None:
        return {}
    try:
        text = agent_settings.read_overrides(services, sandbox)
    except UsageError:
        if not (text := services.get_private_text(sandbox, sandbox.record.overrides_hash) or ""):
            raise
    return agent.read_overrides(text) if text else {}


def to_json_values(value: Any) -> Any:
    """Make text of what YAML has and JSON lacks, such as a date or a key that is a number."""
    if isinstance(value, Mapping):
        return {str(key): to_json_values(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(to_json_values, value))
    is_finite = isinstance(value, float) and value - value == 0
    return value if value is None or is_finite or isinstance(value, str | int) else str(value)


def _build_model(name: str, choice: ModelChoice, index: int) -> ModelSpec:
    key = to_fleet_variable(name, get_key_variable(choice)) if choice.key_hash and not find_service(choice) else ""
    endpoint = choice.endpoint_name
    return ModelSpec(
        choice.provider, choice.model, choice.url, endpoint, choice.role, choice.context_window, key, index
    )


def _build_channel(name: str, channel: PlannedChannel) -> ChannelSpec:
    manifest = channels.load_manifests().get(channel.id)
    defaults = {item.id: item.default for item in manifest.settings} if manifest else {}
    settings = {key: value for key, value in channel.values.items() if value not in ("", defaults.get(key))}
    secrets = manifest.secrets if manifest else []
    variables = {item.id: to_fleet_variable(name, manifest.get_variable(item)) for item in secrets if manifest}
    return ChannelSpec(settings, channel.disabled, {rule.id: rule for rule in channel.groups}, variables)


def dump_spec(spec: SandboxSpec) -> dict[str, Any]:
    """Return the spec's entry in a fleet file, without what has its default. Its secrets are not hidden yet."""
    network = spec.network
    lists = {"allow": sorted(network.allow), "private": sorted(network.private), "deny": sorted(network.deny)}
    return _drop_empty(
        agent=spec.agent,
        engine=spec.engine,
        models=[_dump_model(each) for each in spec.models],
        channels={key: _dump_channel(key, spec.channels[key]) for key in sorted(spec.channels)},
        network=_drop_empty(mode=network.mode, **lists),
        toolKeys={key: _dump_tool_key(key, spec.tool_keys[key]) for key in sorted(spec.tool_keys)},
        mcp={key: _dump_server(spec.mcp[key]) for key in sorted(spec.mcp)},
        packages=list(spec.packages),
        browser=spec.browser,
        shares=[_drop_empty(path=path, write=each.writable, force=each.forced) for path, each in spec.shares.items()],
        limits=_drop_empty(**{key: _dump_limit(spec, field) for key, field in LIMIT_FIELDS.items()}),
        budget=_drop_empty(**{key: _dump_number(getattr(spec.budget, field)) for key, field in BUDGET_FIELDS.items()}),
        overrides=dict(spec.overrides),
    )


def _drop_empty(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _dump_number(number: float) -> float:
    return number if number % 1 else int(number)


def _dump_limit(spec: SandboxSpec, field: str) -> str | float:
    amount = getattr(spec.limits, field)
    if not (amount and field.endswith("_bytes")):
        return _dump_number(amount)
    if amount % 1024:
        # Nine decimals name every byte, and half a byte makes up for their rounding.
        return f"{(amount + 0.5) / (1 << 20):.9f}M"
    return next(
        f"{amount >> shift}{unit}" for unit, shift in (("G", 30), ("M", 20), ("K", 10)) if amount % (1 << shift) == 0
    )


def _dump_model(spec: ModelSpec) -> dict[str, Any]:
    return {"provider": spec.provider, "model": spec.model} | _drop_empty(
        url=spec.url,
        name=spec.name != spec.provider and spec.name,
        role=spec.role != "primary" and spec.role,
        contextWindow=spec.context_window,
        key=spec.key,
    )


def _dump_channel(channel_id: str, spec: ChannelSpec) -> dict[str, Any]:
    manifest, entry = channels.load_manifests().get(channel_id), dict[str, Any](spec.secrets)
    for item in manifest.settings if manifest else ():
        if item.id in spec.settings or item.allowlist:
            entry[item.id] = _dump_setting(item, spec.settings.get(item.id, ""))
    foreign = {key: value for key, value in spec.settings.items() if key not in entry}
    groups = {key: _dump_rule(spec.groups[key]) for key in sorted(spec.groups)}
    return entry | foreign | _drop_empty(stopped=spec.stopped, groups=groups)


def _dump_setting(item: ChannelInput, value: str) -> Any:
    if item.kind in ("ids", "phones"):
        return split_ids(value)
    if set(item.choices) == {"0", "1"} and value in item.choices:
        return value == "1"
    return int(value) if item.kind == "port" and value.isdecimal() else value


def _dump_rule(rule: GroupRule) -> dict[str, Any]:
    return _drop_empty(members=list(rule.members)) | ({} if rule.mention is None else {"mention": rule.mention})


def _dump_tool_key(variable: str, spec: ToolKeySpec) -> dict[str, Any]:
    places = [_dump_place(each) for each in sorted(spec.places, key=repr)]
    is_usual = (preset := find_preset(variable)) and places == [{"preset": preset.id}]
    return _drop_empty(**{"from": spec.source}, readOnly=spec.read_only, sentTo=not is_usual and places)


def _dump_place(key: ToolKey) -> dict[str, Any]:
    host = f"http://{key.host}" if key.plain_http else f"https://{key.host}" if key.private else key.host
    return _drop_empty(
        preset=key.preset, host=host, header=key.header, query=key.query, field=key.field, private=key.private
    )


def _dump_server(server: McpServer) -> dict[str, Any]:
    return _drop_empty(
        url=server.url,
        transport=server.transport != guess_transport(server.url) and server.transport,
        command=list(server.command),
        keys=list(server.keys),
        header=server.header,
        query=server.query,
    )
