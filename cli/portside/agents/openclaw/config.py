"""Renders openclaw.json: Portside's defaults, then the user's overrides, then what the plan decides."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from portside.agents.base import deep_merge
from portside.agents.openclaw import bundled_plugins, model, overrides, plugins, tools, web_search, web_ui
from portside.agents.openclaw.channels import get_mappings
from portside.parsing.values import ANYONE
from portside.spec import HOME, AgentInputs, ModelInputs

STATE_DIR = f"{HOME}/.openclaw"


def render(setup: AgentInputs) -> dict[str, Any]:
    decided = _escape_variables(_render_enforced(setup))
    tuned = overrides.restrict(setup.overrides, setup.channels, decided["channels"])
    tuned = model.apply_overrides(replace(setup.model, model=_escape_variables(setup.model.model)), tuned)
    document = deep_merge(deep_merge(_escape_variables(_render_defaults(setup)), tuned), decided)
    if search := web_search.render(setup):
        document = deep_merge(document, {"tools": {"web": {"search": search}}})
    # Each provider that OpenClaw knows is a plugin of the same name.
    needed = [*decided["channels"], *({model.find_provider(setup.model).id} - {model.ALIAS})]
    return document | {"plugins": bundled_plugins.add_to_config(document["plugins"], needed, setup.name)}


def list_ignored(wanted: Mapping[str, Any]) -> list[str]:
    """Which keys the plan decides does not depend on its values, so any plan with every channel will do."""
    channels: dict[str, Mapping[str, str]] = {channel: defaultdict(lambda: ANYONE) for channel in get_mappings()}
    decided = _render_enforced(
        AgentInputs("", "", Path(), ModelInputs("", "openai-chat", "", "", ""), channels, {}, "", "")
    )
    decided["models"]["providers"][model.ALIAS]["apiKey"] = ""
    return [".".join(keys) for keys in overrides.find_ignored(wanted, decided)]


def _render_defaults(setup: AgentInputs) -> dict[str, Any]:
    return {
        "agents": {"defaults": {"workspace": f"{STATE_DIR}/workspace", "userTimezone": setup.timezone}},
        "discovery": {"mdns": {"mode": "off"}},
        # Set here, it reaches the programs that OpenClaw starts and leaves the gateway's own Node alone.
        "env": {"vars": tools.NODE_PROXY_ENV},
        "gateway": web_ui.GATEWAY_DEFAULTS,
        **tools.render_mcp_defaults(setup),
        **model.render_memory_defaults(setup),
        "models": {"catalogRefresh": {"enabled": False}},
        "plugins": {"entries": tools.disable_search_plugins(setup)},
        # Each admitted person gets a conversation of their own.
        "session": {"dmScope": "per-channel-peer"},
        "telemetry": {"enabled": False},
        "tools": {"web": {"fetch": {"useTrustedEnvProxy": True}}},
        "update": {"checkOnStart": False, "auto": {"enabled": False}},
    }


def _render_enforced(setup: AgentInputs) -> dict[str, Any]:
    active = [(get_mappings()[channel], values) for channel, values in setup.channels.items()]
    decided = {
        "channels": {m.key: {"enabled": True, "configWrites": False, **m.render(values)} for m, values in active},
        "commands": {"ownerAllowFrom": [f"{m.key}:{owner}" for m, values in active if (owner := m.get_owner(values))]},
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": 18789,
            "auth": {"mode": "token"},
            "reload": {"mode": "hybrid"},
            **web_ui.GATEWAY_SETTINGS,
        },
        "plugins": {
            "entries": {
                get_mappings()[channel].key: {"enabled": channel in setup.channels}
                for channel in get_mappings()
                # One that ships with OpenClaw could be started by a token in a variable.
                if channel in (*setup.channels, *setup.idle_channels) or not plugins.is_needed(channel)
            }
        },
    }
    return deep_merge(decided, model.render_enforced(setup.model, setup.tool_keys))


def _escape_variables(value: Any) -> Any:
    """OpenClaw would read `${NAME}` in a value as a variable."""
    if isinstance(value, dict):
        return {key: _escape_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_variables(item) for item in value]
    return re.sub(r"\$(?=\{[A-Z_])", "$$", value) if isinstance(value, str) else value
