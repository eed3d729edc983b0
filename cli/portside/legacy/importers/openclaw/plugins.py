"""Keeps the install's rules for plugins, lists those that the first start installs, and names those that are lost."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import get_mappings
from portside.agents.openclaw.config import STATE_DIR
from portside.agents.openclaw.pending_plugins import PENDING, STAGING_DIR, switch_off
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.home_archive import HomePacker
from portside.legacy.importers.openclaw.accounts import PLUGIN_IDS
from portside.legacy.importers.openclaw.config import OpenClawConfig, iter_leaves
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.openclaw.plugin_sources import OFFICIAL_PACKAGES, PluginSource, find_sources
from portside.legacy.importers.openclaw.tool_keys import SEARCH_PROVIDERS, OpenClawTools
from portside.legacy.importers.values import omit, to_list, to_text
from portside.models.providers import find_native
from portside.parsing.json_fields import get_dict

_INSTALL = f"`portside exec {NAME_SLOT} -- node /etc/portside/extend.mjs plugin PACKAGE` adds a plugin."
# Portside does their job, or the note on search or on the model says what is lost.
_REPLACED = ("codex", *(plugin for _, plugin in SEARCH_PROVIDERS.values()))
# The search plugins that need no key, each with the address that it calls unless its settings name one.
_KEYLESS_SEARCH = {"duckduckgo": "https://html.duckduckgo.com", "searxng": ""}


class ImportedPlugins:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout, records: Mapping[str, Any]) -> None:
        self._config, self._layout = config, layout
        self._sources = find_sources(config, layout, records)
        self._coming: dict[str, PluginSource] = {}
        self._entries: dict[str, Any] = {}
        self._search = ""
        # The files and folders of the state folder that the settings of those plugins name.
        self._named_data: set[str] = set()

    def take_over(
        self, document: dict[str, Any], bundled: Collection[str], tools: OpenClawTools, bound: set[str]
    ) -> None:
        """Convert the plugins and tools for a sandbox that has the `bundled` plugins. The others are set aside."""
        section = get_dict(document, "plugins")
        entries = {to_text(name).lower(): entry for name, entry in get_dict(section, "entries").items()}
        allow, deny = ([to_text(name).lower() for name in to_list(section.get(key))] for key in ("allow", "deny"))
        slots = {slot: to_text(name).lower() for slot, name in get_dict(section, "slots").items()}
        search = get_dict(document, "tools", "web", "search")
        provider = to_text(search.get("provider")).lower() if search.get("enabled") is not False else ""
        channel_keys = {mapping.key for mapping in get_mappings().values()}
        handled = (*bundled, *channel_keys, *get_dict(self._config.document, "channels"), *_REPLACED)
        handled += tuple(PLUGIN_IDS.values())
        in_slots = [name for name in slots.values() if name not in ("", "none", "legacy", *bundled)]
        named = (*entries, *self._sources, *in_slots, *allow, *({provider} & _KEYLESS_SEARCH.keys()))
        used = [
            name
            for name in dict.fromkeys(named)
            if name not in ("", *handled, *deny) and section.get("enabled") is not False
            if get_dict(entries, name).get("enabled") is not False and not find_native("openclaw", name)
            if not allow or name in (*allow, *in_slots)
        ]
        self._coming = {name: source for name in used if (source := self._choose_source(name))}
        self._report([name for name in used if name not in self._coming], slots.get("memory", ""), in_slots)
        for name in self._coming:
            self._entries[name] = {"enabled": True} | get_dict(entries, name)
            self._take_settings(name, get_dict(self._entries[name], "config"), tools)
        if provider in self._coming and (provider in _KEYLESS_SEARCH or self._coming[provider].is_search):
            # The tools would report a search provider that they do not know as lost.
            self._search = search.pop("provider").strip().lower()
            tools.hosts.add(_KEYLESS_SEARCH.get(provider, ""))
        # The tools take their keys from entries that are dropped below.
        tools.take_over(document, bound)
        present = (*bundled, *self._coming, *channel_keys)
        entries = {name: entry for name, entry in entries.items() if name in bundled and name not in channel_keys}
        section = omit(section, "installs", PENDING) | {
            "allow": allow,
            "deny": deny,
            "slots": slots,
            "entries": entries,
        }
        switch_off(section, [name for name in (*allow, *in_slots) if name not in present])
        section |= {key: section[key] or None for key in ("allow", "deny")}
        document["plugins"] = section | {"load": self._drop_copied_paths(get_dict(section, "load"))}

    def add_pending(self, document: dict[str, Any], clean: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Add the plugins that the first start installs. It checks their settings, which `clean` only filters."""
        if not self._coming:
            return
        section = document.setdefault("plugins", {})
        cleaned = get_dict(clean({"plugins": {"entries": self._entries}}), "plugins", "entries")
        section["entries"] = get_dict(section, "entries") | cleaned
        section[PENDING] = {
            name: {key: value for key, value in (("package", source.package), ("version", source.version)) if value}
            for name, source in self._coming.items()
        }
        if self._search:
            document.setdefault("tools", {}).setdefault("web", {}).setdefault("search", {})["provider"] = self._search

    def pack(self, packer: HomePacker, unknown: list[Path], is_private: Callable[[Path], bool]) -> None:
        """Add the plugins' folders, and their data among the `unknown` files and folders of the state folder."""
        for path in filter(self._owns, unknown):
            if path.is_dir() and not path.is_symlink():
                packer.add_tree(path, f".openclaw/{path.name}", is_private)
            else:
                packer.add_file(path, f".openclaw/{path.name}")
        for name, source in self._coming.items():
            if source.folder:
                packer.add_tree(source.folder, f"{STAGING_DIR}/{name}", lambda path: _is_core(path) or is_private(path))
            if (data := self._config.state_dir.resolve() / "plugins" / name).resolve() == data:
                packer.add_tree(data, f".openclaw/plugins/{name}", is_private)

    def _owns(self, path: Path) -> bool:
        """Return True for a file or folder in the state folder that holds the data of a plugin that comes."""
        names = {short for name in self._coming for short in (name, name.removeprefix("openclaw-"))}
        return path.name in self._named_data or any(
            re.match(rf"{re.escape(name)}($|[._-])", path.name) for name in names
        )

    def covers(self, path: Path) -> bool:
        """Return True for a file or folder of the state folder of which `pack` leaves out nothing that matters."""
        if path.name == "plugins":
            return all(child.name in (*self._coming, "installs.json") for child in path.glob("*"))
        folders = {source.folder for source in self._coming.values()}
        if path.name == "extensions":
            return all(child in folders for child in path.glob("[!.]*"))
        return path in folders or self._owns(path)

    def _choose_source(self, name: str) -> PluginSource | None:
        source = self._sources.get(name, PluginSource())
        package = source.package or ("" if source.folder else OFFICIAL_PACKAGES.get(name, ""))
        return replace(source, package=package) if (package or source.folder) and not source.is_channel else None

    def _take_settings(self, name: str, settings: dict[str, Any], tools: OpenClawTools) -> None:
        if embedding := get_dict(settings, "embedding"):
            provider = embedding.get("provider") or "openai"
            tools.take_service_key(f"The plugin {name}", embedding, provider, f"{name} key")
            # OpenClaw's memory plugin refuses an empty block, and takes the provider's key if it has none.
            embedding |= {} if embedding else {"provider": provider}
        if settings.get("baseUrl"):
            tools.take_service_key(f"The plugin {name}", settings, name, f"{name} key")
        for text in iter_leaves(settings):
            if isinstance(text, str) and (moved := self._layout.rewrite_paths(text)).startswith(f"{STATE_DIR}/"):
                self._named_data.add(moved.removeprefix(f"{STATE_DIR}/").partition("/")[0])

    def _drop_copied_paths(self, load: dict[str, Any]) -> dict[str, Any]:
        copied = {place for each in self._coming.values() if each.folder for place in (each.folder, each.folder.parent)}
        paths = to_list(load.get("paths"))
        return {"paths": [path for path in paths if self._config.resolve_path(to_text(path)) not in copied]}

    def _report(self, lost: list[str], memory: str, in_slots: list[str]) -> None:
        if self._coming:
            names = (f"{name} ({source.package or 'copied'})" for name, source in self._coming.items())
            self._config.warn(f"The first start installs these plugins: {', '.join(names)}.")
        if others := [name for name in lost if name != memory]:
            self._config.skip(f"These plugins cannot come, so their tools are gone: {', '.join(others)}. {_INSTALL}")
        if memory in in_slots and memory not in self._coming:
            self._config.skip(
                f"The plugin {memory} is not installed, so the built-in memory is on in its place. That has the "
                f"workspace's notes, but not what the plugin stored. {_INSTALL}"
            )


def _is_core(path: Path) -> bool:
    """Return True for a plugin's link to the old OpenClaw, or its copy of that."""
    return path.parts[-2:] == ("node_modules", "openclaw")
