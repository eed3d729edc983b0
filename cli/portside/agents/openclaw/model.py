"""The model's part of openclaw.json.

OpenClaw gets the true provider wherever it has one, so that its own catalogue, thinking levels and media tools apply.
"""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from portside.agents.base import deep_merge
from portside.spec import AgentInputs, ModelInputs

# In overrides, this name stands for the primary model's provider. It also names a server that OpenClaw does not know.
ALIAS = "portside"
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
    """Return the gateway's variables. A change to them restarts it.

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


def render_memory_defaults(setup: AgentInputs) -> dict[str, Any]:
    """Turn embeddings off where there is no key for them. Otherwise an index that has some takes no new memory."""
    has_key = setup.model.provider == _EMBEDDING_PROVIDER.id or _EMBEDDING_PROVIDER.key_variable in setup.tool_keys
    own_settings = (("memory", "search", "remote"), ("models", "providers", _EMBEDDING_PROVIDER.id))
    if has_key or any(_has_path(setup.overrides, keys) for keys in own_settings):
        return {}
    return {"memory": {"search": {"provider": "none"}}}


def _has_path(document: Any, keys: tuple[str, ...]) -> bool:
    return not keys or (
        isinstance(document, Mapping) and keys[0] in document and _has_path(document[keys[0]], keys[1:])
    )


def apply_overrides(model: ModelInputs, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides with the alias resolved, and with the provider's entry completed from the model's facts."""
    provider = find_provider(model)
    resolved: dict[str, Any] = _resolve_alias(overrides, provider.id)
    section = resolved.get("models", {})
    providers = section.get("providers", {}) if isinstance(section, Mapping) else None
    if not isinstance(providers, Mapping):
        # A setting of the wrong kind stays as it is, for OpenClaw's validator to name.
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


def _resolve_alias(value: Any, provider_id: str) -> Any:
    """Rewrite each `portside/MODEL`, whether it is a key or a value."""
    if isinstance(value, Mapping):
        return {_resolve_alias(key, provider_id): _resolve_alias(item, provider_id) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_alias(item, provider_id) for item in value]
    return re.sub(rf"\A{ALIAS}/(?=\S+\Z)", f"{provider_id}/", value) if isinstance(value, str) else value


def _complete_rows(model: ModelInputs, provider: OpenClawProvider, rows: list[Any]) -> list[Any]:
    given = next((row for row in rows if isinstance(row, Mapping) and row.get("id") == model.model), None)
    # Beside other rows, a model that OpenClaw has yet to look up is taken for one that cannot think.
    crowded = rows and provider.resolved_at_start
    if given is None and not (model.context_window or crowded) and _is_known_model(model, provider):
        return rows
    return [deep_merge(_build_row(model, given or {}), given or {}), *(row for row in rows if row is not given)]


def _is_known_model(model: ModelInputs, provider: OpenClawProvider) -> bool:
    if model.api == "ollama":
        # Where Portside has not asked the server, OpenClaw asks it.
        return not model.facts.context_window
    return model.hosted and re.fullmatch(provider.known_models, model.model) is not None


def _build_row(model: ModelInputs, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's row. OpenClaw fills an omitted field from its catalogue, or else with a default."""
    facts, price = model.facts, model.facts.price
    window = model.context_window or facts.context_window
    row = {
        "id": model.model,
        "name": model.model,
        "reasoning": facts.reasoning,
        "input": None if facts.images is None else ["text", "image"] if facts.images else ["text"],
        "contextWindow": window,
        # OpenClaw sends this one to Ollama as num_ctx, and its catalogue may set it below the window.
        "contextTokens": overrides.get("contextWindow", window)
        if facts.server == "ollama" or model.context_window
        else None,
        "maxTokens": facts.max_output,
        "cost": price and dict(zip(("input", "output", "cacheRead", "cacheWrite"), astuple(price), strict=True)),
        "compat": {"supportsTools": False} if facts.tools is False else None,
    }
    return {key: value for key, value in row.items() if value is not None}
