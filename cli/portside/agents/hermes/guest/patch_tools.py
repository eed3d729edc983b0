"""Fits Hermes's tools to a sandbox that has a proxy and placeholders, and no DNS."""

import json
import os
import re
import runpy
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import Any

HERE = Path(__file__).parent
_WAY_OUT = re.compile(
    r"(https?|no)_proxy|\w+_CA_(BUNDLE|CERTS)|SSL_CERT_FILE|(GIT|PIP|UV|NODE|NPM_CONFIG)_\w+|TZ|DO_NOT_TRACK", re.I
)
_PASSED = frozenset(
    [*json.loads(HERE.with_name("order.json").read_text())["tool_keys"], *filter(_WAY_OUT.fullmatch, os.environ)]
)


def _leave_names_to_the_proxy(url_safety: Any) -> None:
    """It still refuses a private address that is written out, and localhost. The proxy refuses a name for one."""

    def addresses(*arguments: Any) -> list[Any]:
        try:
            return list(socket.getaddrinfo(*arguments))
        except socket.gaierror:
            return []

    url_safety.socket = SimpleNamespace(**vars(socket) | {"getaddrinfo": addresses})


def _add_fetch(registry: Any) -> None:
    registry.register_provider(runpy.run_path(str(HERE / "fetch.py"))["Fetch"]())


def _offer_search_with_a_key(web_tools: Any) -> None:
    """Hermes offers both of its web tools once either has a provider."""
    from agent.web_search_registry import get_active_search_provider

    def has_search_key() -> bool:
        return get_active_search_provider() is not None

    web_tools.registry.get_entry("web_search").check_fn = has_search_key


def _send_key_in_header(tavily: Any) -> None:
    """Hermes puts it in the body, where the proxy swaps nothing."""
    import httpx
    from agent.web_search_provider import get_provider_env

    def request(endpoint: str, payload: dict[str, Any]) -> Any:
        url = f"{get_provider_env('TAVILY_BASE_URL') or 'https://api.tavily.com'}/{endpoint.lstrip('/')}"
        headers = {"Authorization": f"Bearer {get_provider_env('TAVILY_API_KEY')}"}
        return httpx.post(url, json=payload, headers=headers, timeout=60).raise_for_status().json()

    tavily._tavily_request = request


def _pass_to_commands(passthrough: Any) -> None:
    """Its own setting for this refuses the names that it knows, such as GH_TOKEN."""
    configured = passthrough._load_config_passthrough
    passthrough._load_config_passthrough = lambda: configured() | _PASSED


def _pass_to_servers(mcp_tool: Any) -> None:
    mcp_tool._SAFE_ENV_KEYS |= _PASSED


def _find_tools_by_their_text(registry: Any) -> None:
    """Hermes parses each tool's whole source to find this line, which holds up its first reply by half a second."""
    # Only speed depends on this patch, so a version that is built otherwise goes without.
    if parse := getattr(registry, "_module_registers_tools", None):
        registry._module_registers_tools = lambda path: b"\nregistry.register(" in path.read_bytes() or parse(path)


PATCHES = {
    "tools.registry": _find_tools_by_their_text,
    "tools.url_safety": _leave_names_to_the_proxy,
    "agent.web_search_registry": _add_fetch,
    "tools.web_tools": _offer_search_with_a_key,
    "plugins.web.tavily.provider": _send_key_in_header,
    "tools.env_passthrough": _pass_to_commands,
    "tools.mcp_tool": _pass_to_servers,
}
