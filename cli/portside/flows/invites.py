"""`channels invite`: makes an invite, takes it back, and waits for its end."""

import secrets
import time
from dataclasses import dataclass, field

from portside import channels
from portside.channels.base import Invitation, Proof
from portside.errors import BadInput, Failure
from portside.flows import credentials
from portside.flows.context import Context
from portside.flows.job import changing
from portside.plan.change import require_channel
from portside.plan.invites import ALPHABET, LENGTH, PREFIX, lifetime, open_invites, without_invites
from portside.plan.manifest import Manifest
from portside.plan.sandbox import Invite, Sandbox
from portside.plan.types import hash_of
from portside.plan.values import ANYONE, split_ids
from portside.supervisor import wiring

_MOST_OPEN = 20
_LOOK_SECONDS = 0.2
# For a code that came at the last moment to be judged.
_GRACE_SECONDS = 3


@dataclass(frozen=True)
class Issued:
    sandbox: Sandbox
    invite: Invite
    code: str = field(repr=False)
    invitation: Invitation = field(repr=False)
    # Whether an agent is there for the code to be sent to.
    heard: bool


def admitted(sandbox: Sandbox, manifest: Manifest) -> list[str]:
    channel = sandbox.plan.channel(manifest.id)
    return split_ids(channel.values.get(manifest.allowlist.id, "")) if channel and manifest.allowlist else []


def issue(context: Context, name: str, channel_id: str, expires: str) -> Issued:
    manifest, seconds = channels.manifest(channel_id), lifetime(expires)
    with changing(context, name) as change:
        sandbox = change.sandbox
        values = _ready_values(context, sandbox, manifest)
        standing = open_invites(sandbox, time.time())
        if sum(each.channel == manifest.id for each in standing) >= _MOST_OPEN:
            raise Failure(
                f"{sandbox.name} already has {_MOST_OPEN} open invites on {manifest.name}.",
                f"`portside channels invite {sandbox.name} {manifest.id} --revoke` ends them.",
            )
        # A bot can be renamed, and its old name taken by somebody else.
        proof, known = credentials.prove(context, sandbox, manifest, values), sandbox.record.bots.get(manifest.id)
        proof = proof or (Proof(known.identity, known.label) if known else Proof("", ""))
        code = PREFIX + "".join(secrets.choice(ALPHABET) for _ in range(LENGTH))
        invite = Invite(manifest.id, hash_of(code), int(time.time()) + seconds)
        change.commit(sandbox.with_record(invites=(*standing, invite)))
        report = change.reload()
        heard = bool(report and report.agent != "failed")
        return Issued(change.sandbox, invite, code, channels.behaviour(manifest.id).invitation(code, proof), heard)


def _ready_values(context: Context, sandbox: Sandbox, manifest: Manifest) -> dict[str, str]:
    channel, target = require_channel(sandbox.plan, manifest.id), f"{sandbox.name} {manifest.id}"
    assert manifest.allowlist
    listed, setting = admitted(sandbox, manifest), f"portside channels set {target} {manifest.allowlist.variable}="
    if reason := channels.behaviour(manifest.id).cannot_invite:
        ids = ",".join([*(each for each in listed if each != ANYONE), "THEIR_ID"])
        raise BadInput(f"{manifest.name} takes no invites. {reason}", f"Add the person by id: `{setting}{ids}`")
    if channel.disabled:
        raise Failure(f"{manifest.name} is stopped on {sandbox.name}.", f"Run `portside channels start {target}`.")
    values = wiring.live_channels(context.site, sandbox).get(manifest.id)
    if values is None:
        step = "rotate" if channel.configured else "add"
        raise Failure(f"{manifest.name} is not set up on {sandbox.name}.", f"Run `portside channels {step} {target}`.")
    if ANYONE in listed:
        raise Failure(
            f"{sandbox.name} already answers anyone on {manifest.name}.",
            f"To admit people by invite, first narrow the list: `{setting}YOUR_ID`",
        )
    if not listed:
        raise Failure(
            f"{sandbox.name} has no owner on {manifest.name}, so the guest would become the owner.",
            f"Put yourself first: `{setting}YOUR_ID`",
        )
    return values


def revoke(context: Context, name: str, channel_id: str) -> int:
    """Return how many were open."""
    manifest = channels.manifest(channel_id)
    with changing(context, name) as change:
        require_channel(change.sandbox.plan, manifest.id)
        count = sum(each.channel == manifest.id for each in open_invites(change.sandbox, time.time()))
        change.commit(without_invites(change.sandbox, manifest.id))
        change.reload()
        return count


def await_guest(context: Context, issued: Issued) -> list[str]:
    """Who came in as the invite was spent. It only reads, so ending it changes nothing."""
    manifest, invite = channels.manifest(issued.invite.channel), issued.invite
    again = f"`portside channels invite {issued.sandbox.name} {manifest.id}` makes another."
    before = admitted(issued.sandbox, manifest)
    while time.time() < invite.expires + _GRACE_SECONDS:
        time.sleep(_LOOK_SECONDS)
        sandbox = context.site.store.by_id(issued.sandbox.id)
        listed = admitted(sandbox, manifest) if sandbox else []
        if sandbox is None or invite not in sandbox.record.invites:
            if guests := [each for each in listed if each not in before]:
                return guests
            raise Failure("Another command ended the invite before anybody used it.", again)
        before = listed
    raise Failure("The invite expired, and nobody has used it.", again)
