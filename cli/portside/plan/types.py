"""`SandboxMessagingPlan`: the only record of a sandbox's messaging state. It never holds a secret."""

from dataclasses import dataclass
from typing import Any, Self

SCHEMA_VERSION = 1


# OpenClaw calls a channel's first account `default`, and takes the other names to mean that one too.
RESERVED_ACCOUNTS = ("default", "constructor", "prototype")


def hash_text(text: str) -> str:
    # Imported late, since it loads OpenSSL, and the reports hash nothing.
    import hashlib

    return hashlib.sha256(text.strip().encode(errors="surrogatepass")).hexdigest()


def split_account(channel: str) -> tuple[str, str]:
    """Split `telegram:work` into the channel's id and the account's. A channel's first account has an empty id."""
    channel_id, _, account_id = channel.partition(":")
    return channel_id, account_id


def join_account(channel_id: str, account_id: str) -> str:
    return f"{channel_id}:{account_id}" if account_id else channel_id


def to_own_variable(variable: str, account: str) -> str:
    """Return the variable that only this account reads. For `telegram:work`, one is TELEGRAM_BOT_TOKEN__WORK."""
    account_id = split_account(account)[1]
    return f"{variable}__{account_id.upper().replace('-', '_')}" if account_id else variable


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
class GroupRule:
    """Who is answered in one group, and when."""

    # The provider's id, or `*` for every group that has no rule of its own.
    id: str
    # The people who are answered there, or `*`. With none, those on the account's allowlist are.
    members: tuple[str, ...] = ()
    # Whether the bot answers only when it is mentioned. None leaves that to the account's setting.
    mention: bool | None = None


@dataclass(frozen=True)
class PlannedChannel:
    """One account on a channel."""

    # `telegram` for a channel's first account, and `telegram:work` for a further one.
    id: str
    auth_mode: str
    # False while its setup is unfinished.
    configured: bool = True
    disabled: bool = False
    settings: tuple[ChannelSetting, ...] = ()
    bindings: tuple[CredentialBinding, ...] = ()
    groups: tuple[GroupRule, ...] = ()

    @property
    def channel_id(self) -> str:
        return split_account(self.id)[0]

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
                _dump_id(channel)
                | {"providerEnvKey": binding.variable, "credentialAvailable": binding.available}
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


def _load_id(entry: dict[str, Any]) -> str:
    return join_account(entry["channelId"], entry.get("accountId", ""))


def _dump_id(channel: PlannedChannel) -> dict[str, Any]:
    channel_id, account_id = split_account(channel.id)
    return {"channelId": channel_id} | ({"accountId": account_id} if account_id else {})


def _load_channel(channel: dict[str, Any], all_bindings: list[dict[str, Any]]) -> PlannedChannel:
    settings = tuple(ChannelSetting(i["inputId"], i.get("sourceEnv", ""), i["value"]) for i in channel["inputs"])
    own = (binding for binding in all_bindings if _load_id(binding) == _load_id(channel))
    bindings = tuple(
        CredentialBinding(b["providerEnvKey"], b.get("credentialHash"), b["credentialAvailable"]) for b in own
    )
    configured, disabled = channel["configured"], channel["disabled"]
    groups = tuple(GroupRule(g["id"], tuple(g["members"]), g.get("mention")) for g in channel.get("groups", ()))
    return PlannedChannel(_load_id(channel), channel["authMode"], configured, disabled, settings, bindings, groups)


def _dump_channel(channel: PlannedChannel) -> dict[str, Any]:
    groups = [
        {"id": rule.id, "members": list(rule.members)} | ({} if rule.mention is None else {"mention": rule.mention})
        for rule in channel.groups
    ]
    return {
        **_dump_id(channel),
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
        **({"groups": groups} if groups else {}),
    }


def find_inconsistency(document: dict[str, Any]) -> str | None:
    """Return how two parts of a plan disagree, which the schema cannot check, or None."""
    channels, bindings = document["channels"], document["credentialBindings"]
    ids = [_load_id(channel) for channel in channels]
    if len(set(ids)) != len(ids):
        return "a channel is listed twice"
    if reserved := [each for each in ids if split_account(each)[1] in RESERVED_ACCOUNTS]:
        return f"the account name of {reserved[0]} is reserved"
    if len({to_own_variable(split_account(each)[0], each) for each in ids}) != len(ids):
        return "the names of two accounts differ only in `-` and `_`"
    if set(document["disabledChannels"]) != {_load_id(channel) for channel in channels if channel["disabled"]}:
        return "disabledChannels disagrees with the channels' own `disabled`"
    for channel in channels:
        if channel["active"] != (channel["configured"] and not channel["disabled"]):
            return f"`active` of {_load_id(channel)} is not `configured and not disabled`"
        if len({item["inputId"] for item in channel["inputs"]}) != len(channel["inputs"]):
            return f"an input of {_load_id(channel)} is listed twice"
        if len({group["id"] for group in channel.get("groups", ())}) != len(channel.get("groups", ())):
            return f"a group of {_load_id(channel)} is listed twice"
    if any(_load_id(binding) not in ids for binding in bindings):
        return "a credential binding names a channel that is not listed"
    if len({(_load_id(binding), binding["providerEnvKey"]) for binding in bindings}) != len(bindings):
        return "a credential binding is listed twice"
    return None
