"""What the importers of agents that ran with no sandbox share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from portside import channels, models
from portside.doctor.importers.needles import SHORTEST_SECRET
from portside.errors import BadInput
from portside.models.address import clean_address
from portside.plan.compile import compile_channel
from portside.plan.documents import Unreadable, parse_json
from portside.plan.model import ModelChoice
from portside.plan.tokens import LARGEST_SECRET
from portside.plan.types import Binding, PlannedChannel, Setting, hash_of

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|authorization|cookie|serviceaccount|(^|[_-])(key|pass|pat)"
    r"|(api|access|secret|private|recovery|encrypt|encryption|auth|signing)key)$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(?:[?&]|^--)([\w-]+)=([^&\s]+)")
_SCHEME = re.compile(r"^(?:Bearer|Basic|Bot) +")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def as_text(value: Any) -> str:
    """A value as a plan stores it: an id as a string, a switch as 1 or 0, and a list with commas."""
    if isinstance(value, list | tuple):
        return ",".join(dict.fromkeys(filter(None, map(as_text, value))))
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value).strip().encode(errors="replace").decode() if isinstance(value, str | int | float) else ""


def planned_channel(
    channel_id: str, values: Mapping[str, Any], *, disabled: bool = False
) -> tuple[PlannedChannel, tuple[str, ...]]:
    """From values by input id, unvalidated, the channel and its secrets. A missing secret is bound with no token."""
    manifest = channels.manifest(channel_id)
    answers = {key: as_text(value) for key, value in values.items()}
    for item in manifest.secrets:
        _check_size(item.variable, answers.get(item.id, ""))
    bindings = tuple(
        Binding(item.variable, hash_of(answers[item.id]))
        if answers.get(item.id)
        else Binding(item.variable, None, available=False)
        for item in manifest.secrets
    )
    secrets = tuple(answers[item.id] for item in manifest.secrets if answers.get(item.id))
    return replace(compile_channel(manifest, answers), disabled=disabled, bindings=bindings), secrets


def unknown_channel(name: str, values: Mapping[str, Any], *, disabled: bool = False) -> PlannedChannel:
    """A channel that Portside lacks, with its plain settings. Give only values that are no secret."""
    texts = {key: as_text(value) for key, value in values.items() if not names_secret(key)}
    settings = tuple(Setting(key, "", text) for key, text in texts.items() if key and text)
    return PlannedChannel(name, "token-paste", disabled=disabled, settings=settings)


def model_choice(url: str, api: str, model: str, key: str = "") -> ModelChoice | None:
    """`api` is a key of `models.APIS`. None for a wire format that Portside lacks. The caller keeps the key."""
    _check_size("The model's key", key)
    url = clean_address(url, api)
    family = api.partition("-")[0]
    at_home = [each for each in models.PROVIDERS.values() if each.url == url and each.api.startswith(family)]
    # Of the providers of one wire format, the last is the most general.
    elsewhere = [each for each in models.PROVIDERS.values() if each.api == api]
    if not (at_home or elsewhere):
        return None
    provider = (at_home or elsewhere)[-1]
    return ModelChoice(provider.id, model, "" if at_home else url, hash_of(key) if key.strip() else "")


def names_secret(name: str) -> bool:
    """Whether a setting or a variable of this name holds a secret."""
    return bool(_SECRET_NAME.search(name))


def secrets_in(document: Any, secret: bool = False) -> Iterator[str]:
    """What is to be kept out of the sandbox: text under a secret's name, also in a URL or a command's flags."""
    if isinstance(document, Mapping):
        for name, value in document.items():
            yield from secrets_in(value, names_secret(str(name)))
    elif isinstance(document, list):
        for before, value in zip([None, *document], document, strict=False):
            yield from secrets_in(value, secret or (str(before).startswith("--") and names_secret(str(before))))
    elif isinstance(document, str):
        yield from _URL_PASSWORD.findall(document)
        named = [value for name, value in _ASSIGNMENT.findall(document) if names_secret(name)]
        own = [_SCHEME.sub("", document.strip())] if secret else []
        yield from (each for each in (*own, *named) if len(each) >= SHORTEST_SECRET)
        # A key file's private key is a secret however the file is laid out.
        if secret and document.lstrip().startswith("{"):
            with suppress(Unreadable):
                yield from secrets_in(parse_json(document))


def _check_size(what: str, secret: str) -> None:
    if len(secret.encode(errors="replace")) > LARGEST_SECRET:
        raise BadInput(f"{what} is over the limit of 16 KiB for a secret.", "Check that it is the right value.")
