"""One bot answers from one sandbox. Each active channel makes claims, and equal claims conflict."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from portside.errors import Conflict
from portside.plan.manifest import Manifest
from portside.plan.sandbox import Sandbox

IDENTITY = "identity"
UNKNOWN = ""


@dataclass(frozen=True)
class Claim:
    channel: str
    # A credential's variable, an exclusive setting's id, or IDENTITY.
    key: str
    value: str


@dataclass(frozen=True)
class Clash:
    kind: Literal["matching-token", "unknown-token"]
    channel: str
    other: str
    key: str

    @property
    def message(self) -> str:
        if self.kind == "unknown-token":
            return f"Cannot tell whether {self.other} uses the same {self.channel} bot: one token is not known."
        what = "bot" if self.key == IDENTITY or self.key.isupper() else self.key
        return f"This {self.channel} {what} is already active in the sandbox {self.other}."

    def refusal(self) -> Conflict:
        return Conflict(
            self.message, f"Use another one, or free it with `portside channels stop {self.other} {self.channel}`."
        )


def claims_of(sandbox: Sandbox, manifests: Mapping[str, Manifest]) -> list[Claim]:
    claims = _claims(sandbox, manifests)
    if sandbox.job:
        # An undo goes back to the old bots, so they stay claimed until the job ends.
        before = sandbox.with_plan(sandbox.job.previous_plan).with_record(bots=sandbox.job.previous_record.bots)
        claims += _claims(before, manifests)
    return list(dict.fromkeys(claims))


def _claims(sandbox: Sandbox, manifests: Mapping[str, Manifest]) -> list[Claim]:
    claims = []
    for channel in sandbox.plan.active:
        hashes = {binding.variable: binding.hash for binding in channel.bindings}
        if manifest := manifests.get(channel.id):
            hashes = {item.variable: hashes.get(item.variable) for item in manifest.secrets}
            values = manifest.with_defaults(channel.values)
            claims += [Claim(channel.id, i.id, values[i.id]) for i in manifest.settings if i.exclusive and values[i.id]]
        claims += [Claim(channel.id, variable, value or UNKNOWN) for variable, value in hashes.items()]
        if (bot := sandbox.record.bots.get(channel.id)) and bot.identity:
            claims.append(Claim(channel.id, IDENTITY, bot.identity))
    return claims


# The other sandboxes with a claim of this channel and key, and of this value unless it is None.
Claimants = Callable[[str, str, str | None], list[str]]


def clashes(claims: Iterable[Claim], claimants: Claimants) -> list[Clash]:
    """At most one clash for each channel and other sandbox. A match outranks an unknown."""
    found: dict[tuple[str, str], Clash] = {}
    for claim in claims:
        for other in claimants(claim.channel, claim.key, None if claim.value == UNKNOWN else UNKNOWN):
            found.setdefault((claim.channel, other), Clash("unknown-token", claim.channel, other, claim.key))
        if claim.value != UNKNOWN:
            for other in claimants(claim.channel, claim.key, claim.value):
                found[claim.channel, other] = Clash("matching-token", claim.channel, other, claim.key)
    return list(found.values())
