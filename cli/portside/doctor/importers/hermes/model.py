"""The model that an install talks to: its address, its wire format, and its key."""

import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from portside.doctor.importers import bare
from portside.doctor.importers.hermes.install import Install, table, text
from portside.errors import BadInput
from portside.plan.model import ModelChoice
from portside.plan.values import clean_url

_MODES = {
    "chat_completions": "openai-chat",
    "openai_chat": "openai-chat",
    "codex_responses": "openai-responses",
    "anthropic_messages": "anthropic",
}
_OWN_SERVER = ("custom", "local", "ollama", "vllm", "llamacpp", "llama.cpp", "llama-cpp")
_ALIASES = {"openai": "openai-api", "claude": "anthropic", "google": "gemini", "glm": "zai", "kimi": "kimi-coding"}


@dataclass(frozen=True)
class _Service:
    url: str
    key_variables: tuple[str, ...]
    url_variable: str = ""
    api: str = "openai-chat"


def _usual(url: str, prefix: str, api: str = "openai-chat") -> _Service:
    return _Service(url, (f"{prefix}_API_KEY",), f"{prefix}_BASE_URL", api)


# Hermes's providers that take a plain key, under its names for them.
_SERVICES = {
    "openrouter": _usual("https://openrouter.ai/api/v1", "OPENROUTER"),
    "openai-api": _usual("https://api.openai.com/v1", "OPENAI"),
    "anthropic": _usual("https://api.anthropic.com", "ANTHROPIC", "anthropic"),
    "gemini": _Service(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GEMINI_BASE_URL",
        "gemini",
    ),
    "nvidia": _usual("https://integrate.api.nvidia.com/v1", "NVIDIA"),
    "alibaba": _usual("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE"),
    "arcee": _Service("https://api.arcee.ai/api/v1", ("ARCEEAI_API_KEY",), "ARCEE_BASE_URL"),
    "deepinfra": _usual("https://api.deepinfra.com/v1/openai", "DEEPINFRA"),
    "deepseek": _usual("https://api.deepseek.com/v1", "DEEPSEEK"),
    "fireworks": _usual("https://api.fireworks.ai/inference/v1", "FIREWORKS"),
    "gmi": _usual("https://api.gmi-serving.com/v1", "GMI"),
    "huggingface": _Service("https://router.huggingface.co/v1", ("HF_TOKEN",), "HF_BASE_URL"),
    "kilocode": _usual("https://api.kilo.ai/api/gateway", "KILOCODE"),
    "kimi-coding": _usual("https://api.moonshot.ai/v1", "KIMI"),
    "kimi-coding-cn": _usual("https://api.moonshot.cn/v1", "KIMI_CN"),
    "lmstudio": _usual("http://127.0.0.1:1234/v1", "LM"),
    "minimax": _usual("https://api.minimax.io/anthropic", "MINIMAX", "anthropic"),
    "minimax-cn": _usual("https://api.minimaxi.com/anthropic", "MINIMAX_CN", "anthropic"),
    "novita": _usual("https://api.novita.ai/openai/v1", "NOVITA"),
    "ollama-cloud": _usual("https://ollama.com/v1", "OLLAMA"),
    "stepfun": _usual("https://api.stepfun.ai/step_plan/v1", "STEPFUN"),
    "upstage": _usual("https://api.upstage.ai/v1", "UPSTAGE"),
    "xai": _usual("https://api.x.ai/v1", "XAI"),
    "xiaomi": _usual("https://api.xiaomimimo.com/v1", "XIAOMI"),
    "zai": _Service("https://api.z.ai/api/paas/v4", ("GLM_API_KEY", "ZAI_API_KEY", "Z_AI_API_KEY"), "GLM_BASE_URL"),
}


def read_model(install: Install) -> tuple[ModelChoice | None, str]:
    """The choice and its key."""
    try:
        choice, key = _choose(install)
    except BadInput as error:
        install.warn(f"{error.message} Choose a model with `portside model set NAME`.")
        return None, ""
    install.note_secrets({"key": key})
    return choice, key


def _choose(install: Install) -> tuple[ModelChoice, str]:
    given = install.config.get("model")
    block = table(given) or {"default": given}
    provider = _provider(install, block)
    entry = _own_entry(install, provider)
    service = None if entry else _SERVICES.get(provider)
    if not (entry or service or provider in _OWN_SERVER):
        raise _left_out(
            f"Portside cannot bind a key for its provider, {provider[:40]!r}" if provider else "none is set up"
        )
    url = _first(entry, "base_url", "api", "url") or _address(install, block, service)
    url = clean_url("The model's base URL", url)
    model = _first(block, "default", "model", "name") or _first(entry, "default_model", "model")
    if not model or install.holds_secret(f"{model} {url}"):
        raise _left_out("its config names none")
    api = _MODES.get(_first(entry or block, "api_mode", "transport")) or _format(url, service)
    key = _key(install, provider, entry or block, url, service)
    choice = bare.model_choice(url, api, model, key)
    if choice is None:
        raise _left_out("Portside lacks its wire format")
    return replace(choice, model=_native(model, choice)), key


def _left_out(reason: str) -> BadInput:
    return BadInput(f"No model comes along, since {reason}.", "")


def _first(block: dict[Any, Any], *names: str) -> str:
    return next(filter(None, (text(block.get(name)) for name in names)), "")


def _provider(install: Install, block: dict[Any, Any]) -> str:
    named = (text(block.get("provider")) or install.variable("HERMES_INFERENCE_PROVIDER")).lower()
    if named not in ("", "auto"):
        return named if _own_entry(install, named) else _ALIASES.get(named, named)
    if text(block.get("base_url")):
        return "custom"
    for variables in (install.dotenv, install.shell):
        for name, service in _SERVICES.items():
            if any(map(variables.get, service.key_variables)):
                return name
        if signed_in := text(install.auth.get("active_provider")):
            return signed_in
    return ""


def _own_entry(install: Install, provider: str) -> dict[Any, Any]:
    """A server that the user described under `providers` or `custom_providers`."""
    older = install.config.get("custom_providers")
    described = [*table(install.config.get("providers")).items()]
    described += [("", entry) for entry in older] if isinstance(older, list) else []
    for key, entry in described:
        names = {text(name).lower().replace(" ", "-") for name in (key, table(entry).get("name"))} - {""}
        if provider.removeprefix("custom:") in names and _first(table(entry), "base_url", "api", "url"):
            return table(entry)
    return {}


def _address(install: Install, block: dict[Any, Any], service: _Service | None) -> str:
    written = text(block.get("base_url"))
    if service is None:
        return written or install.variable("CUSTOM_BASE_URL")
    # A config keeps the address of the provider before, which must not get this one's key.
    stale = any(other is not service and other.url == written.rstrip("/") for other in _SERVICES.values())
    return install.variable(service.url_variable) or ("" if stale else written) or service.url


def _format(url: str, service: _Service | None) -> str:
    if re.search(r"^https://api\.anthropic\.com(/|$)|/anthropic(/v1)?$", url):
        return "anthropic"
    return service.api if service and not url.endswith("/openai") else "openai-chat"


def _key(install: Install, provider: str, block: dict[Any, Any], url: str, service: _Service | None) -> str:
    """A provider's variable goes only to that provider, as in Hermes."""
    hosts = {urlsplit(each.url).netloc: each for each in _SERVICES.values()}
    owner = service or hosts.get(urlsplit(url).netloc)
    names = list(filter(None, [_first(block, "key_env", "api_key_env"), *(owner.key_variables if owner else ())]))
    written = _first(block, "api_key")
    # The shell's key comes last, since it may be another program's.
    key = (
        ("" if service else written)
        or next(filter(None, (install.variable(name) for name in names if name in install.dotenv)), "")
        or written
        or _pooled(install, provider, url)
        or next(filter(None, map(install.variable, names)), "")
    )
    if key.startswith("sk-ant-oat"):
        key = ""
    if not key and (urlsplit(url).scheme == "https" or block.get("api_key")):
        install.warn("No key for its model was found, and a sign-in cannot be bound. `portside start` asks for one.")
    return key


def _pooled(install: Install, provider: str, url: str) -> str:
    """The first of the keys that `hermes auth add` keeps."""
    keys = [
        entry
        for name, pool in table(install.auth.get("credential_pool")).items()
        for entry in map(table, pool if isinstance(pool, list) else [])
        if name == provider or (name.startswith("custom:") and text(entry.get("base_url")).rstrip("/") == url)
        if entry.get("auth_type") == "api_key" and text(entry.get("access_token"))
    ]
    keys.sort(key=lambda entry: entry["priority"] if isinstance(entry.get("priority"), int) else 0)
    return text(keys[0]["access_token"]) if keys else ""


def _native(model: str, choice: ModelChoice) -> str:
    """Hermes takes OpenRouter's spelling of a model for its maker's own service, and respells it."""
    if choice.url:
        return model
    if choice.provider == "anthropic":
        return model.removeprefix("anthropic/").replace(".", "-")
    return model.removeprefix({"openai": "openai/", "gemini": "google/"}.get(choice.provider, ""))
