"""One module for each channel that Hermes has, named by the channel's id and holding a `MAPPING`."""

from abc import ABC, abstractmethod
from functools import cache
from importlib import import_module
from pathlib import Path

from portside.agents.mapping import BaseMapping, Block
from portside.parsing.values import ANYONE
from portside.spec import ChannelInputs


class HermesMapping(BaseMapping, ABC):
    # Hermes's name for the platform. In capitals, it begins each of the platform's variables.
    key: str
    # The libraries that the core lacks for it: lock/<extra>.in, from which scripts/lock-hermes writes the lock.
    extra: str = ""
    # Files in guest/ that the gateway runs before it starts, to patch the adapter.
    patches: tuple[str, ...] = ()
    # The part of `paths` from which guest/backfill.py knows what was missed.
    backfill_paths: tuple[str, ...] = ()
    # True if the adapter receives only the group messages that mention the bot.
    mentions_only: bool = False

    @abstractmethod
    def render_env(self, values: ChannelInputs) -> dict[str, str]:
        """Return the channel's variables. They win over those of `render_access_env`."""

    def render_defaults(self) -> Block:
        """Return the default settings under `platforms.<key>`, which overrides may change."""
        return {}

    def render_groups(self, values: ChannelInputs) -> Block:
        """Return the group rules as guest/patch_groups.py reads them."""
        rules = {
            rule.id: {"members": self.list_members(values, rule), "mention": rule.mention} for rule in values.groups
        }
        return {"allowlist": self.get_allowlist(values), "rules": rules}

    def render_access_env(self, values: ChannelInputs) -> dict[str, str]:
        """Return the variables by which every platform admits senders."""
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
