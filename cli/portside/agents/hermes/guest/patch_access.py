"""Keeps the running gateway to the plan. Hermes reads its .env again at each turn, and its pairings at each message."""

import json
import os
import re
from pathlib import Path
from typing import Any

ORDER = json.loads(Path(__file__).parent.with_name("order.json").read_text())
_ADMITS = re.compile(r"_ALLOW(ED_(USERS|ROLES)|_ALL_USERS|_BOTS|_FROM)$")


def _pinned(name: str) -> bool:
    return name in ORDER["pinned"] or name in ORDER["tool_keys"] or bool(_ADMITS.search(name))


class _Environment(os._Environ[str]):
    def __setitem__(self, name: str, value: str) -> None:
        if not _pinned(name):
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        if not _pinned(name):
            super().__delitem__(name)

    def clear(self) -> None:
        """The inherited one goes on until nothing is left."""
        for name in list(self):
            del self[name]


def pin_variables() -> None:
    os.environ.__class__ = _Environment


def _approve_nobody(pairing: Any) -> None:
    pairing.PairingStore.is_approved = lambda *_, **__: False


def _only_planned_platforms(config: Any) -> None:
    """A token in any variable switches its platform on, a tool key's too."""
    load = config.load_gateway_config

    def load_planned() -> Any:
        loaded = load()
        for platform, block in loaded.platforms.items():
            # The API server is on the sandbox's own loopback, and takes Google Chat's events.
            if platform.value not in (*ORDER["platforms"], "api_server"):
                block.enabled = False
        return loaded

    config.load_gateway_config = load_planned


PATCHES = {"gateway.pairing": _approve_nobody, "gateway.config": _only_planned_platforms}
