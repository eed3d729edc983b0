"""Keeps a bot or a port from being active in two sandboxes. Each active channel makes claims; equal ones conflict."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from portside.domain.sandbox import Sandbox
from portside.errors import Conflict
from portside.plan.manifest import WEBHOOK_PORT, ChannelManifest

IDENTITY = "identity"
UNKNOWN = ""
# Stands for the channel in a second claim of each port, since all channels draw on the same ports.
_ANY_CHANNEL = ""


class PortTaken(Conflict):
    input_id = WEBHOOK_PORT

    def __init__(self, channel: str, port: str, holder: str) -> None:
        super().__init__(
            f"Port {port}, which {channel} would listen on, is already active in {holder}.",
            "Give this channel another port, or stop the one that has it.",
        )


@dataclass(frozen=True)
class Claim:
    channel: str
    # A credential's variable, an exclusive setting's id, or IDENTITY.
    key: str
    value: str


@dataclass(frozen=True)
class ClaimConflict:
    kind: Literal["matching-token", "unknown-token"]
    channel: str
    other: str
    key: str
    port: str = ""

    @property
    def summary(self) -> str:
        if self.port:
            return self.to_error().summary
        if self.kind == "unknown-token":
            return f"Cannot tell whether {self.other} uses the same {self.channel} bot: one token is not known."
        what = "bot" if self.key == IDENTITY or self.key.isupper() else self.key
        return f"This {self.channel} {what} is already active in the sandbox {self.other}."

    def to_error(self) -> Conflict:
        if self.port:
            return PortTaken(self.channel, self.port, f"the sandbox {self.other}")
        remedy = f"Use another one, or free it with `portside channels stop {self.other} {self.channel}`."
        return Conflict(self.summary, remedy)


def list_claims(sandbox: Sandbox, manifests: Mapping[str, ChannelManifest]) -> list[Claim]:
    claims = _list_plan_claims(sandbox, manifests)
    if sandbox.job:
        # An undo goes back to the old bots, so they stay claimed until the job ends.
        before = sandbox.with_plan(sandbox.job.previous_plan).with_record(bots=sandbox.job.previous_record.bots)
        claims += _list_plan_claims(before, manifests)
    return list(dict.fromkeys(claims))


def _list_plan_claims(sandbox: Sandbox, manifests: Mapping[str, ChannelManifest]) -> list[Claim]:
    ports = _get_ports(sandbox, manifests)
    claims = [Claim(owner, WEBHOOK_PORT, port) for key, port in ports.items() for owner in (key, _ANY_CHANNEL)]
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


def _get_ports(sandbox: Sandbox, manifests: Mapping[str, ChannelManifest]) -> dict[str, str]:
    return {
        channel.id: manifest.with_defaults(channel.values)[WEBHOOK_PORT]
        for channel in sandbox.plan.active
        if (manifest := manifests.get(channel.id)) and manifest.webhook_path
    }


def check_unique_ports(
    sandbox: Sandbox, manifests: Mapping[str, ChannelManifest], channel_ids: Collection[str]
) -> None:
    """Refuse a port that two channels of this sandbox use. Claims cover only conflicts between sandboxes."""
    ports = _get_ports(sandbox, manifests)
    for channel_id in channel_ids:
        for other, port in ports.items():
            if other != channel_id and port == ports.get(channel_id):
                raise PortTaken(channel_id, port, f"the sandbox {sandbox.name}, for {other}")


# Returns the other sandboxes with a claim of this channel and key, and of this value unless it is None.
FindClaimants = Callable[[str, str, str | None], list[str]]


def find_conflicts(claims: Iterable[Claim], find_claimants: FindClaimants) -> list[ClaimConflict]:
    """Return at most one conflict for each channel and other sandbox. A matching token outranks an unknown one."""
    found: dict[tuple[str, str], ClaimConflict] = {}
    for claim in claims:
        channel, key, value = claim.channel, claim.key, claim.value
        if key == WEBHOOK_PORT:
            for other in find_claimants(_ANY_CHANNEL, key, value) if channel != _ANY_CHANNEL else ():
                found[channel, other] = ClaimConflict("matching-token", channel, other, key, value)
            continue
        for other in find_claimants(channel, key, None if value == UNKNOWN else UNKNOWN):
            found.setdefault((channel, other), ClaimConflict("unknown-token", channel, other, key))
        for other in find_claimants(channel, key, value) if value != UNKNOWN else ():
            found[channel, other] = ClaimConflict("matching-token", channel, other, key)
    return list(found.values())
