"""Lists and replaces the references to a sandbox's credentials: the secrets of its channels, model and tools."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from portside.plan.change import require_channel
from portside.plan.compile import with_channel
from portside.plan.types import CredentialBinding

if TYPE_CHECKING:
    from portside.domain.sandbox import Sandbox

OwnerKind = Literal["channel", "model", "tool"]
MODEL_KEY_VARIABLE = "PORTSIDE_MODEL_KEY"


@dataclass(frozen=True)
class Owner:
    """The channel, model or tool that a credential belongs to."""

    kind: OwnerKind
    # A channel's id, `model`, or a tool key's variable.
    name: str
    # Which of several accounts or providers it is. Empty for the first.
    instance: str = ""

    @property
    def id(self) -> str:
        """The owner as the proxy's rules and events name it, such as `telegram` or `telegram:work`."""
        return f"{self.name}:{self.instance}" if self.instance else self.name

    def matches(self, only: "Owner | OwnerKind | None") -> bool:
        return only in (None, self, self.kind)


MODEL = Owner("model", "model")


@dataclass(frozen=True)
class CredentialRef:
    owner: Owner
    variable: str
    # Empty if it is unknown, as after some imports.
    hash: str = ""


def list_credentials(sandbox: "Sandbox") -> list[CredentialRef]:
    """Return every credential on record, whether or not its secret is in the store."""
    record = sandbox.record
    refs = [
        CredentialRef(Owner("channel", channel.id), binding.variable, binding.hash or "")
        for channel in sandbox.plan.channels
        for binding in channel.bindings
    ]
    if record.model and record.model.key_hash:
        refs.append(CredentialRef(MODEL, MODEL_KEY_VARIABLE, record.model.key_hash))
    refs += [CredentialRef(Owner("tool", key.variable), key.variable, key.hash) for key in record.tool_keys]
    return list(dict.fromkeys(refs))


def find_credential(sandbox: "Sandbox", owner: Owner, variable: str) -> CredentialRef:
    """Return the reference on record, or else one with no hash."""
    found = (ref for ref in list_credentials(sandbox) if (ref.owner, ref.variable) == (owner, variable))
    return next(found, CredentialRef(owner, variable))


def with_credential(sandbox: "Sandbox", ref: CredentialRef) -> "Sandbox":
    """Return the sandbox with the credential's hash replaced. The sandbox must have its owner."""
    record, plan = sandbox.record, sandbox.plan
    if ref.owner.kind == "tool":
        keys = (replace(key, hash=ref.hash) if key.variable == ref.variable else key for key in record.tool_keys)
        return sandbox.with_record(tool_keys=tuple(keys))
    if ref.owner.kind == "model":
        assert record.model
        verified = record.model.verified and record.model.key_hash == ref.hash
        return sandbox.with_record(model=replace(record.model, key_hash=ref.hash, verified=verified))
    channel = require_channel(plan, ref.owner.id)
    bindings = {each.variable: each for each in (*channel.bindings, CredentialBinding(ref.variable, ref.hash))}
    return sandbox.with_plan(with_channel(plan, replace(channel, bindings=tuple(bindings.values())), plan.workflow))


def mark_available(sandbox: "Sandbox", hashes: set[str]) -> "Sandbox":
    """Return the sandbox with a plan that says which of its secrets are in the store."""
    planned = tuple(
        replace(channel, bindings=tuple(replace(each, available=each.hash in hashes) for each in channel.bindings))
        for channel in sandbox.plan.channels
    )
    return sandbox.with_plan(replace(sandbox.plan, channels=planned))
