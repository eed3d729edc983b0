"""One module for each channel that Hermes has, named by the channel's id and holding a `MAPPING`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from portside.agents.mapping import BaseMapping
from portside.parsing.values import ANYONE


class HermesMapping(BaseMapping, ABC):
    # Hermes's name for the platform. In capitals, it begins each of the platform's variables.
    key: str
    # Its libraries, if the core lacks them: lock/<extra>.in, from which scripts/lock-hermes writes the lock.
    extra: str = ""
    # Files in guest/ that the gateway runs before it starts, to mend the adapter.
    patches: tuple[str, ...] = ()

    @abstractmethod
    def render_env(self, values: Mapping[str, str]) -> dict[str, str]:
        """Its part of the .env. These win over `access`."""

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        """The block under `platforms.<key>`."""
        return {}

    def render_defaults(self) -> dict[str, Any]:
        """More of that block, which overrides may change."""
        return {}

    def render_access_env(self, values: Mapping[str, str]) -> dict[str, str]:
        """The variables by which every platform admits senders."""
        allowed, prefix = self.get_allowlist(values), self.key.upper()
        return {
            f"{prefix}_ALLOWED_USERS": ",".join(allowed),
            f"{prefix}_ALLOW_ALL_USERS": str(ANYONE in allowed).lower(),
            f"{prefix}_ALLOW_BOTS": "none",
        }


@cache
def get_mappings() -> dict[str, HermesMapping]:
    names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    return {name: import_module(f"{__name__}.{name}").MAPPING for name in names}
