"""Finds where each plugin of an install came from: a package in the registry, or a folder of the install."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from portside.agents.openclaw.pending_plugins import PLUGIN_ID, is_registry_spec
from portside.errors import Failure
from portside.legacy.importers.openclaw.config import OpenClawConfig, exists
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.reading import read_json5
from portside.legacy.importers.values import to_list, to_text
from portside.parsing.json_fields import get_dict, get_list

# The plugins in OpenClaw's catalogue that can work in a sandbox. Older releases shipped them, and kept no record.
OFFICIAL_PACKAGES = {
    **{name: f"@openclaw/{name}-plugin" for name in ("duckduckgo", "searxng")},
    **{name: f"@openclaw/{name}-speech" for name in ("gradium", "inworld")},
    "fish-audio-speech": "@openclaw/fish-audio-speech",
    **{name: f"@openclaw/{name}" for name in ("diagnostics-otel", "diagnostics-prometheus", "diffs")},
    **{name: f"@openclaw/{name}" for name in ("diffs-language-pack", "lobster", "memory-lancedb", "tokenjuice")},
}
_MANIFEST = "openclaw.plugin.json"
# These hold logins, so a manifest that an agent has put in one does not make it a plugin.
_PRIVATE_FOLDERS = ("agents", "credentials", "devices", "identity", "matrix", "openclaw-weixin", "state")


@dataclass(frozen=True)
class PluginSource:
    package: str = ""
    version: str = ""
    folder: Path | None = None
    # What its manifest declares.
    is_channel: bool = False
    is_search: bool = False


def find_sources(config: OpenClawConfig, layout: InstallLayout, records: Mapping[str, Any]) -> dict[str, PluginSource]:
    """Return the installed plugins by id. `records` are the install records of the state database."""
    state, found = config.state_dir, {}
    records = {
        **get_dict(config.document, "plugins", "installs"),
        **get_dict(_read_object(state / "plugins/installs.json"), "installRecords"),
        **records,
    }
    # A folder's own package name is not used, since a stranger may own that name in the registry.
    for folder in _list_folders(config, layout):
        name, source = _read_plugin(folder)
        found[name] = replace(source, folder=folder)
    for project in (state / "npm", *sorted(state.glob("npm/projects/*/"))):
        for package, wanted in get_dict(_read_object(project / "package.json"), "dependencies").items():
            # A URL, a path or an alias in place of the version means that the registry was not its source.
            if is_registry_spec(package, "") and not {":", "/"} & set(to_text(wanted)):
                name, source = _read_plugin(folder := project / "node_modules" / package)
                found[name] = _add_package(source, package, _read_object(folder / "package.json").get("version"))
    for name, written in records.items():
        record, source = get_dict(written), found.get(name.lower(), PluginSource())
        if record.get("source") == "npm" and not record.get("sourcePath") and not source.package:
            spec = to_text(record.get("spec")).removeprefix("npm:") or to_text(record.get("resolvedName"))
            head, _, wanted = spec[1:].partition("@")
            version = record.get("resolvedVersion") or record.get("version") or wanted
            if not {":", "/"} & set(wanted):
                source = _add_package(source, spec[:1] + head, version)
        found[name.lower()] = source
    return {name: source for name, source in found.items() if PLUGIN_ID.fullmatch(name)}


def _add_package(source: PluginSource, package: str, version: Any) -> PluginSource:
    if not is_registry_spec(package, ""):
        return source
    # OpenClaw's own plugins have to match the OpenClaw that runs them.
    is_pinned = is_registry_spec(package, to_text(version)) and not package.startswith("@openclaw/")
    return replace(source, package=package, version=to_text(version) if is_pinned else "")


def _list_folders(config: OpenClawConfig, layout: InstallLayout) -> Iterator[Path]:
    """Yield the plugin folders inside the install. An agent may have written a path or link that leads out of it."""
    workspaces = [agent.workspace for agent in layout.agents if not config.home.is_relative_to(agent.workspace)]
    roots = [Path(os.path.realpath(root)) for root in (config.state_dir, *workspaces)]
    named = to_list(get_dict(config.document, "plugins", "load").get("paths"))
    for place in (config.state_dir / "extensions", *(config.resolve_path(to_text(path)) for path in named)):
        children = sorted(place.glob("[!.]*/")) if exists(place) else []
        for folder in [place] if exists(place / _MANIFEST) else children:
            real = Path(os.path.realpath(folder))
            is_private = any(real.is_relative_to(roots[0] / name) for name in _PRIVATE_FOLDERS)
            if exists(folder / _MANIFEST) and any(root in real.parents for root in roots) and not is_private:
                yield folder


def _read_plugin(folder: Path) -> tuple[str, PluginSource]:
    manifest = _read_object(folder / _MANIFEST)
    name = to_text(manifest.get("id")).lower()
    is_search = name in get_list(manifest, "contracts", "webSearchProviders")
    return name, PluginSource(is_channel=bool(manifest.get("channels")), is_search=is_search)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return get_dict(read_json5(path)) if exists(path) and path.is_file() else {}
    except Failure:
        return {}
