"""Turns a model server's address, as people paste it, into the form that is stored."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from portside.errors import UsageError
from portside.net.proxy_settings import is_loopback
from portside.parsing.hosts import parse_ip
from portside.parsing.tokens import strip_invisible
from portside.parsing.values import clean_url

_LABEL = "The model's address"
_ENDPOINT = re.compile(
    r"/(chat/completions|completions|responses|messages|embeddings|models(/[^/]+:\w+)?|api/(chat|generate|tags))$"
)
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")
_AZURE_HOST = re.compile(r"\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|azure-api\.net)$")
_AZURE_VERSION = "2024-10-21"
# The address is stored and shown in the open, so it may hold only a parameter that is known to be no secret.
_VERSION_QUERY = re.compile(r"api-version=[\w.-]{1,24}", re.ASCII)


def clean_address(raw: str, api: str = "") -> str:
    """Return the base URL that the wire format `api` adds its paths to, with Azure's api-version if it has one."""
    address, _, query = strip_invisible(raw).partition("?")
    # Gemini's streaming address ends in alt=sse.
    pairs = [pair for pair in parse_qsl(query, keep_blank_values=True) if pair != ("alt", "sse")]
    query = urlencode(pairs, errors="replace")
    if query and not _VERSION_QUERY.fullmatch(query):
        remedy = "Give the address without it. A key goes in PORTSIDE_MODEL_KEY, or at the prompt."
        raise UsageError(f"{_LABEL} holds a query other than api-version, which may be a key.", remedy)
    parts = urlsplit(clean_url(_LABEL, _add_scheme(address)))
    path = _ENDPOINT.sub("", parts.path)
    if _DEPLOYMENT.search(path):
        query = query or f"api-version={_AZURE_VERSION}"
    elif _AZURE_HOST.search(parts.hostname or "") and api.startswith("openai"):
        if path in ("", "/openai"):
            path, query = "/openai/v1", ""
        elif parts.path.startswith("/models"):
            # Azure AI Foundry serves chat below /models.
            path = "/models"
    if api in ("ollama", "anthropic"):
        path = path.removesuffix("/v1")
    if api == "ollama":
        path = path.removesuffix("/api")
    return parts._replace(path=path, query=query).geturl()


def _add_scheme(address: str) -> str:
    """Add http:// to a local address, and https:// to a public one, so that no key crosses the internet unencrypted."""
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/.*)?", address)
    if not found:
        return address
    host = found[1].strip("[]").lower()
    if ip := parse_ip(host):
        local = not ip.is_global
    else:
        local = is_loopback(host) or host.endswith((".local", ".lan", ".internal", ".home.arpa"))
        if "." not in host and not local:
            # One word with no port is more likely a typo than a host.
            return f"http://{address}" if found[2] else address
    return f"{'http' if local and found[2] != ':443' else 'https'}://{address}"


def join_path(url: str, path: str) -> str:
    """Add an API's path, which may have a query, to an address, which may have one too."""
    base, _, query = url.partition("?")
    return base + path + (("&" if "?" in path else "?") + query if query else "")


def get_deployment(url: str) -> str:
    """Return the Azure deployment that the address names, or an empty string."""
    return match[1] if (match := _DEPLOYMENT.search(urlsplit(url).path)) else ""


def is_azure(url: str) -> bool:
    parts = urlsplit(url)
    return bool(_AZURE_HOST.search(parts.hostname or "") or _VERSION_QUERY.fullmatch(parts.query))
