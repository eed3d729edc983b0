"""What a channel declares about itself. schemas/manifest.json describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from portside import codec
from portside.plan.types import join_account, split_account, to_own_variable

# The id of the input that a channel with a webhook has.
WEBHOOK_PORT = "webhookPort"


@codec.stored_as(narrowest_first="narrowestFirst", empty_means_any="emptyMeansAny", refusal_key="refusalKey")
@dataclass(frozen=True)
class ChannelInput:
    id: str
    variable: str
    kind: str
    label: str
    help: str = ""
    required: bool = False
    pattern: str = ""
    shape: str = ""
    choices: tuple[str, ...] = ()
    default: str = ""
    allowlist: bool = False
    narrowest_first: tuple[str, ...] = ()
    empty_means_any: bool = False
    exclusive: bool = False
    server: str = ""
    signature: str = ""
    mistakes: Mapping[str, str] = field(default_factory=dict, hash=False)
    refusals: tuple[int | str, ...] = ()
    refusal_key: str = ""
    identity: str = ""
    placeholder: str = "portside-{seed}"
    slots: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)

    @property
    def secret(self) -> bool:
        return self.kind == "secret"

    @property
    def token_url(self) -> str:
        """For a key file: the URL at which a signed assertion is exchanged for a token. Otherwise empty."""
        return next((f"https://{s['host']}{s['at']}" for s in self.slots if s["kind"] == "assertion"), "")


@dataclass(frozen=True)
class GroupFields:
    """Where a polled reply shows a group. The manifest's schema describes each field."""

    updates: str
    events: tuple[str, ...]
    id: str
    type: str
    types: tuple[str, ...]
    sender: str = ""
    content: tuple[str, ...] = ()
    before: str = ""
    absent: tuple[str, ...] = ()
    successor: str = ""


@codec.stored_as(rich_text="richText")
@dataclass(frozen=True)
class MessageFields:
    """Where a reply or frame holds a message, and what takes its place. The manifest's schema describes each field."""

    updates: str
    events: tuple[str, ...]
    sender: str
    text: str
    kept: tuple[str, ...] = ()
    blank: Mapping[str, Any] = field(default_factory=dict, hash=False)
    acknowledge: bool = False
    rich_text: str = ""


@codec.stored_as(
    closed_by="closedBy",
    opened_by="openedBy",
    unmentioned_by="unmentionedBy",
    limited_by="limitedBy",
    mentions_only="mentionsOnly",
)
@dataclass(frozen=True)
class GroupSupport:
    """The form of a group's id, and the settings that bear on group rules. The schema describes each field."""

    noun: str
    pattern: str
    shape: str
    link: str = ""
    nests: bool = False
    closed_by: Mapping[str, str] = field(default_factory=dict, hash=False)
    opened_by: Mapping[str, str] = field(default_factory=dict, hash=False)
    unmentioned_by: Mapping[str, str] = field(default_factory=dict, hash=False)
    limited_by: str = ""
    mentions_only: bool = False


@codec.stored_as(
    auth_mode="authMode",
    owner_from="ownerFrom",
    can_paste="canPaste",
    calls_at_start="callsAtStart",
    webhook_path="webhookPath",
    text_limit="textLimit.size",
    text_unit="textLimit.unit",
    inbox_path="inbox.path",
    inbox_sockets="inbox.sockets",
    inbox_payload_field="inbox.payloadField",
    inbox_groups="inbox.groups",
    inbox_messages="inbox.messages",
)
@dataclass(frozen=True)
class ChannelManifest:
    # The channel's id, or after `for_account` that of the account.
    id: str
    name: str
    order: int
    auth_mode: str
    summary: str
    inputs: tuple[ChannelInput, ...]
    hosts: tuple[str, ...]
    text_limit: int
    text_unit: str
    owner_from: str
    calls_at_start: bool
    can_paste: bool = False
    webhook_path: str = ""
    # Where the provider hands messages to the agent, for a channel that takes invites.
    inbox_path: str = ""
    inbox_sockets: tuple[str, ...] = ()
    inbox_payload_field: int = 0
    inbox_groups: GroupFields | None = None
    # None for a channel on which the owner cannot approve a host.
    inbox_messages: MessageFields | None = None
    # None for a channel that takes no group rules.
    groups: GroupSupport | None = None
    # As written in the manifest. launch/guards.py compiles them for the proxy.
    guards: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    audience: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        parts = {part: document.get(part, {}) for part in ("inbox", "textLimit")}
        nested = {f"{part}.{key}": value for part, fields in parts.items() for key, value in fields.items()}
        return codec.decode(cls, {"callsAtStart": True} | document | nested, ignore_unknown=True)

    def for_account(self, account_id: str) -> Self:
        """Return the manifest of a further account, which has the account's id and name."""
        return replace(self, id=join_account(self.id, account_id), name=f"{self.name} ({account_id})")

    @property
    def channel_id(self) -> str:
        return split_account(self.id)[0]

    @property
    def account_id(self) -> str:
        return split_account(self.id)[1]

    def get_variable(self, item: ChannelInput) -> str:
        """Return the variable from which this account reads the input."""
        return to_own_variable(item.variable, self.id)

    @property
    def pairs_in_sandbox(self) -> bool:
        return self.auth_mode == "in-sandbox-qr"

    @property
    def admits_by_pairing(self) -> bool:
        """Whether the credentials always come from a scan, which admits whoever scanned."""
        return self.owner_from == "pairing" and not self.can_paste

    @property
    def secrets(self) -> list[ChannelInput]:
        return [item for item in self.inputs if item.secret]

    @property
    def settings(self) -> list[ChannelInput]:
        return [item for item in self.inputs if not item.secret]

    @property
    def allowlist(self) -> ChannelInput | None:
        """The input that lists who may talk to the agent. Its first id is the owner."""
        return next((item for item in self.inputs if item.allowlist), None)

    def with_defaults(self, values: Mapping[str, str]) -> dict[str, str]:
        return {item.id: values.get(item.id) or item.default for item in self.inputs}
