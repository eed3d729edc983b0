"""A stored channel or model, as the agent and the proxy each need it. Derived each time, never stored."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from portside import agents, channels, models
from portside.egress.policy import Credential, Rule, Slot
from portside.errors import Failure
from portside.net import is_loopback
from portside.plan.manifest import Input, Manifest
from portside.plan.sandbox import ModelChoice, Sandbox
from portside.plan.types import PlannedChannel
from portside.spec import PROXY_URL, ModelSetup
from portside.supervisor.site import Site

MODEL = "model"


@dataclass(frozen=True)
class Wiring:
    """What the proxy needs for one channel, or for the model."""

    rules: tuple[Rule, ...]
    credentials: tuple[Credential, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)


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
        Credential(manifest.id, held[item.id], values[item.id], tuple(Slot(**slot) for slot in item.slots))
        for item in manifest.secrets
    )
    # Placeholders outlive a reissued token. This does not, so an agent that gave up on the old one can tell.
    edition = _digest(sandbox.id, *(values[item.id] for item in manifest.secrets))[:8]
    return {**values, **held, "edition": edition}, Wiring(_channel_rules(manifest), credentials)


def needed_rules(sandbox: Sandbox) -> list[Rule]:
    """The hosts of the model and of the active channels."""
    choice, manifests = sandbox.record.model, channels.manifests()
    rules = [_model_rule(choice)] if choice and choice.model else []
    active = [manifests[channel.id] for channel in sandbox.plan.active if channel.id in manifests]
    return rules + [rule for manifest in active for rule in _channel_rules(manifest)]


def _channel_rules(manifest: Manifest) -> tuple[Rule, ...]:
    return tuple(Rule(manifest.id, host) for host in manifest.hosts)


def _model_rule(choice: ModelChoice) -> Rule:
    parts = urlsplit(choice.url or models.provider(choice.provider).url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    return Rule(MODEL, host, (port,), private=bool(choice.url) or is_loopback(host))


def wire_model(site: Site, sandbox: Sandbox) -> tuple[ModelSetup, Wiring]:
    choice = sandbox.record.model
    if choice is None or not choice.model:
        raise Failure(f"{sandbox.name} has no model.", f"Choose one with `portside model set {sandbox.name}`.")
    provider = models.provider(choice.provider)
    url = choice.url or provider.url
    parts = urlsplit(url)
    rule, tls = _model_rule(choice), parts.scheme == "https"
    held = f"portside-{_digest(sandbox.id, MODEL)}"
    slot = Slot(rule.host, "header", models.APIS[provider.api].header, rule.ports[0], tls)
    key = site.secret(sandbox, choice.key)
    # The sandbox's loopback is its own, and clients differ on proxying plain HTTP. An alias serves both.
    aliases = {MODEL: f"{parts.scheme}://{parts.netloc}"} if is_loopback(rule.host) or not tls else {}
    wiring = Wiring((rule,), (Credential(MODEL, held, key, (slot,)),) if key else (), aliases)
    seen_as = f"{PROXY_URL}/via/{MODEL}{parts.path}" if aliases else url
    return ModelSetup(provider.id, provider.api, seen_as, choice.model, held), wiring


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
