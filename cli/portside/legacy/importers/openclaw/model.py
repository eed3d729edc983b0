"""The default agent's model, and its key."""

from dataclasses import dataclass, field
from typing import Any

from portside import models
from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.legacy.importers.base import ImportNote
from portside.legacy.importers.openclaw.config import OpenClawConfig, UnresolvedSecret, get_section, to_list
from portside.legacy.importers.openclaw.layout import read_agent_entries
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.unsandboxed import build_model_choice, to_text

# What the provider is called inside a sandbox.
PROVIDER = "portside"
_APIS = {
    "openai-completions": "openai-chat",
    "openai-responses": "openai-responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
    "ollama": "ollama",
}
# Providers that OpenClaw knows by name, and that Portside reaches as OpenAI-compatible servers.
_COMPATIBLE = {
    "cerebras": "https://api.cerebras.ai/v1",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "moonshot": "https://api.moonshot.ai/v1",
    "together": "https://api.together.xyz/v1",
    "xai": "https://api.x.ai/v1",
}
_REMEDY = "Choose one with `portside model set NAME`."


@dataclass(frozen=True)
class ImportedModel:
    choice: ModelChoice | None = None
    key: str = field(default="", repr=False)
    # OpenClaw's name for the provider.
    provider: str = ""

    def rewrite_ref(self, reference: str) -> str | None:
        """`provider/model` as it is in the sandbox, or None for another provider's. An alias stays."""
        provider, slash, model = reference.partition("/")
        if not slash:
            return reference
        return f"{PROVIDER}/{model.partition('@')[0]}" if self.choice and provider.lower() == self.provider else None


def read_model(config: OpenClawConfig, state_db: OpenClawState) -> ImportedModel:
    provider, name = _find_primary(config.document)
    if not name:
        config.add_note(ImportNote("warning", f"The config names no model. {_REMEDY}"))
        return ImportedModel()
    entry = get_section(config.document, "models", "providers", provider)
    own = get_section(
        next((each for each in to_list(entry.get("models")) if get_section(each).get("id") == name), None)
    )
    known = models.PROVIDERS.get({"google": "gemini"}.get(provider, provider))
    url = to_text(own.get("baseUrl") or entry.get("baseUrl")) or (known.url if known else _COMPATIBLE.get(provider))
    written = to_text(own.get("api") or entry.get("api"))
    api = _APIS.get(written, "") if written else known.api if known else "openai-chat"
    variable = known.key_variable if known else f"{provider.upper().replace('-', '_')}_API_KEY"
    key, profile = _find_key(config, state_db, provider, variable)
    try:
        choice = build_model_choice(url, api, name, key) if url else None
    except UsageError as failure:
        config.add_note(ImportNote("failed", f"{failure.message} {_REMEDY}"))
        return ImportedModel()
    if unused := [each for each in state_db.profiles if each != profile or not choice]:
        config.add_note(ImportNote("skipped", f"Portside cannot bind these auth profiles yet: {', '.join(unused)}."))
    if choice is None:
        config.add_note(ImportNote("skipped", f"Portside cannot reach the model {provider}/{name}. {_REMEDY}"))
        return ImportedModel()
    if not key and (models.get_provider(choice.provider).needs_key or provider in _COMPATIBLE):
        config.add_note(
            ImportNote("warning", f"No API key was found for {provider}. Give one with `portside model set NAME`.")
        )
    return ImportedModel(choice, key, provider)


def _find_primary(document: dict[str, Any]) -> tuple[str, str]:
    defaults = get_section(document, "agents", "defaults")
    holders = (next(iter(read_agent_entries(document).values()), {}), defaults, get_section(document, "agent"))
    choices = (to_text(get_section(each, "model").get("primary") or each.get("model")) for each in holders)
    chosen = next(filter(None, choices), "")
    aliases = {
        to_text(get_section(each).get("alias")).lower(): name for name, each in get_section(defaults, "models").items()
    }
    chosen = aliases.get(chosen.lower(), chosen) if chosen else ""
    if "/" in chosen:
        provider, _, name = chosen.partition("/")
        return provider.lower(), name
    for provider, entry in get_section(document, "models", "providers").items():
        if any(get_section(each).get("id") == chosen for each in to_list(get_section(entry).get("models"))):
            return provider, chosen
    return "anthropic" if chosen.startswith("claude") else "openai", chosen


def _find_key(config: OpenClawConfig, state_db: OpenClawState, provider: str, variable: str) -> tuple[str, str]:
    """With the name of its auth profile, if it came from one. A subscription's login is no API key."""
    entry = get_section(config.document, "models", "providers", provider)
    written = entry.get("apiKey")
    if isinstance(written, str) and written.isupper() and written.endswith(("_KEY", "_TOKEN")):
        written = f"${{{written}}}"
    order = map(to_text, to_list(get_section(config.document, "auth", "order").get(provider)))
    profiles = {name: get_section(state_db.profiles, name) for name in (*order, *state_db.profiles)}
    sources = [
        (each.get("keyRef") or each.get("key"), name)
        for name, each in profiles.items()
        if each.get("provider") == provider and each.get("type") == "api_key"
    ]
    sources.insert(0 if entry.get("auth") == "api-key" else len(sources), (written, ""))
    for value, name in sources:
        try:
            if key := state_db.resolve_secret(value):
                return key, name
        except UnresolvedSecret as reason:
            config.add_note(ImportNote("warning", f"A key for {provider} could not be read: {reason}."))
    return config.get_variable(variable).strip(), ""
