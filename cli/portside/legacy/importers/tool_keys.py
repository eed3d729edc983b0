"""Of the keys that an install holds, those that a preset can bind."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from portside import models
from portside.domain.model import ModelChoice
from portside.domain.sandbox import ToolKey
from portside.domain.tool_keys import find_preset
from portside.errors import UsageError
from portside.parsing.tokens import TokenFormat, clean_token
from portside.plan.types import hash_text
from portside.redact import register_secret


@dataclass(frozen=True)
class FoundKey:
    # The variable or setting that holds it, as the report names that.
    location: str
    variable: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class ImportedKeys:
    keys: tuple[ToolKey, ...]
    secrets: tuple[str, ...] = field(repr=False)
    # Those that are not to be reported as left out.
    locations: Collection[str]


def find_env_keys(variables: Mapping[str, str]) -> list[FoundKey]:
    """A model provider's variable is no sign that a tool used it."""
    of_models = {provider.key_variable for provider in models.PROVIDERS.values()}
    return [
        FoundKey(name, name, value)
        for name, value in variables.items()
        if find_preset(name) and name not in of_models and not _is_for_another_server(name, variables)
    ]


def _is_for_another_server(name: str, variables: Mapping[str, str]) -> bool:
    """As with FIRECRAWL_API_URL. Such a key must not go to the preset's host."""
    service = name.partition("_")[0]
    return any(variables.get(f"{service}_{ending}") for ending in ("API_URL", "BASE_URL", "HOST"))


def import_keys(found: Iterable[FoundKey], model: ModelChoice | None) -> ImportedKeys:
    """One key for each preset: the first that is usable."""
    provider = models.PROVIDERS.get(model.provider) if model else None
    keys: dict[str, ToolKey] = {}
    secrets, places = {}, set()
    for each in found:
        preset = find_preset(each.variable)
        if preset is None or (provider and each.variable == provider.key_variable):
            continue
        try:
            secret = register_secret(clean_token(each.value, TokenFormat(preset.name)))
        except UsageError:
            continue
        # The first is a reference that nothing resolved.
        if secret.startswith("$") or (model and hash_text(secret) == model.key_hash):
            continue
        key = keys.setdefault(preset.id, ToolKey(each.variable, hash_text(secret), preset.id))
        if key.hash == hash_text(secret):
            secrets[preset.id] = secret
            places.add(each.location)
    return ImportedKeys(tuple(keys.values()), tuple(secrets.values()), places)
