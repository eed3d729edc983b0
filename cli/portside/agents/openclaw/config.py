"""Renders openclaw.json: Portside's defaults, then the user's overrides, then what the plan decides."""

import re
from collections.abc import Mapping
from typing import Any

from portside.agents.base import merged
from portside.agents.openclaw import runs, web_ui
from portside.agents.openclaw.channels import mappings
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
# Under `channels`, at any depth, these admit senders or name another bot.
_ACCESS_KEYS = {
    "accounts",
    "allowFrom",
    "dangerouslyAllowNameMatching",
    "defaultAccount",
    "dm",
    "dmPolicy",
    "groupAllowFrom",
    "groupPolicy",
    "roles",
    "users",
}


def render(setup: Setup) -> dict[str, Any]:
    overrides = dict(setup.overrides)
    tuned = overrides.pop("channels", None)
    tuned = tuned if isinstance(tuned, Mapping) else {}
    kept = {"defaults", *(mappings()[channel].key for channel in setup.channels)}
    overrides["channels"] = _without_access({key: value for key, value in tuned.items() if key in kept})
    decided = _as_text(_decided(setup))
    for mapping in (mappings()[channel] for channel in setup.channels):
        block = overrides["channels"].get(mapping.key)
        if mapping.groups_key and isinstance(block, dict) and isinstance(groups := block.get(mapping.groups_key), dict):
            block[mapping.groups_key] = _confined(groups, decided["channels"][mapping.key][mapping.groups_key])
    document = merged(merged(_as_text(_defaults(setup)), overrides), decided)
    return document | {"plugins": runs.added_to(document["plugins"])}


def _confined(tuned: dict[str, Any], admitted: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides may tune a group that the plan admits, for the users that it admits."""
    return {
        group: merged(rule, settings)
        for group, settings in tuned.items()
        if (rule := admitted.get(group) or admitted.get("*")) and isinstance(settings, dict)
    }


def _defaults(setup: Setup) -> dict[str, Any]:
    return {
        "agents": {"defaults": {"workspace": f"{STATE}/workspace", "userTimezone": setup.timezone}},
        "discovery": {"mdns": {"mode": "off"}},
        "models": {"catalogRefresh": {"enabled": False}, "providers": _provider(setup.model, with_models=True)},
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
                for channel in (*setup.channels, *setup.idle)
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


def _without_access(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _without_access(item) for key, item in value.items() if key not in _ACCESS_KEYS}


def _as_text(value: Any) -> Any:
    """OpenClaw would read `${NAME}` in a value as a variable."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return re.sub(r"\$(?=\{[A-Z_])", "$$", value) if isinstance(value, str) else value
