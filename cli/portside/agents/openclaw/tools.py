"""Gives the programs that OpenClaw starts their way out: the proxy, its CA and the tool keys."""

import shlex
from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw import model
from portside.spec import CA_BUNDLE, PROXY_URL, AgentInputs

# Node's own `fetch` ignores the proxy variables without it.
NODE_PROXY_ENV = {"NODE_USE_ENV_PROXY": "1"}
# OpenClaw withholds GIT_SSL_CAINFO from everything that it starts.
GIT_CA_ENV = {"GIT_CONFIG_PARAMETERS": f"'http.sslcainfo={CA_BUNDLE}'"}
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
_SEARCH_PLUGINS = {
    "BRAVE_API_KEY": "brave",
    "EXA_API_KEY": "exa",
    "FIRECRAWL_API_KEY": "firecrawl",
    "OPENROUTER_API_KEY": "perplexity",
    "PARALLEL_API_KEY": "parallel",
    "PERPLEXITY_API_KEY": "perplexity",
    "TAVILY_API_KEY": "tavily",
}


def disable_search_plugins(setup: AgentInputs) -> dict[str, Any]:
    """On seeing one of these keys, OpenClaw's commands would first spend over a minute trying to download a plugin."""
    variables = {*setup.tool_keys, model.find_provider(setup.model).key_variable}
    return {plugin: {"enabled": False} for variable, plugin in _SEARCH_PLUGINS.items() if variable in variables}


def _render_mcp_env(setup: AgentInputs) -> dict[str, str]:
    """OpenClaw hands an MCP server little more than HOME and PATH."""
    return {
        **setup.tool_keys,
        **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), PROXY_URL),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
        **dict.fromkeys(_BUNDLE_VARIABLES, CA_BUNDLE),
        **NODE_PROXY_ENV,
        **GIT_CA_ENV,
        "LANG": "C.UTF-8",
        "TZ": setup.timezone,
    }


def render_mcp_defaults(setup: AgentInputs) -> dict[str, Any]:
    """Settings to lay under the servers that the overrides define."""
    section = setup.overrides.get("mcp")
    servers = section.get("servers") if isinstance(section, Mapping) else None
    local = {
        name: {"env": _render_mcp_env(setup)}
        for name, server in (servers.items() if isinstance(servers, Mapping) else ())
        if isinstance(server, Mapping) and "command" in server
    }
    return {"mcp": {"servers": local}} if local else {}


def render_mcp_launcher(setup: AgentInputs) -> str:
    """Starts the servers that were added from inside, whose files would otherwise keep yesterday's placeholders."""
    exports = [f"export {name}={shlex.quote(value)}" for name, value in _render_mcp_env(setup).items()]
    return "\n".join([*exports, 'exec "$@"', ""])
