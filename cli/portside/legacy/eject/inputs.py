"""Compiles a sandbox into the inputs of an agent that has no proxy, and the secret behind each placeholder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from portside import agents, channels, models
from portside.domain import model_list
from portside.domain.credentials import Owner, get_model_owner
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Placeholder, Secret
from portside.domain.tool_keys import may_rotate
from portside.flows.backup.manifest import reveal_secrets
from portside.flows.deploy import agent_settings
from portside.launch import channel_setup, channel_values, host_env, logins, mcp, model_setup, tool_keys
from portside.launch.network import list_key_origins
from portside.launch.placeholders import make_placeholder
from portside.launch.policy_part import build_alias
from portside.models.address import is_azure
from portside.plan.types import PlannedChannel, to_own_variable
from portside.services import Services
from portside.spec import AgentInputs, ChannelInputs, ModelInputs

# The agents want a key even for a server that takes none.
_NO_KEY = Placeholder("no-key")


@dataclass(frozen=True)
class Credential:
    placeholder: str
    # Its variable, unless the agent has a name of its own for it.
    variable: str
    # What it is, in the user's terms.
    holds: str
    # Empty if Portside lacks it, or may not copy it.
    value: str = field(repr=False)


@dataclass
class BareInputs:
    inputs: AgentInputs
    credentials: list[Credential]
    # The real address of each of the proxy's aliases.
    aliases: dict[str, str]
    server_keys: dict[str, tuple[str, ...]]
    # Every stored secret, also those that the bare agent does not get.
    secrets: list[str] = field(repr=False)
    notes: list[str]
    older_settings: Mapping[str, Any] | None


def build_inputs(services: Services, sandbox: Sandbox) -> BareInputs:
    record, agent = sandbox.record, agents.get(sandbox.agent)
    compiler = _Compiler(services, sandbox)
    model, *further = compiler.compile_models()
    supported = channel_values.list_supported(sandbox)
    compiled = {each.id: values for each in supported if (values := compiler.compile_channel(each))}
    if idle := [each.id for each in sandbox.plan.channels if each.id not in compiled]:
        compiler.notes.append(f"These channels do not run in the sandbox, and are left out: {', '.join(idle)}.")
    keys = compiler.compile_keys()
    servers = mcp.compile_servers(sandbox, keys)
    compiler.add_aliases(mcp.extend_policy(sandbox, tool_keys.compile_keys(services, sandbox)[1]).aliases)
    overrides = agent_settings.read_overrides(services, sandbox)
    migration = agent.get_migration()
    older = migration.build_request(overrides) if migration and overrides else None
    for server in record.mcp_servers:
        if server.url:
            # An alias may stand for the address, but the query with the key is the same.
            query = servers[server.name].url.partition("?")[2]
            url = "?".join(filter(None, [server.url.partition("?")[0], query]))
            servers[server.name] = replace(servers[server.name], url=url)
    inputs = AgentInputs(
        name=sandbox.name,
        version=agent_settings.get_version(sandbox),
        cache=services.cache,
        model=model,
        further_models=tuple(further),
        channels=compiled,
        overrides=agent.read_overrides(overrides) if overrides else {},
        timezone=host_env.get_timezone(sandbox),
        local_token="",
        tool_keys=keys,
        key_origins=list_key_origins(record),
        mcp_servers=servers,
        open_network=record.network == "open",
        browser=record.browser,
    )
    local = (each for each in record.mcp_servers if each.command and each.keys)
    server_keys = {each.name: tuple(key for key in each.keys if key in keys) for each in local}
    secrets = reveal_secrets(services, sandbox)
    return BareInputs(inputs, compiler.credentials, compiler.aliases, server_keys, secrets, compiler.notes, older)


class _Compiler:
    def __init__(self, services: Services, sandbox: Sandbox) -> None:
        self._services, self._sandbox = services, sandbox
        self.credentials: list[Credential] = []
        self.aliases: dict[str, str] = {}
        self.notes: list[str] = []

    def add_aliases(self, origins: Mapping[str, str]) -> None:
        self.aliases |= {build_alias(name, "")[0]: origin.partition("/?")[0] for name, origin in origins.items()}

    def compile_models(self) -> list[ModelInputs]:
        choices = self._sandbox.record.models
        compiled, part = model_setup.compile_models(self._services, self._sandbox)
        self.add_aliases(part.aliases)
        values = {each.owner: each.secret for each in part.credentials}
        placeholders = {}
        for choice in model_list.list_endpoints(choices):
            provider, owner = models.get_provider(choice.provider), get_model_owner(choice)
            if logins.find_service(choice) or not (choice.key_hash or (provider.needs_key and not choice.url)):
                continue
            placeholders[choice.endpoint] = placeholder = make_placeholder(self._sandbox, owner)
            holds = f"the key of {models.get_url(choice)}"
            self.credentials.append(Credential(placeholder, _name_variable(choice), holds, values.get(owner.id, "")))
            if provider.api.startswith("openai") and is_azure(models.get_url(choice)):
                self.notes.append(f"The proxy added Azure's header and query to calls to {choice.model}. Try it first.")
        return [
            replace(
                each,
                url=models.get_provider(each.provider).fit_url(each.upstream, each.api),
                placeholder=placeholders.get(each.endpoint, _NO_KEY),
            )
            for each in compiled
        ]

    def compile_channel(self, planned: PlannedChannel) -> ChannelInputs | None:
        """Return the channel's inputs, even if its token is missing. Return None if a required setting is."""
        manifest = channels.get_manifest(planned.id)
        stored = channel_values.read_values(self._services, self._sandbox, planned)
        values = {item.id: Secret("a missing secret") for item in manifest.secrets} | stored
        if not channel_values.is_complete(manifest, values):
            return None
        compiled, part = channel_setup.compile_channel(self._sandbox, manifest, values)
        self.add_aliases(part.aliases)
        revealed, placeholders = channel_values.reveal_values(manifest, stored), {}
        for item in manifest.secrets:
            placeholders[item.id] = placeholder = make_placeholder(self._sandbox, Owner("channel", manifest.id), item)
            variable, holds = to_own_variable(item.variable, planned.id), f"the secret of {planned.id}"
            self.credentials.append(Credential(placeholder, variable, holds, revealed.get(item.id, "")))
        servers = {item.id: revealed[item.id] for item in manifest.settings if item.server}
        return replace(compiled, settings={**compiled.settings, **servers}, placeholders=placeholders)

    def compile_keys(self) -> dict[str, str]:
        """Return the placeholder of each tool key, by each of its variables."""
        variables, part = tool_keys.compile_keys(self._services, self._sandbox)
        values = {each.owner: each.secret for each in part.credentials}
        for key in {
            each.variable: each for each in self._sandbox.record.tool_keys if each.variable in variables
        }.values():
            holds, value = f"the key of {key.preset or key.host}", values.get(key.variable, "")
            if may_rotate(key):
                # Its provider may replace it at each use, so only one program can hold it.
                holds, value = f"a new refresh token for {key.preset or key.host}", ""
            self.credentials.append(Credential(variables[key.variable], key.variable, holds, value))
        if "GIT_CONFIG_COUNT" in variables:
            self.notes.append("git will use your own credentials, and no longer the sandbox's key.")
        return {name: value for name, value in variables.items() if not name.startswith("GIT_CONFIG_")}


def _name_variable(choice: ModelChoice) -> str:
    if models.is_hosted(choice) and choice.endpoint_name == choice.provider:
        return models.get_provider(choice.provider).key_variable
    return f"{choice.endpoint.upper().replace('-', '_')}_MODEL_KEY".lstrip("_0123456789")
