"""Finds the address, API format and credential of each of the install's model providers, as OpenClaw does."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from portside import models
from portside.agents.openclaw import AGENT
from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.legacy.importers.model_list import CHATGPT
from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.secret_scanner import KEY_VARIABLE, drop_product_name
from portside.legacy.importers.unsandboxed import build_model_choice
from portside.legacy.importers.values import to_list, to_text
from portside.models.providers import find_native
from portside.parsing.json_fields import get_dict, get_int, get_objects
from portside.parsing.token_patterns import CLAUDE_LOGIN

# The id of a ChatGPT login in older configs. Newer ones have the login under `openai`.
CODEX = "openai-codex"
REFUSED = "The pinned OpenClaw no longer runs such a model, and would not start with it."
_ALIASES = {"codex": CODEX, "codex-cli": CODEX, "z.ai": "zai", "z-ai": "zai", "x-ai": "xai", "opencode-zen": "opencode"}
_APIS = {
    "openai-completions": "openai-chat",
    "openai-responses": "openai-responses",
    "azure-openai-responses": "openai-responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
    "ollama": "ollama",
}
# OpenClaw knows these by name. To Portside they are servers at an address.
_SERVERS = {
    "litellm": ("http://localhost:4000", "openai-chat", "LITELLM_API_KEY"),
    "lmstudio": ("http://localhost:1234/v1", "openai-chat", "LM_API_TOKEN"),
    "ollama-cloud": ("https://ollama.com", "ollama", "OLLAMA_API_KEY"),
    "sglang": ("http://127.0.0.1:30000/v1", "openai-chat", "SGLANG_API_KEY"),
    "vllm": ("http://127.0.0.1:8000/v1", "openai-chat", "VLLM_API_KEY"),
}
_SUBSCRIPTIONS = ("claude-cli", "github-copilot", "google-antigravity", "google-gemini-cli", "minimax-portal")
# In place of a key, OpenClaw writes these for a provider that has a login.
_LOGIN_MARKERS = ("minimax-oauth", "qwen-oauth")
# The pinned OpenClaw does not start if a setting names one of these models. Most have been shut down.
_REFUSED_MODELS = re.compile(
    r"google/gemini-(1\.5-.*|2\.0-.*|live-2\.5-.*|2\.5-pro-(exp|preview)-[\d-]+|2\.5-flash-image-preview"
    r"|3-pro-preview|3\.1-pro-preview-customtools"
    r"|2\.5-flash-(lite-)?preview-[\d-]+|2\.5-flash-(exp|preview)-native-audio-.*)|xai/grok-4\.20-multi-agent.*"
)
# OpenClaw calls the second model where a chat names the first, but refuses the first in its settings.
RENAMED_MODELS = {"google/gemini-3-pro-preview": "google/gemini-3.1-pro-preview"}


def normalize_id(provider: Any) -> str:
    name = to_text(provider).lower()
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class Provider:
    name: str
    # Its entry under `models.providers`, and that entry's models by id.
    entry: dict[str, Any] = field(repr=False)
    rows: dict[str, dict[str, Any]] = field(repr=False)
    known: models.ModelProvider | None
    key: str = field(repr=False)
    has_login: bool

    @property
    def is_chatgpt(self) -> bool:
        return self.name == CODEX or (self.name == "openai" and self.has_login)

    def refuses(self, model: str) -> bool:
        return bool(_REFUSED_MODELS.fullmatch(f"{self.name}/{model}"))

    def build_choice(self, model: str) -> ModelChoice:
        """Return one of its models, which is not placed yet. Raise UsageError if a sandbox cannot use it."""
        if self.refuses(model):
            raise UsageError(REFUSED, "")
        row = self.rows.get(model, {})
        window = get_int(row or self.entry, "contextWindow")
        # A smaller window stays in the overrides, where OpenClaw alone judges it.
        window = window if AGENT.min_context_window <= window <= 100_000_000 else 0
        if self.is_chatgpt:
            return ModelChoice(CHATGPT, model, context_window=window)
        usual_url, usual_api, _ = _SERVERS.get(self.name, ("", "openai-chat", ""))
        if self.known:
            usual_url, usual_api = self.known.url, self.known.api
        url = to_text(row.get("baseUrl") or self.entry.get("baseUrl")) or usual_url
        written = to_text(row.get("api") or self.entry.get("api"))
        if not url:
            raise UsageError("Portside does not know its address.", "")
        choice = build_model_choice(url, _APIS.get(written, "") if written else usual_api, model, self.key)
        if choice is None:
            raise UsageError("Portside does not support its API format.", "")
        if choice.url and self.known and self.known.api == models.get_provider(choice.provider).api:
            # A known provider at another address, such as that of a coding plan, keeps its own behaviour.
            choice = replace(choice, provider=self.known.id)
        return replace(choice, context_window=window)


class ProviderReader:
    def __init__(self, config: OpenClawConfig, state_db: OpenClawState) -> None:
        self._config = config
        written = get_dict(config.document, "models", "providers")
        self.entries = {normalize_id(name): get_dict(entry) for name, entry in written.items()}
        # The config lists the profiles too, without their secrets.
        declared = get_dict(config.document, "auth", "profiles")
        self.profiles = {name: get_dict(each) for name, each in state_db.profiles.items()}
        self.profiles |= {name: get_dict(declared, name) for name in declared if name not in self.profiles}
        self._read: dict[str, Provider] = {}

    def list_variables(self, name: str) -> tuple[str, ...]:
        known = find_native("openclaw", name)
        if known:
            return known.known_as["openclaw"].key_variables
        return (_SERVERS[name][2] if name in _SERVERS else f"{name.upper().replace('-', '_')}_API_KEY",)

    def read(self, name: str) -> Provider:
        if name not in self._read:
            entry = self.entries.get(name, {})
            # Older configs give one window for all of a provider's models.
            shared = {key: entry[key] for key in ("contextWindow", "contextTokens") if key in entry}
            rows = {to_text(row["id"]): shared | row for row in get_objects(entry, "models") if to_text(row.get("id"))}
            known = find_native("openclaw", name) or models.PROVIDERS.get(name)
            key = drop_product_name(self._find_key(name, entry))
            is_login = key.startswith(CLAUDE_LOGIN) or key in _LOGIN_MARKERS
            has_login = is_login or self._has_login(name, entry, has_key=bool(key))
            known = None if known and known.login else known
            self._read[name] = Provider(name, entry, rows, known, "" if is_login else key, has_login)
        return self._read[name]

    def list_spare_profiles(self, name: str) -> list[str]:
        """Return the provider's profiles that hold a key or a login which the sandbox does not get."""
        provider = self.read(name)
        keys = [each for each in self._list_profiles(name) if not _is_login(each)]
        logins = [each for each in self._list_profiles(name) if _is_login(each)]
        spare = [each for each in keys if each.get("key", provider.key) != provider.key]
        spare += logins[1:] if provider.has_login else logins
        return [profile_name for profile_name, each in self.profiles.items() if any(each is other for other in spare)]

    def _list_profiles(self, name: str) -> list[dict[str, Any]]:
        """Return the provider's profiles in the order in which OpenClaw tries them. It tries logins first."""
        orders = {normalize_id(key): value for key, value in get_dict(self._config.document, "auth", "order").items()}
        ordered = [self.profiles.get(to_text(each), {}) for each in to_list(orders.get(name))]
        rest = sorted(self.profiles.values(), key=lambda profile: not _is_login(profile))
        return [profile for profile in (*ordered, *rest) if normalize_id(profile.get("provider")) == name]

    def _has_login(self, name: str, entry: dict[str, Any], *, has_key: bool) -> bool:
        """Return True if a login serves the provider's chats. Only ChatGPT's comes along, so other keys win."""
        profiles = self._list_profiles(name)
        if name != "openai":
            return not has_key and (name in _SUBSCRIPTIONS or any(map(_is_login, profiles)))
        if entry.get("auth") == "api-key" or "openai.com" not in (to_text(entry.get("baseUrl")) or "openai.com"):
            return False
        return any(map(_is_login, profiles[:1])) or (not has_key and bool(self._list_profiles(CODEX)))

    def _find_key(self, name: str, entry: dict[str, Any]) -> str:
        written = entry.get("apiKey")
        if isinstance(written, str) and (named := KEY_VARIABLE.fullmatch(written)):
            # OpenClaw's wizard names a local server's usual variable even if that is not set.
            is_unused = named[1] in self.list_variables(name) and not self._config.get_variable(named[1])
            written = "" if is_unused else f"${{{named[1]}}}"
        usable = (profile for profile in self._list_profiles(name) if not _is_login(profile))
        sources = [next(filter(None, map(each.get, ("keyRef", "key", "tokenRef", "token"))), "") for each in usable]
        sources.insert(0 if entry.get("auth") == "api-key" else len(sources), written)
        for value in sources:
            try:
                if (key := self._config.resolve_secret(value)) and "${" not in key:
                    return key
            except UnresolvedSecret as reason:
                self._config.warn(f"A key for {name} could not be read: {reason}")
        return next(filter(None, map(self._config.get_variable, self.list_variables(name))), "").strip()


def _is_login(profile: dict[str, Any]) -> bool:
    kind, provider = profile.get("type") or profile.get("mode"), normalize_id(profile.get("provider"))
    return kind == "oauth" or (kind == "token" and provider in ("anthropic", "openai", CODEX, *_SUBSCRIPTIONS))
