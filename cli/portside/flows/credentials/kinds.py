"""Describes each kind of credential to `acquire`: its format, label, variables and verifier."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from portside import agents, channels, models
from portside.domain import credentials
from portside.domain.credentials import MODEL_KEY_VARIABLE, CredentialRef, Owner, find_credential
from portside.domain.model import ModelChoice
from portside.domain.model_list import list_endpoints
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret, Values
from portside.errors import UsageError
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_input, clean_model_key
from portside.flows.credentials import channel_secrets
from portside.launch import channel_values
from portside.parsing.tokens import TokenFormat, clean_token, strip_invisible
from portside.plan.manifest import ChannelInput, ChannelManifest

Value = TypeVar("Value", bound=str | Secret, covariant=True)
# The input id of a model's or a tool's only secret.
KEY = "key"


@dataclass(frozen=True)
class InputSpec(Generic[Value]):
    """A secret to ask for, or a setting that is verified together with one."""

    id: str
    # `Secret`, or `str` for a setting.
    type: Callable[[str], Value]
    label: str
    # The first that is set wins.
    variables: tuple[str, ...]
    # Returns the stored form, or raises UsageError.
    clean: Callable[[str], str]
    # The same for a prompt, if its errors should not name the variable.
    clean_typed: Callable[[str], str] | None = None
    known_hash: str = ""
    required: bool = True
    help: str = ""
    default: str = ""
    # If the user may give no answer: what the prompt says about that.
    skip_hint: str = ""
    noun: str = "key"
    # What the list of missing input says, if not the label.
    note: str = ""

    @property
    def secret(self) -> bool:
        return self.type is Secret

    def format_missing(self) -> str:
        return f"{' or '.join(self.variables)} ({self.note or self.label})"


def describe_input(sandbox: Sandbox, manifest: ChannelManifest, item: ChannelInput) -> InputSpec[str | Secret]:
    def clean_typed(raw: str) -> str:
        # The user has just read the help, and has not seen the variable.
        if value := clean_input(manifest, replace(item, variable="", help=""), raw):
            return value
        raise UsageError("This needs an answer.", f"It looks like {item.shape}." if item.shape else "")

    known_hash = find_credential(sandbox, Owner("channel", manifest.id), item.variable).hash
    label, clean = f"{manifest.name} {item.label}", partial(clean_input, manifest, item)
    variables = (manifest.get_variable(item),)
    spec = InputSpec[str | Secret](item.id, Secret if item.secret else str, label, variables, clean, clean_typed)
    return replace(
        spec, known_hash=known_hash, required=item.required, help=item.help, default=item.default, noun="token"
    )


def describe_model_key(choice: ModelChoice) -> InputSpec[Secret]:
    provider, hosted = models.get_provider(choice.provider), models.is_hosted(choice)
    variables = tuple(dict.fromkeys(filter(None, (MODEL_KEY_VARIABLE, provider.key_variable))))
    if choice.role != "primary":
        # PORTSIDE_MODEL_KEY comes last, since it is often left over from the primary.
        variables = (credentials.get_endpoint_variable(choice), *reversed(variables))
    clean = partial(clean_model_key, provider, official_url=hosted)
    spec = InputSpec(KEY, Secret, "Model key", variables, clean, known_hash=choice.key_hash, note="the model's key")
    if provider.login:
        # A login is never typed, nor taken from a variable.
        return replace(spec, variables=(), required=False)
    if hosted:
        return replace(spec, label=f"{provider.name} key", help=f"Make a key at {provider.key_page}")
    label = spec.label if choice.role == "primary" else f"Key of {choice.endpoint_name}"
    return replace(spec, label=label, required=bool(choice.key_hash))


def _describe_stored_model_key(choice: ModelChoice) -> InputSpec[Secret]:
    """Describe a key for a command that names no model, where a variable must say whose key it holds."""
    spec = describe_model_key(choice)
    if choice.role == "primary" or not spec.variables:
        return spec
    is_only_one = models.is_hosted(choice) and choice.endpoint_name == choice.provider
    named = (name for name in spec.variables[1:] if is_only_one and name != MODEL_KEY_VARIABLE)
    return replace(spec, variables=(spec.variables[0], *named), note=f"the key of {choice.endpoint_name}")


def describe_tool_key(variable: str, known_hash: str) -> InputSpec[Secret]:
    def clean(raw: str) -> str:
        # Documentation shows a key after its scheme, which the tool adds itself.
        return clean_token(re.sub(r"(?i)^(bearer|token) +", "", strip_invisible(raw)), TokenFormat("key"))

    return InputSpec(KEY, Secret, variable, (variable,), clean, known_hash=known_hash, note="the key's value")


def describe(sandbox: Sandbox, ref: CredentialRef) -> InputSpec[str | Secret]:
    """Describe a credential that the sandbox has on record, or needs."""
    if ref.owner.kind == "model" and (choice := credentials.find_model(sandbox, ref.owner.id)):
        return _describe_stored_model_key(choice)
    manifest = channels.load_manifests().get(ref.owner.name)
    item = next((item for item in manifest.secrets if item.variable == ref.variable), None) if manifest else None
    if not (manifest and item):
        # Like a tool key, the secret of an imported channel that Portside does not know is needed by no agent.
        return replace(describe_tool_key(ref.variable, ref.hash), skip_hint="Enter to go on without it")
    spec = describe_input(sandbox, manifest, item)
    if manifest.auth_mode != "host-qr":
        return spec
    # The user never sees a token that came from a scan.
    note = f"{spec.label}, or scan again with `{format_replace_command(sandbox, ref.owner)}`"
    return replace(spec, note=note, help=f"Paste the {note} after Ctrl-C.\n{spec.help}")


def list_needed(sandbox: Sandbox) -> Iterator[CredentialRef]:
    """Yield the credentials that a start uses, including those that were never given."""
    for channel in channel_values.list_supported(sandbox) if agents.find(sandbox.agent) else ():
        for item in channels.get_manifest(channel.id).secrets:
            yield find_credential(sandbox, Owner("channel", channel.id), item.variable)
    for choice in list_endpoints(sandbox.record.models):
        if models.is_chosen(choice) and describe_model_key(choice).required:
            yield credentials.get_model_credential(choice)
    yield from (ref for ref in credentials.list_credentials(sandbox) if ref.owner.kind == "tool")


def verify(context: Context, sandbox: Sandbox, owner: Owner, secrets: Values) -> None:
    """Ask the owner's provider whether it accepts these secrets, together with the owner's stored values."""
    choice = credentials.find_model(sandbox, owner.id) if owner.kind == "model" else None
    if owner.kind == "channel" and (channel := sandbox.plan.channel(owner.id)):
        manifest = channels.get_manifest(owner.name)
        values = {**channel_values.read_values(context.services, sandbox, channel), **secrets}
        if channel_values.is_complete(manifest, values):
            channel_secrets.verify(context, sandbox, manifest, values)
    elif context.verify and choice and isinstance(key := secrets[KEY], Secret):
        # Imported late, since `channels stop` loads this module and has to be quick.
        from portside.flows.credentials import model_facts

        model_facts.verify_key(context, sandbox, choice, key)


def format_replace_command(sandbox: Sandbox, owner: Owner) -> str:
    if owner.kind == "model" and (choice := credentials.find_model(sandbox, owner.id)):
        return credentials.format_model_command(sandbox.name, choice)
    return f"portside {'channels rotate' if owner.kind == 'channel' else 'secrets add'} {sandbox.name} {owner.id}"
