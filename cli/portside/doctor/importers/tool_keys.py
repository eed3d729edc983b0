"""Of the keys that an install holds, those that a preset can bind."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from portside import models
from portside.errors import BadInput
from portside.plan.model import ModelChoice
from portside.plan.sandbox import ToolKey
from portside.plan.tokens import Kind, clean_token
from portside.plan.tool_keys import preset_for
from portside.plan.types import hash_of
from portside.redact import remember


@dataclass(frozen=True)
class Found:
    # The variable or setting that holds it, as the report names that.
    place: str
    variable: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class Adopted:
    keys: tuple[ToolKey, ...]
    secrets: tuple[str, ...] = field(repr=False)
    # Those that are not to be reported as left out.
    places: Collection[str]


def in_variables(variables: Mapping[str, str]) -> list[Found]:
    """A model provider's variable is no sign that a tool used it."""
    of_models = {provider.key_variable for provider in models.PROVIDERS.values()}
    return [
        Found(name, name, value)
        for name, value in variables.items()
        if preset_for(name) and name not in of_models and not _is_for_another_server(name, variables)
    ]


def _is_for_another_server(name: str, variables: Mapping[str, str]) -> bool:
    """As with FIRECRAWL_API_URL. Such a key must not go to the preset's host."""
    service = name.partition("_")[0]
    return any(variables.get(f"{service}_{ending}") for ending in ("API_URL", "BASE_URL", "HOST"))


def adopt(found: Iterable[Found], model: ModelChoice | None) -> Adopted:
    """One key for each preset: the first that is usable."""
    provider = models.PROVIDERS.get(model.provider) if model else None
    keys: dict[str, ToolKey] = {}
    secrets, places = {}, set()
    for each in found:
        preset = preset_for(each.variable)
        if preset is None or (provider and each.variable == provider.key_variable):
            continue
        try:
            secret = remember(clean_token(each.value, Kind(preset.name)))
        except BadInput:
            continue
        # The first is a reference that nothing resolved.
        if secret.startswith("$") or (model and hash_of(secret) == model.key):
            continue
        key = keys.setdefault(preset.id, ToolKey(each.variable, hash_of(secret), preset.id))
        if key.hash == hash_of(secret):
            secrets[preset.id] = secret
            places.add(each.place)
    return Adopted(tuple(keys.values()), tuple(secrets.values()), places)
