"""Binds the keys of OpenClaw's search, skills, embeddings, voices and variables, and imports its MCP servers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from portside import channels, models
from portside.domain.tool_keys import AUTHORIZATION, find_preset, find_reserved_use, find_token_paths
from portside.errors import Failure
from portside.files import read_text
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.hosts import WEB_URL, NamedHosts
from portside.legacy.importers.mcp_servers import McpServerList
from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret, is_secret_ref
from portside.legacy.importers.openclaw.layout import InstallLayout
from portside.legacy.importers.openclaw.model import ImportedModels
from portside.legacy.importers.tool_keys import KeyBinder, find_env_keys, find_service_url, format_bind_command
from portside.legacy.importers.unsandboxed import is_secret_name
from portside.legacy.importers.values import omit, to_text
from portside.models.providers import find_native
from portside.parsing.json_fields import get_dict
from portside.parsing.token_patterns import CLAUDE_LOGIN

# For each search provider: its variable and its plugin. Its section in the older `tools.web.search` has its own name.
SEARCH_PROVIDERS = {
    "brave": ("BRAVE_API_KEY", "brave"),
    "exa": ("EXA_API_KEY", "exa"),
    "firecrawl": ("FIRECRAWL_API_KEY", "firecrawl"),
    "gemini": ("GEMINI_API_KEY", "google"),
    "parallel": ("PARALLEL_API_KEY", "parallel"),
    "perplexity": ("PERPLEXITY_API_KEY", "perplexity"),
    "tavily": ("TAVILY_API_KEY", "tavily"),
    "grok": ("XAI_API_KEY", "xai"),
}
# Where the skills and plugins that ship with OpenClaw send their keys, by the start of the variable.
_SERVICES = {
    "DEEPGRAM": ("https://api.deepgram.com", AUTHORIZATION),
    "ELEVENLABS": ("https://api.elevenlabs.io", "xi-api-key"),
    "GOOGLE_PLACES": ("https://places.googleapis.com", "X-Goog-Api-Key"),
    "NOTION": ("https://api.notion.com", AUTHORIZATION),
}
_BUNDLED_SKILLS = {
    "gh-issues": "GH_TOKEN",
    "goplaces": "GOOGLE_PLACES_API_KEY",
    "nano-banana-pro": "GEMINI_API_KEY",
    "notion": "NOTION_API_TOKEN",
    "openai-image-gen": "OPENAI_API_KEY",
    "openai-whisper-api": "OPENAI_API_KEY",
    "sag": "ELEVENLABS_API_KEY",
}
_PRIMARY_ENV = re.compile(r"""primaryEnv["']?\s*:\s*["']?([A-Z][A-Z0-9_]*)""")
_CONNECTION_KEYS = ("url", "headers", "transport", "type", "command", "args", "env")


class KeyReference(str):
    """The text `${VARIABLE}`, which gives a setting the placeholder of a tool key."""


def _find_older_search(document: dict[str, Any], owner: dict[str, Any]) -> dict[str, Any]:
    """Return memory search under its older name. The first start renames it, but only an import can bind its key."""
    shared = get_dict(document, "agents", "defaults", "memorySearch") if owner is document else {}
    return shared or get_dict(owner, "memorySearch")


class OpenClawTools:
    def __init__(self, config: OpenClawConfig, layout: InstallLayout, model: ImportedModels, secrets: set[str]) -> None:
        self._config, self._layout, self._model, self._secrets = config, layout, model, secrets
        self.binder, self.hosts = KeyBinder("openclaw", model.list.choices), NamedHosts()
        self.mcp = McpServerList(config, self.binder, self.hosts, self._holds_secret, layout.move_path)

    def take_over(self, document: dict[str, Any], bound: set[str]) -> None:
        """Take the tools' keys and the MCP servers out of the settings. `bound` has the secrets that are in use."""
        self._take_search_keys(document)
        self._take_mcp_servers(get_dict(document, "mcp"))
        for name, entry in get_dict(document, "skills", "entries").items():
            self._take_skill_keys(name, get_dict(entry))
        for owner in (document, *get_dict(document, "agents", "entries").values()):
            search = get_dict(owner, "memory", "search") or _find_older_search(document, owner)
            self.take_service_key("Memory search", get_dict(search, "remote"), search.get("provider") or "openai")
            for name, block in get_dict(owner, "tts", "providers").items():
                self.take_service_key("Speech", get_dict(block), name)
        older_speech = get_dict(document, "messages", "tts")
        for name, block in (older_speech | get_dict(older_speech, "providers")).items():
            self.take_service_key("Speech", get_dict(block), name)
        self._take_variables(get_dict(document, "env", "vars"), bound)
        self._choose_search(get_dict(document, "tools", "web", "search"))

    def _holds_secret(self, text: str) -> bool:
        return any(secret in text for secret in self._secrets)

    def _is_key(self, name: str, value: Any) -> bool:
        text = to_text(value)
        return is_secret_ref(value) or is_secret_name(name) or text in self._secrets or bool(find_token_paths(text))

    def _resolve(self, value: Any) -> str:
        with suppress(UnresolvedSecret):
            return self._config.resolve_secret(value)
        return ""

    def _bind(self, user: str, wanted: str, value: str, url: str = "", name: str = "") -> KeyReference | None:
        """Bind a key at `url`, or else at the service that its variable names. Report one that cannot be bound.

        The tool key is called `name`, if that is given.
        """
        variable = self.binder.choose_variable(name or wanted, value)
        usual_url, usual_header = _find_service(wanted)
        if find_preset(wanted) and not url and self.binder.bind_preset(variable, value, wanted):
            return KeyReference(f"${{{variable}}}")
        if self.binder.bind_host(variable, value, url or usual_url, usual_header or AUTHORIZATION):
            if not usual_header:
                command = format_bind_command(variable, url)
                self._config.warn(f"{variable} goes in the Authorization header. For another one, run `{command}`.")
            return KeyReference(f"${{{variable}}}")
        if not (url or usual_header) and self.binder.defer(user, variable, value):
            return None
        command = format_bind_command(variable, url or ("" if find_preset(variable) else usual_url), usual_header)
        self._config.skip(f"{user} lacks its key until you run `{command}`.")
        return None

    def _take_search_keys(self, document: dict[str, Any]) -> None:
        for variable, place in _list_search_settings():
            block = get_dict(document, *place.split("."))
            value = self._resolve(written := block.pop("apiKey", None))
            if not written or value in self._model.list.secrets:
                continue
            # A key for a server of the user's own, or for OpenRouter, must not go to the preset's host.
            if block.get("baseUrl") or value.startswith("sk-or-"):
                get_dict(document, "env", "vars").pop(variable, None)
                remedy = f"`{format_bind_command(variable)}` adds one for the service itself."
                self._config.skip(f"The search key in {place} is for another server, so it is left out. {remedy}")
            else:
                self._bind("Web search", variable, value)
        for name in SEARCH_PROVIDERS:
            get_dict(document, "tools", "web", "search").pop(name, None)

    def _choose_search(self, search: dict[str, Any]) -> None:
        name = to_text(search.pop("provider", None)).lower()
        if name in ("", "auto") or search.get("enabled") is False:
            return
        variable, plugin = SEARCH_PROVIDERS.get(name, ("", name))
        has_key = any(key.preset and find_preset(key.variable) == find_preset(variable) for key in self.binder.keys)
        if name in ("gemini", "grok", "minimax", "ollama") and (
            has_key or self._model.rewrite_provider(plugin) == plugin
        ):
            search["provider"] = name
        elif has_key:
            search["provider"] = f"portside-{name}"
        elif name == "perplexity" and self._model.rewrite_provider("openrouter"):
            search["provider"] = "portside-openrouter"
        else:
            command = format_bind_command(variable or "BRAVE_API_KEY")
            self._config.skip(f"The agent no longer searches the web with {name}. `{command}` gives it a search tool.")

    def _take_mcp_servers(self, section: dict[str, Any]) -> None:
        tuning = {}
        for name, written in get_dict(section, "servers").items():
            entry = get_dict(written)
            if entry.get("enabled") is False:
                continue
            if entry.get("auth") == "oauth" or entry.get("clientKey"):
                remedy = f"If it takes an API key, add it with `portside mcp add {NAME_SLOT} {name}`."
                self._config.skip(f"The MCP server {name} is left out, since its login cannot come along. {remedy}")
                continue
            parts = {part: _resolve_refs(self._config, get_dict(entry, part)) for part in ("env", "headers")}
            # OpenClaw speaks SSE unless it is told otherwise.
            transport = entry.get("transport") or entry.get("type") or "sse"
            if added := self.mcp.add(name, entry | parts | {"transport": transport}):
                tuning[added[0]] = omit(entry, *_CONNECTION_KEYS, "enabled") | {"headers": added[1]}
        section["servers"] = tuning

    def _take_skill_keys(self, name: str, entry: dict[str, Any]) -> None:
        env = get_dict(entry, "env")
        keys = [(env, variable, variable) for variable, value in env.items() if self._is_key(variable, value)]
        if entry.get("apiKey"):
            keys.append((entry, "apiKey", self._find_skill_variable(name)))
        settings = {key: to_text(value) for key, value in (get_dict(entry, "config") | env).items()}
        urls = set(filter(WEB_URL.fullmatch, settings.values()))
        for block, key, variable in keys:
            value = self._resolve(block.pop(key))
            if entry.get("enabled") is False or value in self._model.list.secrets:
                continue
            url = find_service_url(variable, self._config.own_variables | settings)
            if not (url or find_preset(variable) or _find_service(variable)[0]) and len(urls) == 1:
                (url,) = urls
            block[key] = self._bind(f"The skill {name}", variable, value, url)

    def _find_skill_variable(self, name: str) -> str:
        """Return the variable in which the skill gets its `apiKey`. Its SKILL.md names that."""
        for root in (*(agent.workspace for agent in self._layout.agents), self._config.state_dir):
            with suppress(Failure, OSError, ValueError):
                path = root / "skills" / Path(name).name / "SKILL.md"
                if path.is_file() and (found := _PRIMARY_ENV.search(read_text(path))):
                    return found[1]
        return _BUNDLED_SKILLS.get(name) or f"{name.upper().replace('-', '_')}_API_KEY"

    def take_service_key(self, user: str, block: dict[str, Any], provider: Any, name: str = "") -> None:
        if not (written := block.pop("apiKey", None)):
            return
        value, url = self._resolve(written), to_text(block.get("baseUrl"))
        known = find_native("openclaw", to_text(provider)) or models.PROVIDERS.get(to_text(provider))
        # Without a key of its own, the service takes that of the model's provider.
        if url or value not in self._model.list.secrets:
            wanted = known.key_variable if known else f"{to_text(provider).upper()}_API_KEY"
            block["apiKey"] = self._bind(user, wanted, value, url, name or f"{user} key")

    def _take_variables(self, variables: dict[str, Any], bound: set[str]) -> None:
        written = dict(variables)
        for key in find_env_keys(written):
            if key.value not in self._model.list.secrets and self.binder.bind_preset(key.variable, key.value):
                del variables[key.variable]
        for name, value in list(variables.items()):
            if not self._is_key(name, value):
                continue
            del variables[name]
            is_own = find_reserved_use(name, channels.load_manifests()) == "the agent's own settings"
            # A model's provider may have had a spare key here, beside the one that it used.
            is_spare = bool(_find_service(name)[0]) and self.binder.choose_variable(name, value) != name
            is_taken = value.strip() in bound or self.binder.has_bound(value)
            if not (is_own or is_spare or is_taken or value.startswith(("${", CLAUDE_LOGIN))):
                self._bind(f"The tool that reads {name}", name, value, find_service_url(name, written))


def _find_service(variable: str) -> tuple[str, str]:
    """Return the address and the header of the service that a variable is named for, where those are known."""
    if preset := find_preset(variable):
        return "", preset.destinations[0].header
    for provider in models.PROVIDERS.values():
        if provider.key_page and variable == provider.key_variable:
            return provider.url, models.APIS[provider.api].header
    return next((place for start, place in _SERVICES.items() if variable.startswith(f"{start}_")), ("", ""))


def _resolve_refs(config: OpenClawConfig, block: dict[str, Any]) -> dict[str, Any]:
    resolved = dict(block)
    for name in filter(lambda name: is_secret_ref(block[name]), block):
        try:
            resolved[name] = config.resolve_secret(block[name])
        except UnresolvedSecret:
            resolved[name] = f"${{{name}}}"
    return resolved


def _list_search_settings() -> Iterator[tuple[str, str]]:
    for name, (variable, plugin) in SEARCH_PROVIDERS.items():
        yield variable, f"plugins.entries.{plugin}.config.webSearch"
        yield variable, f"tools.web.search.{name}"
    yield "BRAVE_API_KEY", "tools.web.search"
    yield "FIRECRAWL_API_KEY", "plugins.entries.firecrawl.config.webFetch"
    yield "FIRECRAWL_API_KEY", "tools.web.fetch.firecrawl"
