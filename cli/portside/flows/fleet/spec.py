"""What a fleet file says of one sandbox. Specs are equal if they differ only in the variables that hold secrets."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from portside import models
from portside.domain.budget import Budget
from portside.domain.credentials import get_endpoint_variable
from portside.domain.limits import ResourceLimits
from portside.domain.mcp import McpServer
from portside.domain.model import ModelChoice, ModelRole
from portside.domain.sandbox import NetworkMode, ToolKey
from portside.plan.types import GroupRule

VERSION = 1
Location = tuple[str | int, ...]
# The fields of `ResourceLimits` and of `Budget`, by their keys in the file.
LIMIT_FIELDS = {"memory": "memory_bytes", "cpus": "cpus", "processes": "processes", "disk": "disk_bytes"}
BUDGET_FIELDS = {
    "daily": "daily_usd",
    "monthly": "monthly_usd",
    "dailyTokens": "daily_tokens",
    "monthlyTokens": "monthly_tokens",
}


def is_same_json(one: object, other: object) -> bool:
    """Compare JSON values. Python's own `==` takes true for 1, and false for 0."""
    return one == other and json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


class Overrides(dict[str, Any]):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and is_same_json(dict(self), dict(other))

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclass(frozen=True)
class ModelSpec:
    provider: str
    model: str
    url: str
    # The name of its endpoint.
    name: str
    role: ModelRole
    context_window: int = 0
    # The variable that holds its key. Empty if the file names none.
    key: str = field(default="", compare=False)
    # Its place in the file's list, which need not be in the order of the roles.
    index: int = field(default=0, compare=False)

    @property
    def choice(self) -> ModelChoice:
        return ModelChoice(
            self.provider, self.model, self.url, context_window=self.context_window, endpoint=self.name, role=self.role
        )


@dataclass(frozen=True)
class ChannelSpec:
    # By input id, in their stored form, and without those that have their default.
    settings: Mapping[str, str]
    stopped: bool = False
    groups: Mapping[str, GroupRule] = field(default_factory=dict)
    # The variable that holds each secret, by input id.
    secrets: Mapping[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ToolKeySpec:
    # Each has an empty hash.
    places: frozenset[ToolKey]
    # The variable that holds its value.
    source: str = field(compare=False)

    @property
    def read_only(self) -> bool:
        return any(place.read_only for place in self.places)


@dataclass(frozen=True)
class ShareSpec:
    writable: bool
    forced: bool
    index: int = field(default=0, compare=False)


@dataclass(frozen=True)
class NetworkSpec:
    mode: NetworkMode = "strict"
    allow: frozenset[str] = frozenset()
    private: frozenset[str] = frozenset()
    deny: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SandboxSpec:
    name: str
    agent: str
    # Empty if the first start chooses it.
    engine: str = ""
    models: tuple[ModelSpec, ...] = ()
    channels: Mapping[str, ChannelSpec] = field(default_factory=dict)
    network: NetworkSpec = NetworkSpec()
    tool_keys: Mapping[str, ToolKeySpec] = field(default_factory=dict)
    # Each has no `own_keys`.
    mcp: Mapping[str, McpServer] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    browser: bool = False
    # By path.
    shares: Mapping[str, ShareSpec] = field(default_factory=dict)
    limits: ResourceLimits = field(default_factory=ResourceLimits)
    budget: Budget = field(default_factory=Budget)
    # JSON values, which may hold secrets.
    overrides: Overrides = field(default_factory=Overrides, repr=False)


def to_fleet_variable(name: str, variable: str) -> str:
    """Return the variable that only this sandbox reads, such as ADA__TELEGRAM_BOT_TOKEN."""
    return f"{'_' * name[0].isdigit()}{name.upper().replace('-', '_')}__{variable}"


def get_key_variable(choice: ModelChoice) -> str:
    """Return the usual variable that holds this endpoint's key, and no other's."""
    provider = models.PROVIDERS.get(choice.provider)
    if provider and provider.key_variable and not choice.url and choice.endpoint_name == choice.provider:
        return provider.key_variable
    return get_endpoint_variable(choice)
