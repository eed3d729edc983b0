"""NemoClaw's inference providers, as Portside's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from portside import models
from portside.doctor.importers.base import Remark
from portside.doctor.importers.nemoclaw.values import identifier, text
from portside.errors import BadInput
from portside.plan.model import ModelChoice
from portside.plan.types import hash_of
from portside.plan.values import clean_url


@dataclass(frozen=True)
class _Route:
    provider: str
    # Where credentials.json has its key. A row's own `credentialEnv` may name another service's key.
    keys: tuple[str, ...] = ()
    # Whether the row's `endpointUrl` says where it is, and where it is otherwise.
    movable: bool = False
    url: str = ""


_NVIDIA = _Route("nvidia", ("NVIDIA_INFERENCE_API_KEY", "NVIDIA_API_KEY"))
_LOCAL = _Route(models.COMPATIBLE, movable=True, url="http://127.0.0.1:8000/v1")
_ROUTER = "nvidia-router"
_ROUTES = {
    "nvidia-prod": _NVIDIA,
    "nvidia-nim": _NVIDIA,
    _ROUTER: _NVIDIA,
    "openai-api": _Route("openai", ("OPENAI_API_KEY",)),
    "anthropic-prod": _Route("anthropic", ("ANTHROPIC_API_KEY",)),
    "gemini-api": _Route("gemini", ("GEMINI_API_KEY",)),
    "openrouter-api": _Route("openrouter", ("OPENROUTER_API_KEY",)),
    "compatible-endpoint": _Route(models.COMPATIBLE, ("COMPATIBLE_API_KEY",), movable=True),
    "compatible-anthropic-endpoint": _Route("anthropic", ("COMPATIBLE_ANTHROPIC_API_KEY",), movable=True),
    "hermes-provider": _Route(models.COMPATIBLE, ("NOUS_API_KEY",), url="https://inference-api.nousresearch.com/v1"),
    # Its recorded address is that of NemoClaw's own proxy in front of Ollama.
    "ollama-local": _Route("ollama"),
    "vllm-local": _LOCAL,
    "llama-cpp-local": _Route(models.COMPATIBLE, movable=True),
}
# How a sandbox of NemoClaw's reaches its host.
_THIS_HOST = ("host.openshell.internal", "host.docker.internal", "host.containers.internal")


def model_of(
    row: Mapping[str, Any], session: Mapping[str, Any], credentials: Mapping[str, str]
) -> tuple[ModelChoice | None, list[Remark]]:
    name, model = identifier(row.get("provider")), text(row.get("model")).strip()
    if not name:
        return None, [_mend(f"It names no provider{f' for {model}' if model else ''}.", "--provider ID")]
    # Older rows leave the address to the session.
    endpoint = row.get("endpointUrl") or (identifier(session.get("provider")) == name and session.get("endpointUrl"))
    url = _address(text(endpoint or None))
    route = _ROUTES.get(name)
    if route is None:
        if not url:
            return None, [_mend(f"Portside does not know its provider, {name[:80]}.", "--provider ID")]
        remark = _mend(f"Its provider, {name[:80]}, is taken for an OpenAI-compatible server.", "")
        return ModelChoice(models.COMPATIBLE, model, url), [remark]
    url = (url if route.movable else "") or route.url
    if route.movable and not url:
        remark = _mend("Its model server's address is not recorded.", f"--provider {route.provider} --model-url URL")
        # Without its address, the key and the model would go to the provider's own.
        return None if models.provider(route.provider).url else ModelChoice(route.provider, model), [remark]
    if route.provider == "anthropic":
        url = url.removesuffix("/messages").removesuffix("/v1")
    remarks = []
    if name == _ROUTER:
        model, remarks = "", [_mend("NemoClaw's model router does not come along.", "--model ID")]
    key = next((hash_of(credentials[each]) for each in route.keys if each in credentials), "")
    if url and route.keys and not key:
        remarks.append(_mend("Its model server's key is not in NemoClaw's files.", ""))
    return ModelChoice(route.provider, model, url, key), remarks


def _mend(problem: str, flags: str) -> Remark:
    return Remark("warning", f"{problem} Set the model with `{f'portside model set NAME {flags}'.strip()}`.")


def _address(raw: str) -> str:
    try:
        url = clean_url("The address", raw).removesuffix("/chat/completions")
    except BadInput:
        return ""
    host = urlsplit(url).hostname
    return url.replace(host, "127.0.0.1", 1) if host in _THIS_HOST else url
