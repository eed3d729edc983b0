"""One module for each channel that OpenClaw has, named by the channel's id and holding a `MAPPING`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from portside.agents.mapping import BaseMapping, Block
from portside.parsing.values import ANYONE
from portside.spec import ChannelHealth, ChannelInputs


class OpenClawMapping(BaseMapping, ABC):
    # OpenClaw's name for the channel.
    key: str
    # The key under which each group has its own list of users. A group with no such list admits everybody.
    groups_key = ""
    # The script that pairs the channel inside the sandbox. Its arguments are the plugin's folder and the step.
    pairing_script: Path | None = None

    @abstractmethod
    def render(self, values: ChannelInputs) -> Block:
        """Return the block under `channels.<key>`."""

    def render_dm_policy(self, values: ChannelInputs) -> Block:
        allowed = self.get_allowlist(values)
        policy = "open" if ANYONE in allowed else "allowlist" if allowed else "disabled"
        return {"dmPolicy": policy, "allowFrom": allowed}

    def parse_health(self, account: Mapping[str, Any]) -> ChannelHealth:
        connected = account.get("running") is True and account.get("connected") is True
        return ChannelHealth(connected, str(account.get("lastError") or ""))


@cache
def get_mappings() -> dict[str, OpenClawMapping]:
    names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    return {name: import_module(f"{__name__}.{name}").MAPPING for name in names}
