"""Holds what the OpenClaw and Hermes importers share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from portside import channels, models
from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.legacy.importers.hosts import translate_host
from portside.legacy.importers.secret_scanner import MIN_SECRET_LENGTH
from portside.legacy.importers.values import to_text
from portside.models.address import clean_address
from portside.parsing.documents import ParseError, parse_json
from portside.parsing.tokens import MAX_SECRET_BYTES
from portside.plan.compile import compile_channel
from portside.plan.types import ChannelSetting, CredentialBinding, PlannedChannel, hash_text

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|authorization|cookie|serviceaccount|(^|[_-])(key|pass|pat)"
    r"|(api|access|secret|private|recovery|encrypt|encryption|auth|signing)key)$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(?:[?&]|^--)([\w-]+)=([^&\s]+)")
_AUTH_SCHEME = re.compile(r"^(?:Bearer|Basic|Bot) +")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def build_channel(
    channel_id: str, values: Mapping[str, Any], *, disabled: bool = False
) -> tuple[PlannedChannel, tuple[str, ...]]:
    """Return a channel and its secrets, from unvalidated values by input id. A missing secret is unavailable."""
    manifest = channels.get_manifest(channel_id)
    answers = {key: to_text(value) for key, value in values.items()}
    bindings = tuple(_bind_secret(item.variable, answers.get(item.id, "")) for item in manifest.secrets)
    secrets = tuple(answers[item.id] for item in manifest.secrets if answers.get(item.id))
    return replace(compile_channel(manifest, answers), disabled=disabled, bindings=bindings), secrets


def key_by_id(channel_id: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values by input id, given them by variable. One that the channel does not take is dropped."""
    inputs = channels.get_manifest(channel_id).inputs
    return {item.id: values[item.variable] for item in inputs if item.variable in values}


def build_unknown_channel(name: str, values: Mapping[str, Any], *, disabled: bool = False) -> PlannedChannel:
    """Build a channel that Portside does not support. The caller must pass no secret values."""
    texts = {key: to_text(value) for key, value in values.items() if not is_secret_name(key)}
    settings = tuple(ChannelSetting(key, "", text) for key, text in texts.items() if key and text)
    return PlannedChannel(name, "token-paste", disabled=disabled, settings=settings)


def build_model_choice(url: str, api: str, model: str, key: str = "") -> ModelChoice | None:
    """Build a model choice, or return None if no provider supports `api`. Only the key's hash is stored."""
    _check_size("The model's key", key)
    url = clean_address(translate_host(url), api)
    family = api.partition("-")[0]
    here = (known for known in models.PROVIDERS.values() if known.url in (url, url if known.featured else f"{url}/v1"))
    official = [known for known in here if known.model_apis or known.api.startswith(family)]
    providers = official or [known for known in models.PROVIDERS.values() if known.featured and known.api == api]
    # A login is never imported, since the other program would go on refreshing it.
    providers = [known for known in providers if not known.login]
    if not providers:
        return None
    # Of the providers of one API format, the last is the most general.
    return ModelChoice(providers[-1].id, model, "" if official else url, hash_text(key) if key.strip() else "")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def find_secrets(document: Any, secret: bool = False) -> Iterator[str]:
    """Yield each value that has a secret's name, including those in URLs and command-line flags."""
    if isinstance(document, Mapping):
        for name, value in document.items():
            yield from find_secrets(value, is_secret_name(str(name)))
    elif isinstance(document, list):
        for before, value in zip([None, *document], document, strict=False):
            yield from find_secrets(value, secret or (str(before).startswith("--") and is_secret_name(str(before))))
    elif isinstance(document, str):
        yield from _URL_PASSWORD.findall(document)
        named = [value for name, value in _ASSIGNMENT.findall(document) if is_secret_name(name)]
        own = [_AUTH_SCHEME.sub("", document.strip())] if secret else []
        yield from (value for value in (*own, *named) if len(value) >= MIN_SECRET_LENGTH)
        # A key file's private key is a secret however the file is laid out.
        if secret and document.lstrip().startswith("{"):
            with suppress(ParseError):
                yield from find_secrets(parse_json(document))


def _bind_secret(variable: str, secret: str) -> CredentialBinding:
    _check_size(variable, secret)
    return CredentialBinding(variable, hash_text(secret) if secret else None, available=bool(secret))


def _check_size(what: str, secret: str) -> None:
    if len(secret.encode(errors="replace")) > MAX_SECRET_BYTES:
        raise UsageError(f"{what} is over the limit of 16 KiB for a secret.", "Check that it is the right value.")
