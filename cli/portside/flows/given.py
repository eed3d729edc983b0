"""Input that comes from variables and from --env-file."""

import base64
import contextlib
import os
from pathlib import Path

from portside import channels, models, schema
from portside.errors import BadInput
from portside.files import read_text
from portside.flows.context import Context
from portside.plan import documents, keys
from portside.plan.manifest import Input, Manifest
from portside.plan.resolve import STAGING_VARIABLE
from portside.plan.tokens import Kind, clean_token, visible
from portside.plan.types import Plan
from portside.plan.values import clean_value
from portside.redact import remember

_OTHER_SERVICES = (
    Kind("GitHub token", signature=r"(?:gh[pousr]_|github_pat_)"),
    Kind("Slack token", signature=r"(?:xox[abeprs][-.]|xapp-)"),
)


def read_env_file(path: Path) -> dict[str, str]:
    """`$NAME` is not expanded, since a secret may hold a dollar sign."""
    try:
        lines = list(documents.parse_env(read_text(path)))
    except documents.Unreadable as error:
        raise error.of(path) from None
    values = {}
    for line in lines:
        if not line.name or line.value is None:
            raise BadInput(
                f"Line {line.number} of {path} is not NAME=value.",
                "Put each variable on one line, and close its quotes.",
            )
        values[line.name] = line.value
    return values


def _kind(manifest: Manifest, item: Input) -> Kind:
    return Kind(f"{manifest.name} {item.label}", item.pattern, item.shape, item.signature, item.mistakes, item.help)


def _channel_kinds() -> list[Kind]:
    return [_kind(manifest, item) for manifest in channels.manifests().values() for item in manifest.secrets]


def _model_kinds() -> list[Kind]:
    return [Kind(f"{each.name} key", signature=each.key_signature) for each in models.PROVIDERS.values()]


def known_kinds() -> list[Kind]:
    return [*_channel_kinds(), *_model_kinds(), *_OTHER_SERVICES]


def clean_input(manifest: Manifest, item: Input, raw: str) -> str:
    if not item.secret:
        return clean_value(item, raw)
    if item.token_url:
        return remember(_key_file(raw))
    return remember(clean_token(raw, _kind(manifest, item), [*known_kinds(), Kind("model key", signature="sk-")]))


def _key_file(raw: str) -> str:
    """Its JSON, or its path. What names no file is not repeated, since it may be the key in some other form."""
    text = documents.without_unseen(visible(raw))
    if not text.startswith("{"):
        # A terminal escapes the spaces in the path of a file that is dropped on it.
        paths = map(os.path.expanduser, (visible(raw), text.replace("\\ ", " ")))
        if not (path := next(filter(os.path.isfile, paths), None)):
            raise BadInput("That is neither JSON nor the path of a file.", "Give the key file's path, or all its text.")
        text = read_text(Path(path))
    return keys.canonical(text)


def as_stored(channel_id: str, variable: str, raw: str) -> str:
    """Return an exported secret in the form that is stored and hashed. It refuses nothing."""
    manifest = channels.manifests().get(channel_id)
    if manifest and any(item.token_url and item.variable == variable for item in manifest.secrets):
        with contextlib.suppress(BadInput):
            return remember(_key_file(raw))
    return "".join(visible(raw).split())


def clean_model_key(provider: models.Provider, raw: str, *, own_address: bool) -> str:
    if visible(raw).startswith("sk-ant-oat"):
        raise BadInput(
            "That is a Claude subscription token, which Portside does not support.",
            f"Use an Anthropic API key, from {models.provider('anthropic').key_page}.",
        )
    if not own_address:
        # A gateway may pass on any provider's key, so only a chat token is surely wrong.
        any_key = "|".join(kind.signature for kind in _model_kinds() if kind.signature)
        return remember(clean_token(raw, Kind("model key", signature=any_key), _channel_kinds()))
    return remember(clean_token(raw, Kind(f"{provider.name} key", signature=provider.key_signature), known_kinds()))


def given_inputs(context: Context, manifest: Manifest, items: list[Input] | None = None) -> dict[str, str]:
    """The inputs that variables give, cleaned, by input id."""
    values = {}
    for item in manifest.inputs if items is None else items:
        if raw := context.value(item.variable):
            try:
                values[item.id] = clean_input(manifest, item, raw)
            except BadInput as refusal:
                where = f"{item.variable}: " if item.secret else ""
                raise BadInput(where + refusal.message, refusal.remedy) from None
    return {key: value for key, value in values.items() if value}


def staged_plan(context: Context) -> Plan | None:
    encoded = "".join(context.value(STAGING_VARIABLE).split())
    if not encoded:
        return None
    origin, remedy = f"The plan in {STAGING_VARIABLE}", "Unset it, or set it to what `portside plan NAME --b64` prints."
    try:
        text = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True).decode("utf-8-sig")
        document = documents.parse_json(text)
    except documents.OverLimit as error:
        raise BadInput(error.of(origin).message, remedy) from None
    except ValueError:
        raise BadInput(f"{STAGING_VARIABLE} is malformed: it is not JSON in base64.", remedy) from None
    return schema.checked_plan(document, origin)
