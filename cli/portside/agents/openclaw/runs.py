"""Fits the plugin that answers /runs in beside the user's own. It is among the settings, and not in the cache."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import mappings
from portside.spec import RUNS_VIEW, SETTINGS

_ID = "portside-runs"
_SOURCE = Path(__file__).with_name("runs_plugin")


def files() -> dict[str, str]:
    names = ("index.mjs", "openclaw.plugin.json", "package.json")
    return {f"{_ID}/{name}": (_SOURCE / name).read_text() for name in names}


def added_to(plugins: Mapping[str, Any]) -> dict[str, Any]:
    """A setting of the wrong kind stays as it is, for OpenClaw to object to."""
    settings = {"view": RUNS_VIEW, "channels": {mapping.key: channel for channel, mapping in mappings().items()}}
    section = {**plugins, "entries": {**plugins["entries"], _ID: {"enabled": True, "config": settings}}}
    if isinstance(load := plugins.get("load", {}), Mapping) and isinstance(paths := load.get("paths", []), list):
        section["load"] = {**load, "paths": [f"{SETTINGS}/{_ID}", *paths]}
    # An empty list allows every plugin.
    if isinstance(allowed := plugins.get("allow"), list) and allowed:
        section["allow"] = [*allowed, _ID]
    if isinstance(denied := plugins.get("deny"), list):
        section["deny"] = [each for each in denied if str(each).strip().lower() != _ID]
    return section
