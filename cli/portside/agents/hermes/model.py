"""Describes the model to Hermes, under the name that Hermes has for its provider."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from portside.agents.hermes import runtime
from portside.spec import ModelInputs

# The entry under `providers` for a server that Hermes has no name for.
CUSTOM = "portside"
_API_MODES = {
    "openai-chat": "chat_completions",
    "openai-responses": "codex_responses",
    "anthropic": "anthropic_messages",
    "ollama": "chat_completions",
}
# Hermes asks every Gemini model for this many tokens.
_GEMINI_MAX_TOKENS = 65_535


@dataclass(frozen=True)
class HermesProvider:
    name: str
    key_variable: str = ""
    # Its id at models.dev, if Hermes looks its models up there.
    catalogue_id: str = ""
    # Whether Hermes can find the context window of its models.
    detects_context: bool = True
    # Whether its models see images, unless the facts say otherwise.
    images: bool | None = None


_HOSTED = {
    "openai": HermesProvider("openai-api", "OPENAI_API_KEY"),
    "anthropic": HermesProvider("anthropic", "ANTHROPIC_API_KEY", "anthropic", images=True),
    "gemini": HermesProvider("gemini", "GEMINI_API_KEY", "google", images=True),
    "openrouter": HermesProvider("openrouter", "OPENROUTER_API_KEY", "openrouter"),
    "nvidia": HermesProvider("nvidia", "NVIDIA_API_KEY", "nvidia"),
}
_OLLAMA_CLOUD = HermesProvider("ollama-cloud", "OLLAMA_API_KEY", "ollama-cloud")
# For a self-hosted model, Hermes may detect the largest window that it supports, and not the one in use.
_LM_STUDIO = HermesProvider("lmstudio", "LM_API_KEY", detects_context=False)
_CUSTOM_PROVIDER = HermesProvider(f"custom:{CUSTOM}", detects_context=False)


def find_provider(model: ModelInputs) -> HermesProvider:
    # Hermes uses Gemini's format only under its own name for the provider.
    if model.provider in _HOSTED and (model.hosted or model.api == "gemini"):
        return _HOSTED[model.provider]
    if model.api == "ollama" and urlsplit(model.upstream).netloc == "ollama.com":
        return _OLLAMA_CLOUD
    return _LM_STUDIO if model.facts.server == "lmstudio" else _CUSTOM_PROVIDER


def _get_base_url(model: ModelInputs) -> str:
    # Hermes recognises Ollama's cloud by its host, which the proxy's alias would hide.
    url = model.upstream if find_provider(model) is _OLLAMA_CLOUD else model.url
    return f"{url.rstrip('/')}/v1" if model.api == "ollama" else url


def _supports_images(model: ModelInputs) -> bool | None:
    return find_provider(model).images if model.facts.images is None else model.facts.images


def render_enforced(model: ModelInputs) -> dict[str, Any]:
    """Return the settings that overrides cannot change."""
    provider, url = find_provider(model), _get_base_url(model)
    block: dict[str, Any] = {"provider": provider.name, "default": model.model, "base_url": url}
    if model.context_window:
        block["context_length"] = model.context_window
    if provider is not _CUSTOM_PROVIDER:
        return {"model": block}
    entry = {"base_url": url, "api_key": model.placeholder, "api_mode": _API_MODES[model.api]}
    return {"model": block, "providers": {CUSTOM: entry}}


def render_defaults(model: ModelInputs) -> dict[str, Any]:
    """Return the facts that Hermes cannot find for itself, and the provider's services for voice and pictures."""
    provider, facts = find_provider(model), model.facts
    block: dict[str, Any] = {}
    unlisted = provider.catalogue_id and _supports_images(model) is None
    if facts.context_window and (unlisted or not provider.detects_context):
        block["context_length"] = facts.context_window
    if facts.images is not None and not provider.catalogue_id:
        block["supports_vision"] = facts.images
    if model.api == "gemini" and facts.max_output and facts.max_output < _GEMINI_MAX_TOKENS:
        block["max_tokens"] = facts.max_output
    return {"model": block, **(_render_media(model) if model.hosted else {})}


def _render_media(model: ModelInputs) -> dict[str, Any]:
    """Replace Hermes's default voice services, which need libraries that it would install when first used."""

    def command(action: str, **options: object) -> dict[str, Any]:
        line = f"{runtime.PYTHON} -IB {runtime.GUEST}/voice.py {action} {{model}} {{input_path}} {{output_path}}"
        return {"provider": CUSTOM, "providers": {CUSTOM: {"type": "command", "command": line, **options}}}

    # Hermes then sends a voice note, if the sandbox has ffmpeg to make one, and otherwise an audio file.
    as_voice = {"voice_compatible": True}
    match model.provider:
        case "openai":
            return {section: {"provider": "openai"} for section in ("stt", "tts", "image_gen")}
        case "gemini":
            # Google also serves Gemma models, most of which take no audio.
            stt_model = model.model if model.model.startswith("gemini") else "gemini-flash-latest"
            return {
                "stt": command("gemini-stt", model=stt_model),
                # Hermes's own client puts the key in the query, where the proxy swaps nothing.
                "tts": command("gemini-tts", model="gemini-2.5-flash-preview-tts", output_format="wav", **as_voice),
            }
        case "openrouter":
            return {
                "stt": command("openrouter-stt", model="openai/whisper-large-v3-turbo"),
                "tts": command("openrouter-tts", model="hexgrad/kokoro-82m", output_format="mp3", **as_voice),
                "image_gen": {"provider": "openrouter"},
            }
    return {}


def render_env(model: ModelInputs) -> dict[str, str]:
    provider = find_provider(model)
    variables: dict[str, str] = {provider.key_variable: model.placeholder} if provider.key_variable else {}
    if model.api == "gemini":
        variables["GEMINI_BASE_URL"] = model.url
    if provider is _LM_STUDIO:
        variables["LM_BASE_URL"] = model.url
    return variables


def render_catalogues(model: ModelInputs) -> dict[str, Any]:
    """Return Hermes's caches of models.dev and openrouter.ai by path. It would fetch one that is empty."""
    caches = {"models_dev_cache.json": _render_models_dev(model)}
    if find_provider(model).name != "openrouter":
        window = model.facts.context_window
        listed = {model.model: {"context_length": window}} if window else {CUSTOM: {}}
        caches["cache/openrouter_model_metadata.json"] = listed
    return caches


def _render_models_dev(model: ModelInputs) -> dict[str, Any]:
    provider, facts, images = find_provider(model), model.facts, _supports_images(model)
    entry: dict[str, Any] = {
        "id": model.model,
        "tool_call": facts.tools is not False,
        "reasoning": bool(facts.reasoning),
        "modalities": {"input": ["text", "image"] if images else ["text"], "output": ["text"]},
        "limit": {"context": facts.context_window, "output": facts.max_output},
        "cost": vars(facts.price) if facts.price else {},
    }
    # An entry cannot leave images unknown, and Hermes withholds its vision tool from a model listed as text-only.
    models = {} if images is None else {model.model: entry}
    listed = {"env": [provider.key_variable], "api": _get_base_url(model), "models": models}
    return {provider.catalogue_id: listed} if provider.catalogue_id else {CUSTOM: {"models": {}}}


def render_guest_config(model: ModelInputs) -> dict[str, Any]:
    """Return what guest/model_switch.py and guest/patch_output_limit.py need to know."""
    provider, facts = find_provider(model), model.facts
    # Hermes guesses 65,536 for these servers. Ollama takes any number, and the others refuse one that is too high.
    refuses_guess = not provider.detects_context and model.api == "openai-chat" and facts.server != "ollama"
    # Those servers count the limit against the window, so a limit near the window leaves no room for the prompt.
    crowds_prompt = refuses_guess and (facts.max_output or 0) * 2 > (facts.context_window or float("inf"))
    return {
        "provider": provider.name,
        "id": model.model,
        "url": _get_base_url(model),
        "upstream": model.upstream,
        # A new key restarts Hermes, which then forgets that the old one was refused.
        "key_edition": model.key_version,
        "max_output": None if crowds_prompt else facts.max_output,
        "refuses_guess": refuses_guess,
    }
