"""A stored channel or model, as the agent and the proxy each need it. Derived each time, never stored."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from portside import agents, channels, codec, models
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.egress.policy import HostRule, ModelServer, ProxyCredential, Slot, UpdateFeed
from portside.egress.rules import ChatAccess, Guard
from portside.errors import Failure
from portside.launch import guards
from portside.models.address import is_azure
from portside.net.proxy_settings import is_loopback
from portside.parsing import service_account
from portside.plan.manifest import ChannelInput, ChannelManifest
from portside.plan.types import PlannedChannel
from portside.services import Services
from portside.spec import PROXY_URL, ModelInputs

MODEL_OWNER = "model"


@dataclass(frozen=True)
class ProxyRules:
    """What the proxy needs for one channel, or for the model."""

    rules: tuple[HostRule, ...]
    credentials: tuple[ProxyCredential, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    model_servers: tuple[ModelServer, ...] = ()
    guards: tuple[Guard, ...] = ()
    audiences: tuple[ChatAccess, ...] = ()
    inboxes: tuple[UpdateFeed, ...] = ()


def read_values(services: Services, sandbox: Sandbox, channel: PlannedChannel) -> dict[str, str]:
    """Its settings, and those of its real secrets that are in the store, by input id."""
    bindings = {item.id: channel.find_binding(item.variable) for item in channels.get_manifest(channel.id).secrets}
    secrets = {key: services.get_secret(sandbox, binding.hash) for key, binding in bindings.items() if binding}
    return channel.values | {key: secret for key, secret in secrets.items() if secret}


def list_supported(sandbox: Sandbox) -> list[PlannedChannel]:
    """The active channels that Portside and this agent both know. An import may have brought others."""
    known = agents.get(sandbox.agent).channels
    return [
        channel for channel in sandbox.plan.active if channel.id in known and channel.id in channels.load_manifests()
    ]


def read_live_channels(services: Services, sandbox: Sandbox) -> dict[str, dict[str, str]]:
    """The real values of each channel that can run: supported, and with every required input."""
    live = {}
    for channel in list_supported(sandbox):
        manifest = channels.get_manifest(channel.id)
        values = manifest.with_defaults(read_values(services, sandbox, channel))
        if all(values[item.id] for item in manifest.inputs if item.required):
            live[channel.id] = values
    return live


def make_placeholder(sandbox: Sandbox, channel_id: str, item: ChannelInput) -> str:
    bot = sandbox.record.bots.get(channel_id)
    seed = _digest(sandbox.id, bot.seed if bot else "", item.variable)
    return item.placeholder.format(seed=seed, number=10**9 + int(seed, 16) % 10**9)


def compile_rules(
    sandbox: Sandbox, manifest: ChannelManifest, values: Mapping[str, str]
) -> tuple[dict[str, str], ProxyRules]:
    """The values that the agent may hold, and the proxy's part."""
    held = {item.id: make_placeholder(sandbox, manifest.id, item) for item in manifest.secrets}
    credentials = tuple(
        ProxyCredential(
            manifest.id, held[item.id], values[item.id], tuple(_build_slots(item, values)), tuple(item.refusals)
        )
        for item in manifest.secrets
    )
    public = {**values, **held}
    servers = {item.id: _parse_server(values[item.id])[:2] for item in manifest.settings if item.server}
    guarded = tuple(guards.build_for_channel(manifest, public, credentials, servers))
    audiences = tuple(guards.build_audience(manifest, public, inherited=not sandbox.record.began_empty))
    held |= {
        item.id: service_account.build_decoy(held[item.id], item.token_url)
        for item in manifest.secrets
        if item.token_url
    }
    aliases = {}
    for item in manifest.settings:
        if item.server == "own":
            held[item.id], aliases[manifest.id] = _build_alias(manifest.id, values[item.id])
    if manifest.pairs_in_sandbox:
        held["account"] = bot.identity if (bot := sandbox.record.bots.get(manifest.id)) else ""
    # Placeholders outlive a reissued token. This does not, so an agent that gave up on the old one can tell.
    edition = _digest(sandbox.id, *(values[item.id] for item in manifest.secrets))[:8]
    inboxes = (UpdateFeed(manifest.id, manifest.inbox_path, manifest.inbox_groups),) if manifest.inbox_groups else ()
    wiring = ProxyRules(_build_host_rules(manifest, values), credentials, aliases, (), guarded, audiences, inboxes)
    return {**values, **held, "edition": edition}, wiring


def list_required_rules(sandbox: Sandbox) -> list[HostRule]:
    """The hosts of the model and of the active channels."""
    choice, manifests = sandbox.record.model, channels.load_manifests()
    rules = [_build_model_rule(choice)] if choice and choice.model else []
    for channel in sandbox.plan.active:
        if manifest := manifests.get(channel.id):
            rules += _build_host_rules(manifest, manifest.with_defaults(channel.values))
    return rules


def _build_host_rules(manifest: ChannelManifest, values: Mapping[str, str]) -> tuple[HostRule, ...]:
    rules = [HostRule(manifest.id, host) for host in manifest.hosts]
    for item in manifest.settings:
        if item.server and values[item.id]:
            host, port, _ = _parse_server(values[item.id])
            rules.append(HostRule(manifest.id, host, (port,), private=item.server == "own"))
    return tuple(dict.fromkeys(rules))


def _build_slots(item: ChannelInput, values: Mapping[str, str]) -> Iterator[Slot]:
    for slot in item.slots:
        if "server" in slot:
            host, port, tls = _parse_server(values[slot["server"]])
            yield Slot(host, slot["kind"], slot["name"], port, tls)
        else:
            yield codec.decode(Slot, slot)


def _parse_server(url: str) -> tuple[str, int, bool]:
    """Its host and port, and whether it takes TLS."""
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80), parts.scheme == "https"


def _build_alias(name: str, url: str) -> tuple[str, str]:
    """The URL that the agent is given, and the origin that the proxy sends it on to."""
    parts = urlsplit(url)
    return f"{PROXY_URL}/via/{name}{parts.path}", f"{parts.scheme}://{parts.netloc}" + (
        f"/?{parts.query}" if parts.query else ""
    )


def _build_model_rule(choice: ModelChoice) -> HostRule:
    host, port, _ = _parse_server(choice.url or models.get_provider(choice.provider).url)
    return HostRule(MODEL_OWNER, host, (port,), private=bool(choice.url) or is_loopback(host))


def compile_model(services: Services, sandbox: Sandbox) -> tuple[ModelInputs, ProxyRules]:
    choice = sandbox.record.model
    if choice is None or not choice.model:
        raise Failure(f"{sandbox.name} has no model.", f"Choose one with `portside model set {sandbox.name}`.")
    provider = models.get_provider(choice.provider)
    url = choice.url or provider.url
    host, port, tls = _parse_server(url)
    held = f"portside-{_digest(sandbox.id, MODEL_OWNER)}"
    azure = provider.api.startswith("openai") and is_azure(url)
    slot = Slot(
        host, "header", models.APIS[provider.api].header, port, tls, sent_as=models.AZURE_HEADER if azure else ""
    )
    key = services.get_secret(sandbox, choice.key_hash)
    # The sandbox's loopback is its own, and clients differ on proxying plain HTTP. An alias serves both.
    # It also adds Azure's query, and shows the proxy the calls of a server that has no key to swap.
    aliases = {}
    if is_loopback(host) or not tls or provider.api == "ollama" or azure or (choice.url and not choice.key_hash):
        url, aliases[MODEL_OWNER] = _build_alias(MODEL_OWNER, url)
    credentials = (ProxyCredential(MODEL_OWNER, held, key, (slot,)),) if key else ()
    server = ModelServer(MODEL_OWNER, host, port, truncates_prompts=choice.facts.server == "ollama", model=choice.model)
    guard = guards.build_for_model(MODEL_OWNER, host, port, choice.model, held, keyless=not key)
    wiring = ProxyRules((_build_model_rule(choice),), credentials, aliases, (server,), (guard,))
    window = choice.context_window and (choice.effective_window or 0)
    hosted = provider.needs_key and not choice.url
    setup = ModelInputs(provider.id, provider.api, url, choice.model, held, hosted, window, choice.facts)
    return replace(
        setup, upstream=choice.url or provider.url, key_version=_digest(sandbox.id, choice.key_hash)[:8]
    ), wiring


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
