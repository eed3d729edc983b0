"""Finds the API keys of OpenClaw's tools. A setting takes precedence over a variable."""

from collections.abc import Iterator
from contextlib import suppress

from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret
from portside.legacy.importers.tool_keys import FoundKey, find_env_keys
from portside.parsing.json_fields import get_dict

# For each provider: its variable, its plugin, and its section in the older `tools.web.search`.
_SEARCH_PROVIDERS = (
    ("BRAVE_API_KEY", "brave", "brave"),
    ("EXA_API_KEY", "exa", "exa"),
    ("FIRECRAWL_API_KEY", "firecrawl", "firecrawl"),
    ("GEMINI_API_KEY", "google", "gemini"),
    ("PARALLEL_API_KEY", "parallel", "parallel"),
    ("PERPLEXITY_API_KEY", "perplexity", "perplexity"),
    ("TAVILY_API_KEY", "tavily", "tavily"),
    ("XAI_API_KEY", "xai", "grok"),
)


def _list_key_settings() -> Iterator[tuple[str, str]]:
    for variable, plugin, older in _SEARCH_PROVIDERS:
        yield variable, f"plugins.entries.{plugin}.config.webSearch"
        yield variable, f"tools.web.search.{older}"
    yield "BRAVE_API_KEY", "tools.web.search"
    yield "FIRECRAWL_API_KEY", "plugins.entries.firecrawl.config.webFetch"
    yield "FIRECRAWL_API_KEY", "tools.web.fetch.firecrawl"


def find_tool_keys(config: OpenClawConfig) -> Iterator[FoundKey]:
    elsewhere = set()
    for variable, place in _list_key_settings():
        block = get_dict(config.document, *place.split("."))
        # A key for a server of the user's own, or for OpenRouter, must not go to the preset's host.
        if block.get("baseUrl"):
            elsewhere.add(variable)
            continue
        with suppress(UnresolvedSecret):
            if (value := config.resolve_secret(block.get("apiKey"))) and not value.startswith("sk-or-"):
                yield FoundKey(f"{place}.apiKey", variable, value)
    yield from (key for key in find_env_keys(config.own_variables) if key.variable not in elsewhere)
