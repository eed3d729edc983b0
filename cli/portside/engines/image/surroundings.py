"""How a build reaches the package registries: the company's proxy, its CA and its mirrors."""

import ipaddress
import os
import ssl
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from portside.engines.base import Workshop
from portside.redact import remember

PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
_MIRRORS = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry")
# What Docker Desktop and `podman machine` both call the host of their virtual machine.
_HOST_OF_MACHINE = "host.docker.internal"


def is_loopback(address: str) -> bool:
    """Of a URL, or a host with or without a port."""
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def proxy_variables(workshop: Workshop) -> dict[str, str]:
    """apt fetches by plain HTTP, so the proxy for HTTPS serves that too unless another is named."""
    variables = dict(workshop.variables)
    proxy = next(filter(None, map(variables.get, PROXIES)), "")
    for url in filter(None, map(variables.get, PROXIES)):
        if "@" in url:
            password = url.rpartition("://")[2].rpartition("@")[0].partition(":")[2]
            remember(password)
            remember(unquote(password))
    return (dict.fromkeys(PROXIES, proxy) if proxy else {}) | variables


def way_out(workshop: Workshop) -> tuple[list[str], dict[str, str]]:
    """The options of a build's container, and the variables of its package managers."""
    variables = {name: os.environ[name] for name in _MIRRORS if os.environ.get(name)} | proxy_variables(workshop)
    local = {name: url for name, url in variables.items() if name in (*PROXIES, *_MIRRORS) and is_loopback(url)}
    if local and sys.platform == "linux":
        return ["--network", "host"], variables
    return [], variables | {name: _from_machine(url) for name, url in local.items()}


def _from_machine(url: str) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    user, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{user}{at}{_HOST_OF_MACHINE}{f':{parts.port}' if parts.port else ''}").geturl()


def authorities(workshop: Workshop) -> str:
    """A company's CA may be in this host's own store, which a container knows nothing of."""
    if workshop.ca_bundle:
        return workshop.ca_bundle
    store = ssl.get_default_verify_paths().cafile
    return Path(store).read_text(errors="replace") if store and os.access(store, os.R_OK) else ""
