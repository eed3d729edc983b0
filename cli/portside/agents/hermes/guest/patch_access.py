"""Limits the gateway to the plan's users and platforms. Hermes rereads its .env and its pairings while it runs."""

import json
import os
import re
from pathlib import Path
from typing import Any

GUEST_CONFIG = json.loads(Path(__file__).parent.with_name("guest-config.json").read_text())
_PINNED = {*GUEST_CONFIG["pinned_env"], *GUEST_CONFIG["tool_keys"]}
_ACCESS_VARIABLE = re.compile(r"_ALLOW(ED_(USERS|ROLES)|_ALL_USERS|_BOTS|_FROM)$")


def _is_pinned(name: str) -> bool:
    return name in _PINNED or bool(_ACCESS_VARIABLE.search(name))


class _PinnedEnviron(os._Environ[str]):
    def __setitem__(self, name: str, value: str) -> None:
        if not _is_pinned(name):
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        if not _is_pinned(name):
            super().__delitem__(name)

    def clear(self) -> None:
        """Delete the unpinned variables. The inherited method would loop forever on a pinned one."""
        for name in list(self):
            del self[name]


def pin_variables() -> None:
    os.environ.__class__ = _PinnedEnviron


def _approve_nobody(pairing: Any) -> None:
    pairing.PairingStore.is_approved = lambda *_, **__: False


def _disable_unplanned_platforms(config: Any) -> None:
    """Disable the platforms that the plan lacks. Any token in a variable, even a tool key, would enable one."""
    load = config.load_gateway_config

    def load_planned() -> Any:
        loaded = load()
        for platform, block in loaded.platforms.items():
            # The API server is on the sandbox's own loopback, and receives Google Chat's events.
            if platform.value not in (*GUEST_CONFIG["platforms"], "api_server"):
                block.enabled = False
        return loaded

    config.load_gateway_config = load_planned


PATCHES = {"gateway.pairing": _approve_nobody, "gateway.config": _disable_unplanned_platforms}
