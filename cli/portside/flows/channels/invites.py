"""`channels invite`: creates and revokes invites, and waits for one to be used."""

import secrets
import time
from dataclasses import dataclass, field

from portside import channels
from portside.channels.base import InviteText, Verification
from portside.domain import groups
from portside.domain.invites import ALPHABET, LENGTH, PREFIX, drop_invites, list_open_invites, parse_lifetime
from portside.domain.sandbox import Invite, Sandbox
from portside.domain.secret import Values
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import channel_secrets
from portside.flows.deploy.upgrade import transaction
from portside.launch import channel_values
from portside.parsing.values import ANYONE
from portside.plan.change import require_channel
from portside.plan.manifest import ChannelManifest
from portside.plan.types import GroupRule, hash_text

_MAX_OPEN = 20
_POLL_SECONDS = 0.2
# The time to process a code that arrived just before the expiry.
_GRACE_SECONDS = 3
_ENDED = "Another command ended the invite before anybody used it."


@dataclass(frozen=True)
class CreatedInvite:
    sandbox: Sandbox
    invite: Invite
    code: str = field(repr=False)
    invitation: InviteText = field(repr=False)
    # Whether an agent is running to receive the code.
    agent_running: bool

    def to_json(self) -> dict[str, object]:
        text = {"link": self.invitation.link or None, "instruction": self.invitation.instruction}
        return {"channel": self.invite.channel, "code": self.code, **text, "expires": self.invite.expires}


def get_allowlist(sandbox: Sandbox, manifest: ChannelManifest) -> list[str]:
    channel = sandbox.plan.channel(manifest.id)
    return groups.get_allowlist(manifest, channel.values) if channel else []


def create(context: Context, name: str, channel_id: str, expires: str) -> CreatedInvite:
    manifest, seconds = channels.get_manifest(channel_id), parse_lifetime(expires)
    with transaction(context, name) as change:
        return issue(change, manifest, _require_invitable(context, change.sandbox, manifest), seconds)


def issue(
    change: SandboxTransaction, manifest: ChannelManifest, values: Values, seconds: int, group: GroupRule | None = None
) -> CreatedInvite:
    """Open a code that admits a person. With `group`, it lists a group, and replaces any earlier code that does."""
    sandbox, adapter = change.sandbox, channels.get_adapter(manifest.id)
    open_invites = list_open_invites(sandbox, time.time())
    if group:
        open_invites = [each for each in open_invites if not (each.group and each.channel == manifest.id)]
    elif sum(each.channel == manifest.id for each in open_invites) >= _MAX_OPEN:
        remedy = f"`portside channels invite {sandbox.name} {manifest.id} --revoke` ends them."
        raise Failure(f"{sandbox.name} already has {_MAX_OPEN} open invites on {manifest.name}.", remedy)
    # A bot can be renamed, and its old name taken by somebody else.
    bot, known = channel_secrets.verify(change.context, sandbox, manifest, values), sandbox.record.bots.get(manifest.id)
    bot = bot or (Verification(known.identity, known.label) if known else Verification("", ""))
    code = PREFIX + "".join(secrets.choice(ALPHABET) for _ in range(LENGTH))
    invite = Invite(manifest.id, hash_text(code), int(time.time()) + seconds, group)
    change.commit(sandbox.with_record(invites=(*open_invites, invite)))
    status = change.reload()
    text = adapter.format_group_code(code, bot) if group else adapter.format_invite(code, bot)
    return CreatedInvite(change.sandbox, invite, code, text, bool(status and status.agent != "failed"))


def require_live(context: Context, sandbox: Sandbox, manifest: ChannelManifest) -> Values:
    """Return the values of a channel on which a code can arrive."""
    channel, target = require_channel(sandbox.plan, manifest.id), f"{sandbox.name} {manifest.id}"
    if channel.disabled:
        raise Failure(f"{manifest.name} is stopped on {sandbox.name}.", f"Run `portside channels start {target}`.")
    values = channel_values.read_live_channels(context.services, sandbox).get(manifest.id)
    if values is None:
        step = "rotate" if channel.configured else "add"
        raise Failure(f"{manifest.name} is not set up on {sandbox.name}.", f"Run `portside channels {step} {target}`.")
    return values


def _require_invitable(context: Context, sandbox: Sandbox, manifest: ChannelManifest) -> Values:
    target = f"{sandbox.name} {require_channel(sandbox.plan, manifest.id).id}"
    assert manifest.allowlist
    listed, setting = get_allowlist(sandbox, manifest), f"portside channels set {target} {manifest.allowlist.variable}="
    if reason := channels.get_adapter(manifest.id).no_invite_reason:
        ids = ",".join([*(each for each in listed if each != ANYONE), "THEIR_ID"])
        raise UsageError(f"{manifest.name} takes no invites. {reason}", f"Add the person by id: `{setting}{ids}`")
    values = require_live(context, sandbox, manifest)
    if ANYONE in listed:
        remedy = f"To admit people by invite, first narrow the list: `{setting}YOUR_ID`"
        raise Failure(f"{sandbox.name} already answers anyone on {manifest.name}.", remedy)
    if not listed:
        remedy = f"Put yourself first: `{setting}YOUR_ID`"
        raise Failure(f"{sandbox.name} has no owner on {manifest.name}, so the guest would become the owner.", remedy)
    return values


def revoke(context: Context, name: str, channel_id: str) -> int:
    """Revoke the channel's invites, and return how many were open."""
    manifest = channels.get_manifest(channel_id)
    with transaction(context, name) as change:
        require_channel(change.sandbox.plan, manifest.id)
        count = sum(each.channel == manifest.id for each in list_open_invites(change.sandbox, time.time()))
        change.commit_and_reload(drop_invites(change.sandbox, manifest.id))
        return count


def wait_for_guest(context: Context, created: CreatedInvite) -> list[str]:
    """Wait for the invite to be used, and return who was admitted."""
    manifest = channels.get_manifest(created.invite.channel)
    again = f"`portside channels invite {created.sandbox.name} {manifest.id}` makes another."
    before, after = (get_allowlist(each, manifest) for each in wait_until_spent(context, created, again))
    if guests := [each for each in after if each not in before]:
        return guests
    raise Failure(_ENDED, again)


def wait_until_spent(context: Context, created: CreatedInvite, remedy: str) -> tuple[Sandbox, Sandbox]:
    """Return the sandbox just before and after its invite went. It only reads, so it is safe to interrupt."""
    before = created.sandbox
    while time.time() < created.invite.expires + _GRACE_SECONDS:
        time.sleep(_POLL_SECONDS)
        sandbox = context.services.store.find_by_id(before.id)
        if sandbox is None:
            raise Failure(_ENDED, remedy)
        if created.invite not in sandbox.record.invites:
            return before, sandbox
        before = sandbox
    raise Failure("The invite expired, and nobody has used it.", remedy)
