"""A stored channel or model, as the agent and the proxy each need it. Derived each time, never stored."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from portside import agents, channels, models
from portside.egress.policy import Credential, Inbox, ModelServer, Rule, Slot
from portside.egress.rules import Audience, Guard
from portside.errors import Failure
from portside.models.address import is_azure
from portside.net import is_loopback
from portside.plan import keys
from portside.plan.manifest import Input, Manifest
from portside.plan.model import ModelChoice
from portside.plan.sandbox import Sandbox
from portside.plan.types import PlannedChannel
from portside.spec import PROXY_URL, ModelSetup
from portside.supervisor import guards
from portside.supervisor.site import Site

MODEL = "model"


@dataclass(frozen=True)
class Wiring:
    """What the proxy needs for one channel, or for the model."""

    rules: tuple[Rule, ...]
    credentials: tuple[Credential, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)
    model_servers: tuple[ModelServer, ...] = ()
    guards: tuple[Guard, ...] = ()
    audiences: tuple[Audience, ...] = ()
    inboxes: tuple[Inbox, ...] = ()


def stored_values(site: Site, sandbox: Sandbox, channel: PlannedChannel) -> dict[str, str]:
    """Its settings, and those of its real secrets that are in the store, by input id."""
    bindings = {item.id: channel.binding(item.variable) for item in channels.manifest(channel.id).secrets}
    secrets = {key: site.secret(sandbox, binding.hash) for key, binding in bindings.items() if binding}
    return channel.values | {key: secret for key, secret in secrets.items() if secret}


def supported(sandbox: Sandbox) -> list[PlannedChannel]:
    """The active channels that Portside and this agent both know. An import may have brought others."""
    known = agents.get(sandbox.agent).channels
    return [channel for channel in sandbox.plan.active if channel.id in known and channel.id in channels.manifests()]


def live_channels(site: Site, sandbox: Sandbox) -> dict[str, dict[str, str]]:
    """The real values of each channel that can run: supported, and with every required input."""
    live = {}
    for channel in supported(sandbox):
        manifest = channels.manifest(channel.id)
        values = manifest.with_defaults(stored_values(site, sandbox, channel))
        if all(values[item.id] for item in manifest.inputs if item.required):
            live[channel.id] = values
    return live


def placeholder(sandbox: Sandbox, channel_id: str, item: Input) -> str:
    bot = sandbox.record.bots.get(channel_id)
    seed = _digest(sandbox.id, bot.seed if bot else "", item.variable)
    return item.placeholder.format(seed=seed, number=10**9 + int(seed, 16) % 10**9)


def wire_channel(sandbox: Sandbox, manifest: Manifest, values: Mapping[str, str]) -> tuple[dict[str, str], Wiring]:
    """The values that the agent may hold, and the proxy's part."""
    held = {item.id: placeholder(sandbox, manifest.id, item) for item in manifest.secrets}
    credentials = tuple(
        Credential(manifest.id, held[item.id], values[item.id], tuple(_slots(item, values)), tuple(item.refusals))
        for item in manifest.secrets
    )
    public = {**values, **held}
    servers = {item.id: _server(values[item.id])[:2] for item in manifest.settings if item.server}
    guarded = tuple(guards.of_channel(manifest, public, credentials, servers))
    audiences = tuple(guards.audience_of(manifest, public, inherited=not sandbox.record.began_empty))
    held |= {item.id: keys.decoy(held[item.id], item.token_url) for item in manifest.secrets if item.token_url}
    aliases = {}
    for item in manifest.settings:
        if item.server == "own":
            held[item.id], aliases[manifest.id] = _alias(manifest.id, values[item.id])
    if manifest.pairs_inside:
        held["account"] = bot.identity if (bot := sandbox.record.bots.get(manifest.id)) else ""
    # Placeholders outlive a reissued token. This does not, so an agent that gave up on the old one can tell.
    edition = _digest(sandbox.id, *(values[item.id] for item in manifest.secrets))[:8]
    inboxes = (Inbox(manifest.id, manifest.inbox_path, manifest.inbox_groups),) if manifest.inbox_groups else ()
    wiring = Wiring(_channel_rules(manifest, values), credentials, aliases, (), guarded, audiences, inboxes)
    return {**values, **held, "edition": edition}, wiring


def needed_rules(sandbox: Sandbox) -> list[Rule]:
    """The hosts of the model and of the active channels."""
    choice, manifests = sandbox.record.model, channels.manifests()
    rules = [_model_rule(choice)] if choice and choice.model else []
    for channel in sandbox.plan.active:
        if manifest := manifests.get(channel.id):
            rules += _channel_rules(manifest, manifest.with_defaults(channel.values))
    return rules


def _channel_rules(manifest: Manifest, values: Mapping[str, str]) -> tuple[Rule, ...]:
    rules = [Rule(manifest.id, host) for host in manifest.hosts]
    for item in manifest.settings:
        if item.server and values[item.id]:
            host, port, _ = _server(values[item.id])
            rules.append(Rule(manifest.id, host, (port,), private=item.server == "own"))
    return tuple(dict.fromkeys(rules))


def _slots(item: Input, values: Mapping[str, str]) -> Iterator[Slot]:
    for slot in item.slots:
        if "server" in slot:
            host, port, tls = _server(values[slot["server"]])
            yield Slot(host, slot["kind"], slot["name"], port, tls)
        else:
            yield Slot(**slot)


def _server(url: str) -> tuple[str, int, bool]:
    """Its host and port, and whether it takes TLS."""
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80), parts.scheme == "https"


def _alias(name: str, url: str) -> tuple[str, str]:
    """The URL that the agent is given, and the origin that the proxy sends it on to."""
    parts = urlsplit(url)
    return f"{PROXY_URL}/via/{name}{parts.path}", f"{parts.scheme}://{parts.netloc}" + (
        f"/?{parts.query}" if parts.query else ""
    )


def _model_rule(choice: ModelChoice) -> Rule:
    host, port, _ = _server(choice.url or models.provider(choice.provider).url)
    return Rule(MODEL, host, (port,), private=bool(choice.url) or is_loopback(host))


def wire_model(site: Site, sandbox: Sandbox) -> tuple[ModelSetup, Wiring]:
    choice = sandbox.record.model
    if choice is None or not choice.model:
        raise Failure(f"{sandbox.name} has no model.", f"Choose one with `portside model set {sandbox.name}`.")
    provider = models.provider(choice.provider)
    url = choice.url or provider.url
    host, port, tls = _server(url)
    held = f"portside-{_digest(sandbox.id, MODEL)}"
    azure = provider.api.startswith("openai") and is_azure(url)
    slot = Slot(
        host, "header", models.APIS[provider.api].header, port, tls, sent_as=models.AZURE_HEADER if azure else ""
    )
    key = site.secret(sandbox, choice.key)
    # The sandbox's loopback is its own, and clients differ on proxying plain HTTP. An alias serves both.
    # It also adds Azure's query, and shows the proxy the calls of a server that has no key to swap.
    aliases = {}
    if is_loopback(host) or not tls or provider.api == "ollama" or azure or (choice.url and not choice.key):
        url, aliases[MODEL] = _alias(MODEL, url)
    credentials = (Credential(MODEL, held, key, (slot,)),) if key else ()
    server = ModelServer(MODEL, host, port, cuts_prompts=choice.facts.server == "ollama", model=choice.model)
    guard = guards.of_model(MODEL, host, port, choice.model, held, keyless=not key)
    wiring = Wiring((_model_rule(choice),), credentials, aliases, (server,), (guard,))
    window = choice.context_window and (choice.window_in_use or 0)
    hosted = provider.needs_key and not choice.url
    setup = ModelSetup(provider.id, provider.api, url, choice.model, held, hosted, window, choice.facts)
    return replace(setup, upstream=choice.url or provider.url, key_edition=_digest(sandbox.id, choice.key)[:8]), wiring


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
