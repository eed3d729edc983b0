"""The default agent's model, and its key."""

from dataclasses import dataclass, field
from typing import Any

from portside import models
from portside.doctor.importers.bare import as_text, model_choice
from portside.doctor.importers.base import Remark
from portside.doctor.importers.openclaw.config import Config, Unresolved, listed, section
from portside.doctor.importers.openclaw.layout import agent_entries
from portside.doctor.importers.openclaw.stored import Stored
from portside.errors import BadInput
from portside.plan.model import ModelChoice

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
_CHOOSE = "Choose one with `portside model set NAME`."


@dataclass(frozen=True)
class Model:
    choice: ModelChoice | None = None
    key: str = field(default="", repr=False)
    # OpenClaw's name for the provider.
    provider: str = ""

    def renamed(self, reference: str) -> str | None:
        """`provider/model` as it is in the sandbox, or None for another provider's. An alias stays."""
        provider, slash, model = reference.partition("/")
        if not slash:
            return reference
        return f"{PROVIDER}/{model.partition('@')[0]}" if self.choice and provider.lower() == self.provider else None


def read_model(config: Config, stored: Stored) -> Model:
    provider, name = _primary(config.document)
    if not name:
        config.say(Remark("warning", f"The config names no model. {_CHOOSE}"))
        return Model()
    entry = section(config.document, "models", "providers", provider)
    own = section(next((each for each in listed(entry.get("models")) if section(each).get("id") == name), None))
    known = models.PROVIDERS.get({"google": "gemini"}.get(provider, provider))
    url = as_text(own.get("baseUrl") or entry.get("baseUrl")) or (known.url if known else _COMPATIBLE.get(provider))
    written = as_text(own.get("api") or entry.get("api"))
    api = _APIS.get(written, "") if written else known.api if known else "openai-chat"
    variable = known.key_variable if known else f"{provider.upper().replace('-', '_')}_API_KEY"
    key, profile = _key(config, stored, provider, variable)
    try:
        choice = model_choice(url, api, name, key) if url else None
    except BadInput as failure:
        config.say(Remark("failed", f"{failure.message} {_CHOOSE}"))
        return Model()
    if unused := [each for each in stored.profiles if each != profile or not choice]:
        config.say(Remark("skipped", f"Portside cannot bind these auth profiles yet: {', '.join(unused)}."))
    if choice is None:
        config.say(Remark("skipped", f"Portside cannot reach the model {provider}/{name}. {_CHOOSE}"))
        return Model()
    if not key and (models.provider(choice.provider).needs_key or provider in _COMPATIBLE):
        config.say(Remark("warning", f"No API key was found for {provider}. Give one with `portside model set NAME`."))
    return Model(choice, key, provider)


def _primary(document: dict[str, Any]) -> tuple[str, str]:
    defaults = section(document, "agents", "defaults")
    holders = (next(iter(agent_entries(document).values()), {}), defaults, section(document, "agent"))
    choices = (as_text(section(each, "model").get("primary") or each.get("model")) for each in holders)
    chosen = next(filter(None, choices), "")
    aliases = {as_text(section(each).get("alias")).lower(): name for name, each in section(defaults, "models").items()}
    chosen = aliases.get(chosen.lower(), chosen) if chosen else ""
    if "/" in chosen:
        provider, _, name = chosen.partition("/")
        return provider.lower(), name
    for provider, entry in section(document, "models", "providers").items():
        if any(section(each).get("id") == chosen for each in listed(section(entry).get("models"))):
            return provider, chosen
    return "anthropic" if chosen.startswith("claude") else "openai", chosen


def _key(config: Config, stored: Stored, provider: str, variable: str) -> tuple[str, str]:
    """With the name of its auth profile, if it came from one. A subscription's login is no API key."""
    entry = section(config.document, "models", "providers", provider)
    written = entry.get("apiKey")
    if isinstance(written, str) and written.isupper() and written.endswith(("_KEY", "_TOKEN")):
        written = f"${{{written}}}"
    order = map(as_text, listed(section(config.document, "auth", "order").get(provider)))
    profiles = {name: section(stored.profiles, name) for name in (*order, *stored.profiles)}
    sources = [
        (each.get("keyRef") or each.get("key"), name)
        for name, each in profiles.items()
        if each.get("provider") == provider and each.get("type") == "api_key"
    ]
    sources.insert(0 if entry.get("auth") == "api-key" else len(sources), (written, ""))
    for value, name in sources:
        try:
            if key := stored.secret(value):
                return key, name
        except Unresolved as reason:
            config.say(Remark("warning", f"A key for {provider} could not be read: {reason}."))
    return config.variable(variable).strip(), ""
