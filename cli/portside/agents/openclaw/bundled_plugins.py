"""Adds Portside's own plugins beside the user's. Their files go in the settings folder, not in the cache."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from portside.agents.openclaw import model, runs
from portside.spec import SETTINGS_DIR

_TOOLS = "portside-tools"
_SOURCES = {
    runs.ID: runs.SOURCE,
    model.PLUGIN: Path(__file__).with_name("model_plugin"),
    _TOOLS: Path(__file__).with_name("tools_plugin"),
}


def read_files() -> dict[str, str]:
    return {
        f"{name}/{path.relative_to(source)}": path.read_text()
        for name, source in _SOURCES.items()
        for path in sorted(source.rglob("*"))
        if path.suffix in (".mjs", ".json", ".md")
    }


def add_to_config(plugins: Mapping[str, Any], required: Collection[str], sandbox: str) -> dict[str, Any]:
    """Return the `plugins` section with Portside's own added. The `required` ones load whatever the overrides say."""
    section = {**plugins, "entries": {**plugins["entries"], runs.ID: runs.render_entry(sandbox)}}
    # A setting of the wrong type stays as it is, so that OpenClaw's validator reports it.
    if isinstance(load := plugins.get("load", {}), Mapping) and isinstance(paths := load.get("paths", []), list):
        section["load"] = {**load, "paths": [*(f"{SETTINGS_DIR}/{name}" for name in _SOURCES), *paths]}
    needed = [runs.ID, model.PLUGIN, *required]
    if plugins.get("enabled") is False:
        # The channels are plugins too, so this disables only the plugins that are not needed.
        section |= {"enabled": True, "allow": needed, "slots": {"memory": "none"}}
    # An empty list allows every plugin.
    elif isinstance(allowed := plugins.get("allow"), list) and allowed:
        section["allow"] = [*allowed, *(name for name in (*needed, _TOOLS) if name not in allowed)]
    if isinstance(denied := plugins.get("deny"), list):
        section["deny"] = [name for name in denied if str(name).strip().lower() not in needed]
    return section
