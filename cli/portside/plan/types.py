"""`SandboxMessagingPlan`: the only record of a sandbox's messaging state. It never holds a secret."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

SCHEMA_VERSION = 1


def hash_text(text: str) -> str:
    return hashlib.sha256(text.strip().encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class ChannelSetting:
    input_id: str
    # Empty only for an imported channel that has no manifest.
    variable: str
    value: str


@dataclass(frozen=True)
class CredentialBinding:
    variable: str
    hash: str | None
    available: bool = True


@dataclass(frozen=True)
class PlannedChannel:
    id: str
    auth_mode: str
    # False while its setup is unfinished.
    configured: bool = True
    disabled: bool = False
    settings: tuple[ChannelSetting, ...] = ()
    bindings: tuple[CredentialBinding, ...] = ()

    @property
    def active(self) -> bool:
        return self.configured and not self.disabled

    @property
    def values(self) -> dict[str, str]:
        return {setting.input_id: setting.value for setting in self.settings}

    def find_binding(self, variable: str) -> CredentialBinding | None:
        return next((binding for binding in self.bindings if binding.variable == variable), None)


@dataclass(frozen=True)
class SandboxMessagingPlan:
    sandbox_name: str
    agent: str
    workflow: str = "onboard"
    channels: tuple[PlannedChannel, ...] = ()

    @property
    def active(self) -> list[PlannedChannel]:
        return [channel for channel in self.channels if channel.active]

    def channel(self, channel_id: str) -> PlannedChannel | None:
        return next((channel for channel in self.channels if channel.id == channel_id), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "schemaVersion": SCHEMA_VERSION,
            "sandboxName": self.sandbox_name,
            "agent": self.agent,
            "workflow": self.workflow,
            "channels": [_dump_channel(channel) for channel in self.channels],
            "disabledChannels": [channel.id for channel in self.channels if channel.disabled],
            "credentialBindings": [
                {"channelId": channel.id, "providerEnvKey": binding.variable, "credentialAvailable": binding.available}
                | ({"credentialHash": binding.hash} if binding.hash else {})
                for channel in self.channels
                for binding in channel.bindings
            ],
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Read a document that has passed the schema."""
        channels = tuple(_load_channel(channel, document["credentialBindings"]) for channel in document["channels"])
        return cls(document["sandboxName"], document["agent"], document["workflow"], channels)


Plan = SandboxMessagingPlan


def _load_channel(channel: dict[str, Any], all_bindings: list[dict[str, Any]]) -> PlannedChannel:
    settings = tuple(ChannelSetting(i["inputId"], i.get("sourceEnv", ""), i["value"]) for i in channel["inputs"])
    own = (binding for binding in all_bindings if binding["channelId"] == channel["channelId"])
    bindings = tuple(
        CredentialBinding(b["providerEnvKey"], b.get("credentialHash"), b["credentialAvailable"]) for b in own
    )
    configured, disabled = channel["configured"], channel["disabled"]
    return PlannedChannel(channel["channelId"], channel["authMode"], configured, disabled, settings, bindings)


def _dump_channel(channel: PlannedChannel) -> dict[str, Any]:
    return {
        "channelId": channel.id,
        "authMode": channel.auth_mode,
        "configured": channel.configured,
        "active": channel.active,
        "disabled": channel.disabled,
        "inputs": [
            {"inputId": setting.input_id}
            | ({"sourceEnv": setting.variable} if setting.variable else {})
            | {"value": setting.value}
            for setting in channel.settings
        ],
    }


def find_inconsistency(document: dict[str, Any]) -> str | None:
    """Return how two parts of a plan disagree, which the schema cannot check, or None."""
    channels, bindings = document["channels"], document["credentialBindings"]
    ids = [channel["channelId"] for channel in channels]
    if len(set(ids)) != len(ids):
        return "a channel is listed twice"
    if set(document["disabledChannels"]) != {channel["channelId"] for channel in channels if channel["disabled"]}:
        return "disabledChannels disagrees with the channels' own `disabled`"
    for channel in channels:
        if channel["active"] != (channel["configured"] and not channel["disabled"]):
            return f"`active` of {channel['channelId']} is not `configured and not disabled`"
        if len({item["inputId"] for item in channel["inputs"]}) != len(channel["inputs"]):
            return f"an input of {channel['channelId']} is listed twice"
    if any(binding["channelId"] not in ids for binding in bindings):
        return "a credential binding names a channel that is not listed"
    if len({(binding["channelId"], binding["providerEnvKey"]) for binding in bindings}) != len(bindings):
        return "a credential binding is listed twice"
    return None
