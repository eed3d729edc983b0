"""What a channel declares about itself. schemas/manifest.json describes each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

# The id of the input that a channel with a webhook has.
WEBHOOK_PORT = "webhookPort"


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
    refusals: Sequence[int | str] = field(default=(), hash=False)
    identity: str = ""
    placeholder: str = "portside-{seed}"
    slots: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        plain: dict[str, Any] = document | {key: tuple(document.get(key, ())) for key in ("choices", "slots")}
        narrowest_first, empty_means_any = tuple(plain.pop("narrowestFirst", ())), plain.pop("emptyMeansAny", False)
        return cls(**plain, narrowest_first=narrowest_first, empty_means_any=empty_means_any)

    @property
    def secret(self) -> bool:
        return self.kind == "secret"

    @property
    def token_url(self) -> str:
        """For a secret that is a key file: where what it signs buys a token. Otherwise empty."""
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

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {key: tuple(value) for key, value in document.items() if isinstance(value, list)}
        return cls(**document | lists)


@dataclass(frozen=True)
class ChannelManifest:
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
    webhook_path: str = ""
    # Where the provider hands messages to the agent, for a channel that takes invites.
    inbox_path: str = ""
    inbox_sockets: tuple[str, ...] = ()
    inbox_groups: GroupFields | None = None
    # As the manifest has them. Only the supervisor compiles them, for the proxy.
    guards: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    audience: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        groups = document.get("inbox", {}).get("groups")
        return cls(
            id=document["id"],
            name=document["name"],
            order=document["order"],
            auth_mode=document["authMode"],
            summary=document["summary"],
            inputs=tuple(map(ChannelInput.from_json, document["inputs"])),
            hosts=tuple(document["hosts"]),
            text_limit=document["textLimit"]["size"],
            text_unit=document["textLimit"]["unit"],
            owner_from=document["ownerFrom"],
            calls_at_start=document.get("callsAtStart", True),
            webhook_path=document.get("webhookPath", ""),
            inbox_path=document.get("inbox", {}).get("path", ""),
            inbox_sockets=tuple(document.get("inbox", {}).get("sockets", ())),
            inbox_groups=GroupFields.from_json(groups) if groups else None,
            guards=document.get("guards", ()),
            audience=document.get("audience", {}),
        )

    @property
    def pairs_in_sandbox(self) -> bool:
        return self.auth_mode == "in-sandbox-qr"

    @property
    def secrets(self) -> list[ChannelInput]:
        return [item for item in self.inputs if item.secret]

    @property
    def settings(self) -> list[ChannelInput]:
        return [item for item in self.inputs if not item.secret]

    @property
    def allowlist(self) -> ChannelInput | None:
        """The ids of those who may talk to the agent. The first is the owner."""
        return next((item for item in self.inputs if item.allowlist), None)

    def with_defaults(self, values: Mapping[str, str]) -> dict[str, str]:
        return {item.id: values.get(item.id) or item.default for item in self.inputs}
