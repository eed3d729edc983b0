"""Renders openclaw.json: Portside's defaults, then the user's overrides, then what the plan decides."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from portside.agents.base import merged
from portside.agents.openclaw import model, overrides, own_plugins, plugins, tools, web_search, web_ui
from portside.agents.openclaw.channels import mappings
from portside.plan.values import ANYONE
from portside.spec import HOME, ModelSetup, Setup

STATE = f"{HOME}/.openclaw"


def render(setup: Setup) -> dict[str, Any]:
    decided = _as_text(_decided(setup))
    tuned = overrides.confined(setup.overrides, setup.channels, decided["channels"])
    tuned = model.apply_overrides(replace(setup.model, model=_as_text(setup.model.model)), tuned)
    document = merged(merged(_as_text(_defaults(setup)), tuned), decided)
    if search := web_search.render(setup):
        document = merged(document, {"tools": {"web": {"search": search}}})
    # Each provider that OpenClaw knows is a plugin of the same name.
    needed = [*decided["channels"], *({model.provider_of(setup.model).id} - {model.ALIAS})]
    return document | {"plugins": own_plugins.added_to(document["plugins"], needed, setup.name)}


def ignored(wanted: Mapping[str, Any]) -> list[str]:
    """Which keys the plan decides does not depend on its values, so any plan with every channel will do."""
    channels: dict[str, Mapping[str, str]] = {channel: defaultdict(lambda: ANYONE) for channel in mappings()}
    decided = _decided(Setup("", "", Path(), ModelSetup("", "openai-chat", "", "", ""), channels, {}, "", ""))
    decided["models"]["providers"][model.ALIAS]["apiKey"] = ""
    return [".".join(keys) for keys in overrides.overruled(wanted, decided)]


def _defaults(setup: Setup) -> dict[str, Any]:
    return {
        "agents": {"defaults": {"workspace": f"{STATE}/workspace", "userTimezone": setup.timezone}},
        "discovery": {"mdns": {"mode": "off"}},
        # Set here, it reaches the programs that OpenClaw starts and leaves the gateway's own Node alone.
        "env": {"vars": tools.NODE_PROXY},
        "gateway": web_ui.GATEWAY_DEFAULTS,
        **tools.server_defaults(setup),
        **model.render_memory_defaults(setup),
        "models": {"catalogRefresh": {"enabled": False}},
        "plugins": {"entries": tools.undownloaded(setup)},
        # Each admitted person gets a conversation of their own.
        "session": {"dmScope": "per-channel-peer"},
        "telemetry": {"enabled": False},
        "tools": {"web": {"fetch": {"useTrustedEnvProxy": True}}},
        "update": {"checkOnStart": False, "auto": {"enabled": False}},
    }


def _decided(setup: Setup) -> dict[str, Any]:
    active = [(mappings()[channel], values) for channel, values in setup.channels.items()]
    decided = {
        "channels": {m.key: {"enabled": True, "configWrites": False, **m.render(values)} for m, values in active},
        "commands": {"ownerAllowFrom": [f"{m.key}:{owner}" for m, values in active if (owner := m.owner(values))]},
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
                mappings()[channel].key: {"enabled": channel in setup.channels}
                for channel in mappings()
                # One that ships with OpenClaw could be started by a token in a variable.
                if channel in (*setup.channels, *setup.idle) or not plugins.needed(channel)
            }
        },
    }
    return merged(decided, model.render_decided(setup.model, setup.tool_keys))


def _as_text(value: Any) -> Any:
    """OpenClaw would read `${NAME}` in a value as a variable."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return re.sub(r"\$(?=\{[A-Z_])", "$$", value) if isinstance(value, str) else value
