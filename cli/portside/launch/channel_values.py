"""Reads the settings and secrets of a sandbox's channels from the store."""

from portside import agents, channels
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret, Values, get_secrets, get_settings
from portside.plan.manifest import ChannelManifest
from portside.plan.types import PlannedChannel
from portside.services import Services


def read_values(services: Services, sandbox: Sandbox, channel: PlannedChannel) -> dict[str, str | Secret]:
    """Return the channel's settings, and those of its secrets that are in the store."""
    stored = {each.variable: services.get_credential(sandbox, each.hash) for each in channel.bindings}
    items = channels.get_manifest(channel.id).secrets
    return {**channel.values, **{item.id: secret for item in items if (secret := stored.get(item.variable))}}


def reveal_values(manifest: ChannelManifest, values: Values) -> dict[str, str]:
    """Return the values as a channel's adapter takes them: with defaults, and with the real secrets."""
    revealed = {key: secret.reveal() for key, secret in get_secrets(values).items()}
    return manifest.with_defaults(get_settings(values) | revealed)


def is_complete(manifest: ChannelManifest, values: Values) -> bool:
    return all(values.get(item.id) or item.default for item in manifest.inputs if item.required)


def list_supported(sandbox: Sandbox) -> list[PlannedChannel]:
    """Return the active channels that both Portside and the agent support. An import may have brought others."""
    known, mapped = channels.load_manifests(), agents.get(sandbox.agent).channels
    return [channel for channel in sandbox.plan.active if channel.id in known and channel.id in mapped]


def read_live_channels(services: Services, sandbox: Sandbox) -> dict[str, Values]:
    """Return the values of each supported channel that has every required input, by channel id."""
    live: dict[str, Values] = {}
    for channel in list_supported(sandbox):
        manifest, values = channels.get_manifest(channel.id), read_values(services, sandbox, channel)
        if is_complete(manifest, values):
            live[channel.id] = {**manifest.with_defaults(channel.values), **get_secrets(values)}
    return live
