"""Maps NemoClaw's inference providers to Portside's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from portside import models
from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.legacy.importers.base import NAME_SLOT, ImportNote
from portside.legacy.importers.nemoclaw.values import to_id, to_text
from portside.parsing.values import clean_url
from portside.plan.types import hash_text


@dataclass(frozen=True)
class _Route:
    provider: str
    # The names of its key in credentials.json. A row's own `credentialEnv` may name another service's key.
    key_variables: tuple[str, ...] = ()
    # True if the row's `endpointUrl` gives the address. `url` is the default.
    has_endpoint: bool = False
    url: str = ""


_NVIDIA = _Route("nvidia", ("NVIDIA_INFERENCE_API_KEY", "NVIDIA_API_KEY"))
_ROUTER = "nvidia-router"
_ROUTES = {
    "nvidia-prod": _NVIDIA,
    "nvidia-nim": _NVIDIA,
    _ROUTER: _NVIDIA,
    "openai-api": _Route("openai", ("OPENAI_API_KEY",)),
    "anthropic-prod": _Route("anthropic", ("ANTHROPIC_API_KEY",)),
    "gemini-api": _Route("gemini", ("GEMINI_API_KEY",)),
    "openrouter-api": _Route("openrouter", ("OPENROUTER_API_KEY",)),
    "compatible-endpoint": _Route(models.COMPATIBLE, ("COMPATIBLE_API_KEY",), has_endpoint=True),
    "compatible-anthropic-endpoint": _Route("anthropic", ("COMPATIBLE_ANTHROPIC_API_KEY",), has_endpoint=True),
    "hermes-provider": _Route(models.COMPATIBLE, ("NOUS_API_KEY",), url="https://inference-api.nousresearch.com/v1"),
    # The recorded address is that of NemoClaw's own proxy in front of Ollama.
    "ollama-local": _Route("ollama"),
    "vllm-local": _Route(models.COMPATIBLE, has_endpoint=True, url="http://127.0.0.1:8000/v1"),
    "llama-cpp-local": _Route(models.COMPATIBLE, has_endpoint=True),
}
# A NemoClaw sandbox reaches its host by these names.
_HOST_ALIASES = ("host.openshell.internal", "host.docker.internal", "host.containers.internal")


def read_model(
    row: Mapping[str, Any], session: Mapping[str, Any], credentials: Mapping[str, str]
) -> tuple[ModelChoice | None, list[ImportNote]]:
    name, model = to_id(row.get("provider")), to_text(row.get("model")).strip()
    if not name:
        return None, [_warning(f"The sandbox names no provider{f' for {model}' if model else ''}.", "--provider ID")]
    # Older rows leave the address to the session.
    endpoint = row.get("endpointUrl") or (to_id(session.get("provider")) == name and session.get("endpointUrl"))
    url = _parse_url(to_text(endpoint or None))
    route = _ROUTES.get(name)
    if route is None:
        if not url:
            return None, [_warning(f"Portside does not know the provider {name[:80]}.", "--provider ID")]
        note = _warning(f"The provider {name[:80]} is treated as an OpenAI-compatible server.", "")
        return ModelChoice(models.COMPATIBLE, model, url), [note]
    url = (url if route.has_endpoint else "") or route.url
    if route.has_endpoint and not url:
        note = _warning("The model server's address is not recorded.", f"--provider {route.provider} --model-url URL")
        # Without the address, the key and the requests would go to the provider's public API.
        return None if models.get_provider(route.provider).url else ModelChoice(route.provider, model), [note]
    if route.provider == "anthropic":
        url = url.removesuffix("/messages").removesuffix("/v1")
    notes = []
    if name == _ROUTER:
        model, notes = "", [_warning("NemoClaw's model router is not imported.", "--model ID")]
    key = next((hash_text(credentials[name]) for name in route.key_variables if name in credentials), "")
    if url and route.key_variables and not key:
        notes.append(_warning("The model server's key is not in NemoClaw's files.", ""))
    return ModelChoice(route.provider, model, url, key), notes


def _warning(problem: str, flags: str) -> ImportNote:
    return ImportNote("warning", f"{problem} Set the model with `{f'portside model set {NAME_SLOT} {flags}'.strip()}`.")


def _parse_url(raw: str) -> str:
    try:
        url = clean_url("The address", raw).removesuffix("/chat/completions")
    except UsageError:
        return ""
    host = urlsplit(url).hostname
    return url.replace(host, "127.0.0.1", 1) if host in _HOST_ALIASES else url
