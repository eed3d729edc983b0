"""Decides how a build reaches the package registries: by the company's proxy, with its CA and its mirrors."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from portside.engines.base import BuildOptions
from portside.engines.image.inside import BUILD_DIR
from portside.errors import UsageError
from portside.net.proxy_settings import SOCKS_SCHEME
from portside.redact import register_secret

PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
_MIRROR_VARIABLES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry")
# What Docker Desktop and `podman machine` both call the host of their virtual machine.
_VM_HOST_ALIAS = "host.docker.internal"
_SOCKS_FOLDER = "pysocks"

# How a build's container reaches this host's loopback: on the host's network, by a virtual machine's name for its
# host, or not at all.
LoopbackMode = Literal["shared", "named", "closed"]


def is_loopback(address: str) -> bool:
    """Return True if a URL, or a host with or without a port, names the loopback."""
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def get_proxy_env(options: BuildOptions) -> dict[str, str]:
    """Return the proxy variables. apt fetches by plain HTTP, so the HTTPS proxy serves that too by default."""
    variables = dict(options.env)
    proxy = next(filter(None, map(variables.get, PROXY_VARIABLES)), "")
    for url in filter(None, map(variables.get, PROXY_VARIABLES)):
        if "@" in url:
            password = url.rpartition("://")[2].rpartition("@")[0].partition(":")[2]
            register_secret(password)
            register_secret(unquote(password))
    return (dict.fromkeys(PROXY_VARIABLES, proxy) if proxy else {}) | variables


def get_pull_env(options: BuildOptions) -> dict[str, str]:
    """Return the proxy variables for a pull. Older engines know only socks5://, and let that proxy resolve names."""
    return {name: value.replace(SOCKS_SCHEME, "socks5://") for name, value in get_proxy_env(options).items()}


def resolve_network(
    options: BuildOptions, find_loopback: Callable[[], LoopbackMode]
) -> tuple[list[str], dict[str, str]]:
    """Return the options of a build's container, and the variables of its package managers."""
    variables = {name: os.environ[name] for name in _MIRROR_VARIABLES if os.environ.get(name)} | get_proxy_env(options)
    if _uses_socks(variables):
        variables["PYTHONPATH"] = str(BUILD_DIR / _SOCKS_FOLDER)
    urls = (*PROXY_VARIABLES, *_MIRROR_VARIABLES)
    local = {name: url for name, url in variables.items() if name in urls and is_loopback(url)}
    if not local:
        return [], variables
    if (loopback := find_loopback()) == "closed":
        name = next(iter(local))
        raise UsageError(
            f"{'Your proxy' if name in PROXY_VARIABLES else 'Your package mirror'} is on this host's loopback, "
            "which a build cannot reach on rootless Docker, under userns-remap or on another machine.",
            f"Have it listen on an address that the engine can reach, and give that in {name}.",
        )
    if loopback == "shared":
        return ["--network", "host"], variables
    return [], variables | {name: _rewrite_for_vm(url) for name, url in local.items()}


def read_socks_files(variables: Mapping[str, str]) -> dict[str, bytes]:
    """Return PySocks if the proxy is SOCKS, since pip cannot fetch it without. apt, uv and npm need nothing."""
    if not _uses_socks(variables):
        return {}
    return {f"{_SOCKS_FOLDER}/socks.py": Path(str(distribution("pysocks").locate_file("socks.py"))).read_bytes()}


def _uses_socks(variables: Mapping[str, str]) -> bool:
    return variables.get("HTTPS_PROXY", "").startswith(SOCKS_SCHEME)


def _rewrite_for_vm(url: str) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    user, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{user}{at}{_VM_HOST_ALIAS}{f':{parts.port}' if parts.port else ''}").geturl()
