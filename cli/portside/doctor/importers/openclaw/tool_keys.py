"""Where OpenClaw keeps the keys of its tools. A setting outranks a variable."""

from collections.abc import Iterator
from contextlib import suppress

from portside.doctor.importers.openclaw.config import Config, Unresolved, section
from portside.doctor.importers.openclaw.stored import Stored
from portside.doctor.importers.tool_keys import Found, in_variables

# For each provider: its variable, its plugin, and its section in the older `tools.web.search`.
_SEARCH = (
    ("BRAVE_API_KEY", "brave", "brave"),
    ("EXA_API_KEY", "exa", "exa"),
    ("FIRECRAWL_API_KEY", "firecrawl", "firecrawl"),
    ("GEMINI_API_KEY", "google", "gemini"),
    ("PARALLEL_API_KEY", "parallel", "parallel"),
    ("PERPLEXITY_API_KEY", "perplexity", "perplexity"),
    ("TAVILY_API_KEY", "tavily", "tavily"),
    ("XAI_API_KEY", "xai", "grok"),
)


def _settings() -> Iterator[tuple[str, str]]:
    for variable, plugin, older in _SEARCH:
        yield variable, f"plugins.entries.{plugin}.config.webSearch"
        yield variable, f"tools.web.search.{older}"
    yield "BRAVE_API_KEY", "tools.web.search"
    yield "FIRECRAWL_API_KEY", "plugins.entries.firecrawl.config.webFetch"
    yield "FIRECRAWL_API_KEY", "tools.web.fetch.firecrawl"


def find_tool_keys(config: Config, stored: Stored) -> Iterator[Found]:
    elsewhere = set()
    for variable, place in _settings():
        block = section(config.document, *place.split("."))
        # A key for a server of the user's own, or for OpenRouter, must not go to the preset's host.
        if block.get("baseUrl"):
            elsewhere.add(variable)
            continue
        with suppress(Unresolved):
            if (value := stored.secret(block.get("apiKey"))) and not value.startswith("sk-or-"):
                yield Found(f"{place}.apiKey", variable, value)
    yield from (each for each in in_variables(config.own_variables) if each.variable not in elsewhere)
