"""Chooses the service behind the `web_search` tool.

A model provider's hosted search fetches pages on the agent's behalf, so only an open sandbox gets it.
"""

from collections.abc import Mapping
from typing import Any

from portside.agents.openclaw import model
from portside.spec import AgentInputs

# OpenClaw's search provider for each tool key, in its order of preference. tools_plugin has the `portside-` ones.
_BY_TOOL_KEY = {
    "GEMINI_API_KEY": "gemini",
    "XAI_API_KEY": "grok",
    "BRAVE_API_KEY": "portside-brave",
    "PERPLEXITY_API_KEY": "portside-perplexity",
    "FIRECRAWL_API_KEY": "portside-firecrawl",
    "EXA_API_KEY": "portside-exa",
    "TAVILY_API_KEY": "portside-tavily",
    "PARALLEL_API_KEY": "portside-parallel",
}
# With one of these providers' keys, OpenClaw searches through the provider unless it is told otherwise.
_WITH_HOSTED_SEARCH = ("openai", "google", "openrouter")


def render(setup: AgentInputs) -> dict[str, Any]:
    """Return the settings of `tools.web.search`, which are empty where OpenClaw's own choice is right."""
    if _get_nested(setup.overrides, "tools", "web", "search", "provider") not in (None, "auto"):
        return {}
    has_hosted = model.find_provider(setup.model).id in _WITH_HOSTED_SEARCH
    keyed = next((name for variable, name in _BY_TOOL_KEY.items() if variable in setup.tool_keys), None)
    if keyed:
        return {"provider": keyed} if has_hosted else {}
    if has_hosted:
        return {} if setup.open_network else {"enabled": False}
    # Any other key, or a plugin's settings, may serve a search plugin that the user has added.
    return {} if setup.tool_keys or _get_nested(setup.overrides, "plugins", "entries") else {"enabled": False}


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
