"""NemoClaw's inference providers, as Portside's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from portside import models
from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.nemoclaw.values import to_id, to_text
from portside.parsing.values import clean_url
from portside.plan.types import hash_text


@dataclass(frozen=True)
class _ProviderRoute:
    provider: str
    # Where credentials.json has its key. A row's own `credentialEnv` may name another service's key.
    key_variables: tuple[str, ...] = ()
    # Whether the row's `endpointUrl` says where it is, and where it is otherwise.
    has_endpoint: bool = False
    url: str = ""


_NVIDIA = _ProviderRoute("nvidia", ("NVIDIA_INFERENCE_API_KEY", "NVIDIA_API_KEY"))
_LOCAL = _ProviderRoute(models.COMPATIBLE, has_endpoint=True, url="http://127.0.0.1:8000/v1")
_ROUTER = "nvidia-router"
_ROUTES = {
    "nvidia-prod": _NVIDIA,
    "nvidia-nim": _NVIDIA,
    _ROUTER: _NVIDIA,
    "openai-api": _ProviderRoute("openai", ("OPENAI_API_KEY",)),
    "anthropic-prod": _ProviderRoute("anthropic", ("ANTHROPIC_API_KEY",)),
    "gemini-api": _ProviderRoute("gemini", ("GEMINI_API_KEY",)),
    "openrouter-api": _ProviderRoute("openrouter", ("OPENROUTER_API_KEY",)),
    "compatible-endpoint": _ProviderRoute(models.COMPATIBLE, ("COMPATIBLE_API_KEY",), has_endpoint=True),
    "compatible-anthropic-endpoint": _ProviderRoute("anthropic", ("COMPATIBLE_ANTHROPIC_API_KEY",), has_endpoint=True),
    "hermes-provider": _ProviderRoute(
        models.COMPATIBLE, ("NOUS_API_KEY",), url="https://inference-api.nousresearch.com/v1"
    ),
    # Its recorded address is that of NemoClaw's own proxy in front of Ollama.
    "ollama-local": _ProviderRoute("ollama"),
    "vllm-local": _LOCAL,
    "llama-cpp-local": _ProviderRoute(models.COMPATIBLE, has_endpoint=True),
}
# How a sandbox of NemoClaw's reaches its host.
_HOST_ALIASES = ("host.openshell.internal", "host.docker.internal", "host.containers.internal")


def read_model(
    row: Mapping[str, Any], session: Mapping[str, Any], credentials: Mapping[str, str]
) -> tuple[ModelChoice | None, list[ImportNote]]:
    name, model = to_id(row.get("provider")), to_text(row.get("model")).strip()
    if not name:
        return None, [_build_warning(f"It names no provider{f' for {model}' if model else ''}.", "--provider ID")]
    # Older rows leave the address to the session.
    endpoint = row.get("endpointUrl") or (to_id(session.get("provider")) == name and session.get("endpointUrl"))
    url = _parse_url(to_text(endpoint or None))
    route = _ROUTES.get(name)
    if route is None:
        if not url:
            return None, [_build_warning(f"Portside does not know its provider, {name[:80]}.", "--provider ID")]
        remark = _build_warning(f"Its provider, {name[:80]}, is taken for an OpenAI-compatible server.", "")
        return ModelChoice(models.COMPATIBLE, model, url), [remark]
    url = (url if route.has_endpoint else "") or route.url
    if route.has_endpoint and not url:
        remark = _build_warning(
            "Its model server's address is not recorded.", f"--provider {route.provider} --model-url URL"
        )
        # Without its address, the key and the model would go to the provider's own.
        return None if models.get_provider(route.provider).url else ModelChoice(route.provider, model), [remark]
    if route.provider == "anthropic":
        url = url.removesuffix("/messages").removesuffix("/v1")
    remarks = []
    if name == _ROUTER:
        model, remarks = "", [_build_warning("NemoClaw's model router does not come along.", "--model ID")]
    key = next((hash_text(credentials[each]) for each in route.key_variables if each in credentials), "")
    if url and route.key_variables and not key:
        remarks.append(_build_warning("Its model server's key is not in NemoClaw's files.", ""))
    return ModelChoice(route.provider, model, url, key), remarks


def _build_warning(problem: str, flags: str) -> ImportNote:
    return ImportNote("warning", f"{problem} Set the model with `{f'portside model set NAME {flags}'.strip()}`.")


def _parse_url(raw: str) -> str:
    try:
        url = clean_url("The address", raw).removesuffix("/chat/completions")
    except UsageError:
        return ""
    host = urlsplit(url).hostname
    return url.replace(host, "127.0.0.1", 1) if host in _HOST_ALIASES else url
