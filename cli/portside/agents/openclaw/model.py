"""The model's part of openclaw.json.

OpenClaw gets the real provider wherever it has one, so that its own catalogue, thinking levels and media tools apply.
"""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from portside.agents.nested import deep_merge, map_strings
from portside.parsing.json_fields import get_value
from portside.spec import AgentInputs, ModelInputs

# In overrides, this name stands for the primary model's provider. It also names a server that OpenClaw does not know.
ALIAS = "portside"
_ALIAS_PREFIX = re.compile(rf"\A{ALIAS}/(?=\S+\Z)")
PLUGIN = "portside-model"
_APIS = {
    "openai-chat": "openai-completions",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
    "ollama": "ollama",
}


@dataclass(frozen=True)
class OpenClawProvider:
    id: str
    # OpenClaw locks a provider out after a refusal if its key is in the provider's entry, but not if it is a variable.
    key_variable: str
    # A pattern for the ids that OpenClaw describes by itself. A row of ours would override what it knows.
    known_models: str = "(?!)"
    # Whether OpenClaw learns what the model can do only when it starts.
    resolved_at_start: bool = False


_PROVIDERS = {
    "openai": OpenClawProvider(
        "openai",
        "OPENAI_API_KEY",
        r"gpt-(6-(astra|sol|luna)|5\.6(-sol|-terra|-luna)?|5\.5(-pro)?|5\.4(-pro|-mini|-nano)?)|chat-latest",
    ),
    "anthropic": OpenClawProvider(
        "anthropic", "ANTHROPIC_API_KEY", r"claude-(?!3|(opus|sonnet)-4(-[0-5])?(-\d{8})?$)[a-z]+-\d[\d-]*"
    ),
    "gemini": OpenClawProvider("google", "GEMINI_API_KEY", r"gemini-((2\.5|3(\.\d+)?)-(pro|flash).*|[a-z-]+-latest)"),
    "openrouter": OpenClawProvider("openrouter", "OPENROUTER_API_KEY", ".+", resolved_at_start=True),
    "nvidia": OpenClawProvider("nvidia", "NVIDIA_API_KEY"),
    "ollama": OpenClawProvider("ollama", "OLLAMA_API_KEY"),
}
# OpenClaw's default for embeddings.
_EMBEDDING_PROVIDER = _PROVIDERS["openai"]
_BY_SERVER = {
    "vllm": OpenClawProvider("vllm", "VLLM_API_KEY"),
    "lmstudio": OpenClawProvider("lmstudio", "LM_API_TOKEN"),
}
# The manifest of model_plugin declares this variable.
_UNKNOWN = OpenClawProvider(ALIAS, "PORTSIDE_MODEL_KEY")


def find_provider(model: ModelInputs) -> OpenClawProvider:
    return _PROVIDERS.get(model.provider) or _BY_SERVER.get(model.facts.server, _UNKNOWN)


def render_env(model: ModelInputs, tool_keys: Mapping[str, str]) -> dict[str, str]:
    """Return the gateway's variables. A change to them restarts the gateway.

    Another provider needs that restart: after a reload, OpenClaw would still send voice notes to the previous one.
    """
    provider = find_provider(model)
    variables = {"PORTSIDE_MODEL": f"{provider.id}/{model.model}" if provider.resolved_at_start else provider.id}
    return variables if provider.key_variable in tool_keys else variables | {provider.key_variable: model.placeholder}


def render_enforced(model: ModelInputs, tool_keys: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that overrides cannot change."""
    provider = find_provider(model)
    entry: dict[str, Any] = {"baseUrl": model.url, "api": _APIS[model.api]}
    if provider.key_variable in tool_keys:
        # A tool key of the same name hides the variable.
        entry |= {"apiKey": model.placeholder, "auth": "api-key"}
    return {
        "agents": {"defaults": {"model": {"primary": f"{provider.id}/{model.model}"}}},
        "models": {"providers": {provider.id: entry}},
        "plugins": {"entries": {PLUGIN: {"enabled": True, "config": {"id": provider.id, "url": model.upstream}}}},
    }


def render_memory_defaults(inputs: AgentInputs) -> dict[str, Any]:
    """Turn embeddings off if there is no key for them. Otherwise an index with embeddings accepts no new memory."""
    has_key = inputs.model.provider == _EMBEDDING_PROVIDER.id or _EMBEDDING_PROVIDER.key_variable in inputs.tool_keys
    own_settings = (("memory", "search", "remote"), ("models", "providers", _EMBEDDING_PROVIDER.id))
    if has_key or any(get_value(inputs.overrides, *keys) is not None for keys in own_settings):
        return {}
    return {"memory": {"search": {"provider": "none"}}}


def apply_overrides(model: ModelInputs, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides with the alias resolved, and with the provider's entry completed from the model's facts."""
    provider = find_provider(model)
    resolved: dict[str, Any] = map_strings(overrides, partial(_ALIAS_PREFIX.sub, f"{provider.id}/"), keys=True)
    section = resolved.get("models", {})
    providers = section.get("providers", {}) if isinstance(section, Mapping) else None
    if not isinstance(providers, Mapping):
        # A setting of the wrong type stays as it is, so that OpenClaw's validator reports it.
        return resolved
    # Otherwise OpenClaw may hand an OpenAI model to the Codex plugin, which is a separate download.
    entry: dict[str, Any] = {"agentRuntime": {"id": "openclaw"}} if provider.id == "openai" else {}
    for name in dict.fromkeys((provider.id, ALIAS)):
        entry = deep_merge(entry, providers[name]) if isinstance(providers.get(name), Mapping) else entry
    entry.pop("apiKey", None)
    if isinstance(rows := entry.get("models", []), list):
        entry["models"] = _complete_rows(model, provider, rows)
    others = {name: value for name, value in providers.items() if name != ALIAS}
    return resolved | {"models": {**section, "providers": others | {provider.id: entry}}}


def _complete_rows(model: ModelInputs, provider: OpenClawProvider, rows: list[Any]) -> list[Any]:
    user_row = next((row for row in rows if isinstance(row, Mapping) and row.get("id") == model.model), None)
    # If there are other rows, OpenClaw assumes that a model which it has yet to look up cannot reason.
    needs_row = rows and provider.resolved_at_start
    if user_row is None and not (model.context_window or needs_row) and _is_known_model(model, provider):
        return rows
    changes = user_row or {}
    return [deep_merge(_build_row(model, changes), changes), *(row for row in rows if row is not user_row)]


def _is_known_model(model: ModelInputs, provider: OpenClawProvider) -> bool:
    if model.api == "ollama":
        # Where Portside has not asked the server, OpenClaw asks it.
        return not model.facts.context_window
    return model.hosted and re.fullmatch(provider.known_models, model.model) is not None


def _build_row(model: ModelInputs, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's row. OpenClaw fills an omitted field from its catalogue, or else with a default."""
    facts, price = model.facts, model.facts.price
    window = model.context_window or facts.context_window
    sets_window = facts.server == "ollama" or model.context_window
    row = {
        "id": model.model,
        "name": model.model,
        "reasoning": facts.reasoning,
        "input": None if facts.images is None else ["text", "image"] if facts.images else ["text"],
        "contextWindow": window,
        # OpenClaw sends this one to Ollama as num_ctx, and its catalogue may set it below the window.
        "contextTokens": overrides.get("contextWindow", window) if sets_window else None,
        "maxTokens": facts.max_output,
        "cost": price and dict(zip(("input", "output", "cacheRead", "cacheWrite"), astuple(price), strict=True)),
        "compat": {"supportsTools": False} if facts.tools is False else None,
    }
    return {key: value for key, value in row.items() if value is not None}
