"""Converts the remaining settings to overrides, without secrets, host paths or settings that Portside manages."""

import json
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from portside.agents.mapping import Block
from portside.agents.migration import OLDER_KEY, find_changes, nest
from portside.agents.openclaw.config import STATE_DIR
from portside.agents.openclaw.setting_rules import MANAGED_KEYS, UNSUPPORTED_KEYS, drop_invalid, read_schema
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.accounts import Accounts
from portside.legacy.importers.openclaw.channel_overrides import add_accounts, convert_bindings
from portside.legacy.importers.openclaw.config import VARIABLE, OpenClawConfig, is_secret_ref
from portside.legacy.importers.openclaw.exec_approvals import ExecApprovals
from portside.legacy.importers.openclaw.layout import InstallLayout, read_agent_entries
from portside.legacy.importers.openclaw.model import ImportedModels, SettingPath, is_model_setting, read_model_setting
from portside.legacy.importers.openclaw.plugins import ImportedPlugins
from portside.legacy.importers.openclaw.tool_keys import KeyReference, OpenClawTools
from portside.legacy.importers.unsandboxed import is_secret_name
from portside.legacy.importers.values import omit, to_text
from portside.parsing.json_fields import get_dict, get_value

# These are read elsewhere or mean nothing in a sandbox, so they are dropped without a note.
IGNORED_KEYS = ("$schema", "meta", "wizard", "update", "telemetry", "discovery", "auth", "secrets")
# What the user notices when one of these is left out.
_EFFECTS = {
    r"gateway\.(tailscale|remote|tls)": f"The web UI is no longer served to other machines. `portside dashboard "
    f"{NAME_SLOT}` opens it here",
    r"gateway\.http": "Programs can no longer call the gateway's HTTP API",
    r"agents\..*sandbox": "Commands now run in Portside's sandbox, with the whole workspace and every tool that the "
    f"agent may use. To limit them, set tools.deny with `portside config edit {NAME_SLOT}`",
    r"browser\.executablePath": f"The agent has no browser until you run `portside browser {NAME_SLOT} on`",
}
_OFF = (None, False, "", "off", "none", "auto", "gateway")
_PLAIN_HEADER = re.compile(r"user-agent|http-referer|x-title|accept|anthropic-(beta|version)", re.IGNORECASE)
# These limit what may be used, so an entry whose provider did not come stays as it is.
_MODEL_LISTS = frozenset({"modelPolicy", "allowedModels", "allowedCompletionModels", "allowModels"})
_PATH_KEY = re.compile(r"(path|dir|file|root|cwd|command)s?$", re.IGNORECASE)
# The agent does not call these addresses, or else the sandbox's record has them.
_UNCALLED = re.compile(r"(channels|models|hooks|agents\.entries\.[^.]+\.identity)\..*|.*\.(publicUrl|\w*Origins?)")
_EDIT = f"`portside config edit {NAME_SLOT}`"
_REASONS = {
    "secret": f"These secrets are left out, and `portside secrets add {NAME_SLOT}` can bind them",
    "path": f"These settings name a path that the sandbox lacks. To restore one, use `portside share` and {_EDIT}",
    "model": "These settings name a model that did not come, so the primary takes its place",
    "unset": f"These settings use a variable that is not set, and are left out. {_EDIT} sets them",
    "no use": "These settings do not apply in a sandbox, and are left out",
}
_DROPPED = object()


@dataclass(repr=False)
class OpenClawOverrides:
    _config: OpenClawConfig
    _layout: InstallLayout
    _model: ImportedModels
    _tools: OpenClawTools
    _plugins: ImportedPlugins
    _accounts: Accounts
    # Every known secret is left out. A secret that is not bound is also reported.
    _known_secrets: set[str]
    _bound: set[str]
    _skipped: dict[str, list[str]] = field(default_factory=dict)
    _schema: dict[str, Any] = field(default_factory=read_schema)

    def render(self, approvals: ExecApprovals) -> str:
        """Return the overrides file's text. The tools get their keys, servers and hosts on the way."""
        document = get_dict(self._convert(self._normalize(), ()))
        # Portside's default scope would start a new conversation for each person, and hide the old one.
        document["session"] = {"dmScope": "main"} | get_dict(document, "session")
        whole = deepcopy(document)
        drop_invalid(document)
        document, whole = self._finish(document, approvals, self._clean), self._finish(whole, approvals, self._filter)
        for reason, places in self._skipped.items():
            self._config.skip(f"{_REASONS.get(reason, reason)}: {', '.join(dict.fromkeys(places))}.")
        if older := {path: value for path, value in find_changes(document, whole).items() if value != {}}:
            document[OLDER_KEY] = nest(older)
            names = ", ".join(".".join(path) for path in older)
            self._config.warn(f"At the first start, OpenClaw converts these settings, or says that it cannot: {names}.")
        return json.dumps(document, indent=2) + "\n"

    def _finish(self, document: Block, approvals: ExecApprovals, clean: Callable[[Block], Block]) -> Block:
        approvals.restrict(document)
        self._plugins.add_pending(document, self._filter)
        document = get_dict(self._add_hosts(document, ""))
        add_accounts(document, self._accounts, clean)
        return document

    def _filter(self, part: Block) -> Block:
        return get_dict(self._convert(part, ()))

    def _clean(self, part: Block) -> Block:
        drop_invalid(kept := self._filter(part))
        return kept

    def _normalize(self) -> dict[str, Any]:
        """Return a copy of the config in the current layout, without what the sandbox's record and plan hold."""
        old = self._config.document
        document = omit(old, *IGNORED_KEYS, *self._accounts)
        document["env"] = {"vars": self._config.own_variables, "shellEnv": get_dict(old, "env").get("shellEnv")}
        document["channels"] = {"defaults": get_dict(old, "channels", "defaults")}
        self._skip("no use", ("channels", "modelByChannel"), when=get_dict(old, "channels", "modelByChannel"))
        self._skip("no use", ("auth", "cooldowns"), when=get_dict(old, "auth", "cooldowns"))
        document["agents"] = self._build_agents()
        document["bindings"] = list(convert_bindings(old, self._accounts))
        document["models"] = get_dict(old, "models") | {"providers": self._model.render_providers()}
        document = deepcopy(document)
        bundled = get_dict(self._schema, "properties", "plugins", "properties", "entries", "properties")
        self._plugins.take_over(document, bundled, self._tools, self._bound)
        return document

    def _build_agents(self) -> dict[str, Any]:
        entries = read_agent_entries(self._config.document)
        for agent in self._layout.agents:
            if (entry := entries.get(agent.id)) is not None:
                entry.pop("agentDir", None)
                entry["workspace"] = f"{STATE_DIR}/{agent.new_workspace}"
        agents = omit(get_dict(self._config.document, "agents"), "list")
        first, *others = entries.values() or [{}]
        # The default agent's models are the sandbox's, so that `portside model set` can change them.
        if read_model_setting(first):
            shared = read_model_setting(get_dict(agents, "defaults"))
            for entry in others:
                own = read_model_setting(entry)
                entry["model"] = own if own.get("primary") else shared | own
        first.pop("model", None)
        if others and "ownership" not in agents:
            first["default"] = True
        return agents | {"entries": entries}

    def _add_hosts(self, value: Any, dotted: str) -> Any:
        """Record the hosts that the settings name, and give this machine the name by which the sandbox reaches it."""
        if _UNCALLED.fullmatch(dotted) or get_value(value, "enabled") is False:
            return value
        if isinstance(value, dict):
            return {key: self._add_hosts(item, f"{dotted}.{key}".removeprefix(".")) for key, item in value.items()}
        if isinstance(value, list):
            return [self._add_hosts(item, dotted) for item in value]
        return self._tools.hosts.add(value) if isinstance(value, str) else value

    def _convert(self, value: Any, path: SettingPath) -> Any:
        dotted, name = ".".join(map(str, path)), next((step for step in reversed(path) if isinstance(step, str)), "")
        if value is None or MANAGED_KEYS.fullmatch(dotted):
            return _DROPPED
        if isinstance(value, KeyReference):
            return str(value)
        if UNSUPPORTED_KEYS.fullmatch(dotted):
            effect = next((text for pattern, text in _EFFECTS.items() if re.fullmatch(pattern, dotted)), "")
            return self._skip(f"{effect}. Left out" if effect else "no use", path, when=not _is_off(value))
        # An MCP server's headers have been sorted already.
        is_header = path[-2:-1] == ("headers",) and path[0] != "mcp" and not _PLAIN_HEADER.fullmatch(name)
        if is_secret_ref(value) or is_header or (isinstance(value, str) and is_secret_name(name)):
            return self._skip("secret", path, when=value and to_text(value) not in self._bound)
        if isinstance(value, list):
            items = [self._convert(item, (*path, at)) for at, item in enumerate(value)]
            return [item for item in items if item is not _DROPPED] or (_DROPPED if value or len(path) == 1 else [])
        if isinstance(value, dict):
            return self._convert_object(value, path, name)
        return self._convert_text(value, path, name) if isinstance(value, str) else value

    def _convert_object(self, value: dict[str, Any], path: SettingPath, name: str) -> Any:
        kept: dict[str, Any] = {}
        for key, item in value.items():
            if (carried := self._convert(item, (*path, key))) is not _DROPPED:
                kept |= dict.fromkeys(self._rename_key(key, path, name), carried)
        # An empty entry for a group or a model still enables it.
        is_entry = len(path) > 1 and path[-2] in ("groups", "guilds", "channels", "models", "entries", "topics")
        return kept if kept or (is_entry and len(path) > 2) else _DROPPED

    def _rename_key(self, key: str, path: SettingPath, name: str) -> list[str]:
        """Return the names of a key that may be a model or a provider."""
        if name == "models" and path[0] == "agents":
            # The note on its provider names a model that did not come.
            return list(filter(None, [self._model.rewrite_ref(key)]))
        if name == "byProvider":
            # These rules take tools away, so they stay under the old name too.
            renamed = self._model.rewrite_ref(key if "/" in key else f"{key}/*")
            return [key, (renamed or key).removesuffix("/*")]
        return [key]

    def _convert_text(self, text: str, path: SettingPath, name: str) -> Any:
        if any(secret in text for secret in self._known_secrets):
            return self._skip("secret", path, when=text.strip() not in self._bound)
        if any(not found[1] for found in VARIABLE.finditer(text)):
            return self._skip("unset", path)
        if "/" in text and not _MODEL_LISTS.isdisjoint(path):
            return self._model.rewrite_ref(text) or text
        if "/" in text and is_model_setting(path):
            return self._model.rewrite_ref(text) or self._skip("model", (f"{text} in {_format_path(path)}",))
        is_embedding = path[-3:-1] == ("memory", "search") or path[-2:-1] == ("memorySearch",)
        if name == "provider" and (is_embedding or path[:2] == ("tools", "media")):
            return self._model.rewrite_provider(text) or text
        if path[-2:] == ("heartbeat", "target") and text not in ("last", "none", "owner", *self._accounts):
            return self._skip("no use", path)
        moved = self._layout.move_path(text, is_path=bool(_PATH_KEY.search(name)))
        return self._skip("path", path) if moved is None else moved

    def _skip(self, reason: str, path: SettingPath, when: object = True) -> object:
        if when:
            self._skipped.setdefault(reason, []).append(".".join(map(str, path)).removeprefix("env.vars."))
        return _DROPPED


def _format_path(path: SettingPath) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def _is_off(value: Any) -> bool:
    """Return True for a setting that was switched off, or left at its default."""
    if isinstance(value, dict):
        switch = value.get("enabled", value.get("mode"))
        return switch in (False, "off") or all(map(_is_off, value.values()))
    return value in (*_OFF, [])
