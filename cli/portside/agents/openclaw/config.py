"""Renders openclaw.json: Portside's defaults, then the user's overrides, then what the plan decides."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portside.agents.base import merged
from portside.agents.openclaw import overrides, own_plugins, plugins, tools, web_ui
from portside.agents.openclaw.channels import mappings
from portside.plan.values import ANYONE
from portside.spec import HOME, ModelSetup, Setup

STATE = f"{HOME}/.openclaw"
_APIS = {
    "openai-chat": "openai-completions",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
    "ollama": "ollama",
}
# Under a provider name that it knows, OpenClaw refuses models that it has retired, and wants plugins that it lacks.
_PROVIDER = "portside"
_SEE_IMAGES = ("openai-responses", "anthropic", "gemini")


def render(setup: Setup) -> dict[str, Any]:
    decided = _as_text(_decided(setup))
    tuned = overrides.confined(setup.overrides, setup.channels, decided["channels"])
    document = merged(merged(_as_text(_defaults(setup)), tuned), decided)
    return document | {"plugins": own_plugins.added_to(document["plugins"], decided["channels"])}


def ignored(wanted: Mapping[str, Any]) -> list[str]:
    """Which keys the plan decides does not depend on its values, so any plan with every channel will do."""
    channels: dict[str, Mapping[str, str]] = {channel: defaultdict(lambda: ANYONE) for channel in mappings()}
    model = ModelSetup("", "openai-chat", "", "", "")
    decided = _decided(Setup("", "", Path(), model, channels, {}, "", ""))
    return [".".join(keys) for keys in overrides.overruled(wanted, decided)]


def _defaults(setup: Setup) -> dict[str, Any]:
    return {
        "agents": {"defaults": {"workspace": f"{STATE}/workspace", "userTimezone": setup.timezone}},
        "discovery": {"mdns": {"mode": "off"}},
        # Set here, it reaches the programs that OpenClaw starts and leaves the gateway's own Node alone.
        "env": {"vars": tools.NODE_PROXY},
        "gateway": web_ui.GATEWAY_DEFAULTS,
        **tools.server_defaults(setup),
        "models": {"catalogRefresh": {"enabled": False}, "providers": _provider(setup.model, with_models=True)},
        "plugins": {"entries": tools.undownloaded(setup)},
        # Each admitted person gets a conversation of their own.
        "session": {"dmScope": "per-channel-peer"},
        "telemetry": {"enabled": False},
        "tools": {"web": {"fetch": {"useTrustedEnvProxy": True}}},
        "update": {"checkOnStart": False, "auto": {"enabled": False}},
    }


def _decided(setup: Setup) -> dict[str, Any]:
    active = [(mappings()[channel], values) for channel, values in setup.channels.items()]
    return {
        "agents": {"defaults": {"model": {"primary": f"{_PROVIDER}/{setup.model.model}"}}},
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
        "models": {"providers": _provider(setup.model, with_models=False)},
        "plugins": {
            "entries": {
                mappings()[channel].key: {"enabled": channel in setup.channels}
                for channel in mappings()
                # One that ships with OpenClaw could be started by a token in a variable.
                if channel in (*setup.channels, *setup.idle) or not plugins.needed(channel)
            }
        },
    }


def _provider(model: ModelSetup, *, with_models: bool) -> dict[str, Any]:
    """The list of models is only a default, so that overrides can say what a model takes."""
    entry: dict[str, Any] = {"baseUrl": model.url, "api": _APIS[model.api], "apiKey": model.placeholder}
    if with_models:
        inputs = ["text", "image"] if model.api in _SEE_IMAGES else ["text"]
        entry["models"] = [{"id": model.model, "name": model.model, "input": inputs}]
    return {_PROVIDER: entry}


def _as_text(value: Any) -> Any:
    """OpenClaw would read `${NAME}` in a value as a variable."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return re.sub(r"\$(?=\{[A-Z_])", "$$", value) if isinstance(value, str) else value
