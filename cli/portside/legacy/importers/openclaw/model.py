"""Imports every model that the install uses, and translates references to them into the sandbox's names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from portside import models
from portside.agents.openclaw.model import find_provider
from portside.domain.credentials import format_model_command
from portside.domain.model import ModelChoice, ModelRole
from portside.domain.secret import Placeholder
from portside.domain.tool_keys import find_preset
from portside.errors import UsageError
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.hosts import translate_host
from portside.legacy.importers.model_list import CHATGPT, ModelList
from portside.legacy.importers.openclaw.config import OpenClawConfig
from portside.legacy.importers.openclaw.layout import read_agent_entries
from portside.legacy.importers.openclaw.providers import (
    CODEX,
    REFUSED,
    RENAMED_MODELS,
    Provider,
    ProviderReader,
    normalize_id,
)
from portside.legacy.importers.openclaw.state_db import OpenClawState
from portside.legacy.importers.secret_scanner import is_dummy_key
from portside.legacy.importers.tool_keys import find_service_url
from portside.legacy.importers.values import omit, to_list, to_text
from portside.models import endpoints
from portside.parsing.json_fields import get_dict, get_objects
from portside.spec import ModelInputs

SettingPath = tuple[str | int, ...]
_MODEL_KEY = re.compile(r"model|\w+Model|primary|fallbacks")
# The models under these keys are not for chat. Their `model` is an id at the provider beside it, if there is one.
_NOT_FOR_CHAT = frozenset({"memory", "memorySearch", "talk", "realtime", "providers", "media", "webSearch", "xSearch"})
_MEDIA_KEYS = frozenset({"mediaModels", "voiceModel", "imageGenerationModel", "videoGenerationModel"})
# A model's id may end in a date or a quantization after an @. Any other ending names an auth profile.
_PROFILE_SUFFIX = re.compile(r"(?<=[^/])@(?!\d{8}(@|$)|(i?q\d+(_[a-z0-9]+)*|\d+bit)(@|$))[^/]*$", re.IGNORECASE)
_TUNING_KEYS = ("timeoutSeconds", "maxTokens", "params", "headers", "injectNumCtxForOpenAICompat")
# Every start checks each model with its provider. Further ones can still be chosen, at the providers that came.
_MAX_MODELS = 100
_SUBSCRIPTION = "It is a subscription, which Portside cannot log in to."


def is_model_setting(path: SettingPath) -> bool:
    """Return True if the text at the path is a reference such as `provider/model`."""
    name = next((step for step in reversed(path) if isinstance(step, str)), "")
    is_named = _MODEL_KEY.fullmatch(name) or "mediaModels" in path
    return bool(is_named) and path[0] not in ("models", "skills", "mcp", "acp") and _NOT_FOR_CHAT.isdisjoint(path)


def read_model_setting(block: dict[str, Any]) -> dict[str, Any]:
    """Return an agent's `model` as an object, which a config may shorten to the primary's name."""
    return get_dict(block, "model") or ({"primary": name} if (name := to_text(block.get("model"))) else {})


class ImportedModels:
    def __init__(self, config: OpenClawConfig, state_db: OpenClawState) -> None:
        self._config, self._providers = config, ProviderReader(config, state_db)
        self.list = ModelList(config)
        # Why each provider's models are left out, and which of them the settings name.
        self._lost: dict[tuple[str, str], dict[str, ModelRole]] = {}
        self._used: dict[str, Provider] = {}
        document = config.document
        defaults, first = (
            get_dict(document, "agents", "defaults"),
            next(iter(read_agent_entries(document).values()), {}),
        )
        catalog = get_dict(defaults, "models") | get_dict(first, "models")
        self._aliases = {to_text(get_dict(catalog, name).get("alias")).lower(): name for name in catalog}
        own = read_model_setting(first)
        shared = read_model_setting(defaults) or read_model_setting(get_dict(document, "agent"))
        # An agent with a primary of its own does not take the default fallbacks.
        chain = own if own.get("primary") else shared | own
        self._default_provider = ""
        self._default_provider, name = self._parse(to_text(chain.get("primary")))
        if name:
            self._add(self._providers.read(self._default_provider), name, "primary")
        for reference in map(to_text, to_list(chain.get("fallbacks"))):
            self._add_reference(reference, "fallback" if self.list.primary or not name else "primary")
        for reference in _find_references(document, ()):
            self._add_reference(reference, "other")
        self._add_other_providers()
        self._report(has_named_primary=bool(name))

    @property
    def keys(self) -> set[str]:
        """The providers' keys, also of those that are left out."""
        return {*self.list.secrets, *(self._providers.read(name).key for name, _ in self._lost)} - {""}

    def find(self, reference: str) -> ModelChoice | None:
        """Return the model at its endpoint in the sandbox, or None if its provider did not come."""
        provider, model = self._parse(reference)
        return self._place(self._providers.read(provider), model) if model else None

    def rewrite_ref(self, reference: str) -> str | None:
        """Return `provider/model` as the sandbox names it, or None if its provider did not come."""
        choice = self.find(reference)
        return f"{self._get_id(choice)}/{choice.model}" if choice else None

    def rewrite_provider(self, name: str) -> str | None:
        """Return the provider's id for what a login does not serve, such as embeddings."""
        choice = self._place(replace(self._providers.read(normalize_id(name)), has_login=False), "*")
        return self._get_id(choice) if choice else None

    def render_providers(self) -> dict[str, Any]:
        """Return the overrides' `models.providers`: what the user tuned, without what the sandbox's record holds."""
        entries: dict[str, dict[str, Any]] = {}
        windows = {each.reference for each in self.list.choices if each.context_window}
        for provider in self._used.values():
            tuning = {key: provider.entry[key] for key in _TUNING_KEYS if key in provider.entry}
            for model in provider.rows or ["*"]:
                if choice := self._place(provider, model):
                    rows = entries.setdefault(self._get_id(choice), tuning | {"models": []})["models"]
                    if row := provider.rows.get(model):
                        held = ["contextWindow"] if choice.reference in windows else []
                        rows.append({"name": model} | omit(row, "api", "baseUrl", *held) | {"id": model})
        return {name: entry if entry["models"] else omit(entry, "models") for name, entry in entries.items()}

    def _parse(self, reference: str) -> tuple[str, str]:
        """Return the provider and the model of a reference, an alias or a bare id."""
        reference = _PROFILE_SUFFIX.sub("", reference.strip())
        reference = reference and self._aliases.get(reference.lower(), reference)
        provider, slash, model = RENAMED_MODELS.get(reference.lower(), reference).partition("/")
        if slash or not reference:
            return normalize_id(provider), model.strip()
        for name, entry in self._providers.entries.items():
            if any(row.get("id") == reference for row in get_objects(entry, "models")):
                return name, reference
        return "anthropic" if reference.startswith("claude") else self._default_provider or "openai", reference

    def _place(self, provider: Provider, model: str) -> ModelChoice | None:
        with suppress(UsageError):
            choice = provider.build_choice(model)
            sibling = endpoints.find_by_address(self.list.choices, choice)
            return sibling and endpoints.join(choice, sibling)
        return None

    def _get_id(self, choice: ModelChoice) -> str:
        """Return the provider's id in the sandbox's openclaw.json."""
        native = models.get_provider(choice.provider).known_as.get("openclaw")
        inputs = ModelInputs(choice.provider, "", "", "", Placeholder(""), models.is_hosted(choice))
        logins = tuple(each.provider for each in self.list.choices if each.provider == CHATGPT)
        known = replace(inputs, endpoint=choice.endpoint, native_id=native.id if native else "", logins=logins)
        return find_provider(known).id

    def _add_reference(self, reference: str, role: ModelRole) -> None:
        provider, model = self._parse(reference)
        if model and "*" not in model and len(self.list.choices) < _MAX_MODELS:
            self._add(self._providers.read(provider), model, role)

    def _add(self, provider: Provider, model: str, role: ModelRole) -> None:
        reason = _SUBSCRIPTION if provider.has_login else ""
        try:
            choice = provider.build_choice(model)
            has_access = provider.key or provider.is_chatgpt or not (reason or models.is_hosted(choice))
            # The primary may get its key later. A model at any other provider without one could only fail.
            is_named_primary = role == "primary" and not self._lost and models.is_hosted(choice)
            if has_access or is_named_primary or provider.name in self._used:
                self.list.add(choice, role, "" if provider.is_chatgpt else provider.key, provider.name)
                self._used.setdefault(provider.name, provider)
                return
            reason = reason or "No key for it was found."
        except UsageError as error:
            reason = reason or error.summary
        # A fallback that fails to take a lost primary's place is still a fallback.
        role = "fallback" if role == "primary" and self._lost else role
        self._lost.setdefault((provider.name, reason), {}).setdefault(model, role)

    def _add_other_providers(self) -> None:
        """Add a model of each provider that is set up, but that no setting names. A chat or a reminder may use it."""
        reader, variables = self._providers, self._config.own_variables
        known = (native.id for each in models.PROVIDERS.values() if (native := each.known_as.get("openclaw")))
        # A key in the shell alone may be another program's, and one such as XAI_API_KEY may be a search tool's.
        exported = [
            name
            for name in known
            for variable in reader.list_variables(name)
            if variable in variables and not find_service_url(variable, variables)
            if name == "google" or not (find_preset(variable) or variable.startswith(("HF_", "HUGGINGFACE_")))
        ]
        with_profile = [normalize_id(profile.get("provider")) for profile in reader.profiles.values()]
        for name in filter(None, dict.fromkeys((*reader.entries, *with_profile, *exported))):
            provider = reader.read(name)
            # OpenAI's key still serves embeddings and voice when a login serves the chats.
            keyed = [replace(provider, has_login=False)] if provider.is_chatgpt and provider.key else []
            for each in (provider, *keyed):
                is_shared = name not in reader.entries and each.key in self.list.secrets and not each.is_chatgpt
                is_lost = any(lost == name and reason != REFUSED for lost, reason in self._lost)
                if not (is_shared or is_lost or self._place(each, "*")):
                    self._add_any_model(each)

    def _add_any_model(self, provider: Provider) -> None:
        known = models.get_provider(CHATGPT) if provider.is_chatgpt else provider.known
        embedding = get_dict(self._config.document, "memory", "search")
        embedder = [to_text(embedding.get("model"))] if normalize_id(embedding.get("provider")) == provider.name else []
        named = (*provider.rows, *(known.suggested if known else ()), *embedder)
        model = next((each for each in named if each and not provider.refuses(each)), "")
        if len(self.list.choices) >= _MAX_MODELS:
            self._lost[provider.name, f"An import takes {_MAX_MODELS} models at most."] = {}
        elif model and (provider.key or provider.has_login or provider.entry or provider.name == CODEX):
            self._add(provider, model, "other")
        elif provider.has_login:
            self._lost[provider.name, _SUBSCRIPTION] = {}
        elif provider.key or provider.entry.get("baseUrl"):
            self._lost[provider.name, "The config names none of its models."] = {}

    def _report(self, *, has_named_primary: bool) -> None:
        config, primary = self._config, self.list.primary
        with_key = dict.fromkeys(each.endpoint_name for each in self.list.further if each.key_hash)
        choose = f"Choose a model with `portside model set {NAME_SLOT}`."
        if with_key:
            choose += f" The install has a key for: {', '.join(with_key)}. Name one of those with --provider."
        for (name, reason), lost in self._lost.items():
            labels = {"primary": " (the primary)", "fallback": " (a fallback)", "other": ""}
            listed = ", ".join(f"{name}/{model}{labels[role]}" for model, role in lost.items())
            remedy = f"`portside model add {NAME_SLOT}` adds a model with an API key."
            if "primary" in lost.values():
                remedy = f"The fallback {primary.reference} is now the primary. {remedy}" if primary else choose
            subject = f"The provider {name} is left out{listed and f', with {listed}'}"
            config.skip(f"{f'Left out: {listed}' if reason == REFUSED else subject}. {reason} {remedy}")
        for provider in self._used.values():
            if (url := to_text(provider.entry.get("baseUrl"))) != translate_host(url):
                config.warn(f"The provider {provider.name} was at {url}, which is now this machine's own loopback.")
            if left := _list_left_out(provider.entry):
                config.skip(
                    f"Portside itself calls the provider {provider.name}, so these settings of it are left out: "
                    f"{', '.join(left)}. It starts no server, and the only proxy that it uses is HTTPS_PROXY."
                )
            if spare := self._providers.list_spare_profiles(provider.name):
                config.skip(
                    f"A sandbox has one key for {provider.name}, so it no longer turns to these auth profiles when "
                    f"that one fails: {', '.join(spare)}. `portside model add {NAME_SLOT} --fallback` adds a fallback."
                )
        if not has_named_primary:
            config.warn(f"The config names no model. {choose}")
        login = next((each for each in self.list.choices if each.provider == CHATGPT), None)
        # The report's verdict names the login of a primary.
        if login and login != primary:
            command = format_model_command(NAME_SLOT, login)
            config.warn(f"{login.reference} answers once you log in to ChatGPT again, as `{command}` asks you to.")
        if primary and not primary.key_hash and primary.provider != CHATGPT:
            provider = next(iter(self._used.values()))
            needs_key = models.get_provider(primary.provider).needs_key or (provider.known and provider.known.needs_key)
            if provider.has_login:
                config.skip(
                    f"{primary.reference} ran on a subscription, which Portside cannot log in to, so it needs an API "
                    f"key. {choose}"
                )
            elif needs_key and not is_dummy_key(to_text(provider.entry.get("apiKey"))):
                config.warn(
                    f"No API key was found for {provider.name}. Give one with `portside model set {NAME_SLOT}`."
                )


def _list_left_out(entry: dict[str, Any]) -> list[str]:
    """Return a provider's settings that change how it is reached, and that a sandbox cannot follow."""
    request = omit(get_dict(entry, "request"), "allowPrivateNetwork")
    if get_dict(request, "proxy").get("mode") == "env-proxy":
        del request["proxy"]
    left = [f"request.{key}" for key, value in request.items() if value]
    return left + (["localService"] if entry.get("localService") else [])


def _find_references(value: Any, path: SettingPath) -> Iterator[str]:
    """Yield the chat models that the settings name."""
    if isinstance(value, dict) and _MEDIA_KEYS.isdisjoint(path):
        if path[:1] == ("agents",) and path[-1] == "models":
            yield from value
        for key, item in value.items():
            yield from _find_references(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _find_references(item, path)
    elif isinstance(value, str) and "/" in value and is_model_setting(path) and _MEDIA_KEYS.isdisjoint(path):
        yield value
