"""Pairs the channels whose keys only the agent can hold. The record is updated from the keys in the sandbox."""

import math
import tarfile
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress

from portside import agents, channels
from portside.domain.sandbox import BotIdentity, Sandbox
from portside.errors import AgentFailure, Conflict, Failure
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import not_paired_error, wait_for_channels
from portside.flows.credentials.pairing_protocol import PairingStatus, run_step
from portside.launch import channel_values
from portside.plan.manifest import ChannelManifest
from portside.supervisor.client import observe
from portside.supervisor.client.observe import is_unpaired

_DISCONNECT_TIMEOUT = 30


def list_missing_inputs(context: Context, sandbox: Sandbox, channel_ids: Collection[str]) -> list[str]:
    """Return the flags that a command with no terminal needs in order to pair these channels."""
    return [
        f"--qr-file (to scan the {channels.get_manifest(channel_id).name} code)"
        for channel_id in channel_ids
        if not context.prompter.can_show_code
        if is_unpaired(sandbox, channel_id) and not has_lost_keys(sandbox, channel_id)
        if not _has_files(context, sandbox, channel_id)
    ]


def has_lost_keys(sandbox: Sandbox, channel_id: str) -> bool:
    """Return True if the channel was paired, then restored without its keys. The other channels must still start."""
    bot = sandbox.record.bots.get(channel_id)
    return bool(is_unpaired(sandbox, channel_id) and bot and bot.label)


def _has_files(context: Context, sandbox: Sandbox, channel_id: str) -> bool:
    """Return True if the home has files of the channel. An import or a killed scan leaves unrecorded keys."""
    if sandbox.revision == 0 or not sandbox.is_provisioned:
        return False
    paths = agents.get(sandbox.agent).channel_paths(channel_id)
    with suppress(Failure, tarfile.TarError), tempfile.TemporaryFile() as listing:
        context.services.engine(sandbox).export_state(sandbox.instance, paths, listing, since=math.inf)
        listing.seek(0)
        with tarfile.open(fileobj=listing, mode="r:") as archive:
            return any(member.isfile() for member in archive)
    return False


def pair_pending(
    change: SandboxTransaction, channel_ids: Collection[str], failures: dict[str, Failure]
) -> dict[str, Failure]:
    """Pair each of these channels that needs it, while the agent runs. Return the updated `failures`."""
    failures = dict(failures)
    for channel in channel_values.list_supported(change.sandbox):
        manifest = channels.get_manifest(channel.id)
        if not (manifest.pairs_in_sandbox and channel.id in channel_ids):
            continue
        before = change.sandbox.record.bots.get(channel.id)
        try:
            _pair_or_skip(change, manifest)
        except AgentFailure:
            raise
        except Failure as failure:
            failures[channel.id] = failure
        else:
            if change.sandbox.record.bots.get(channel.id) != before:
                failures.pop(channel.id, None)
    return failures


def _pair_or_skip(change: SandboxTransaction, manifest: ChannelManifest) -> None:
    prompter, name = change.context.prompter, change.sandbox.name
    while True:
        try:
            pair(change, manifest)
            return
        except Failure as failure:
            if isinstance(failure, AgentFailure) or not prompter.interactive:
                raise
            change.context.warn(failure if isinstance(failure, Conflict) else failure.reword(remedy=""))
        if prompter.choose("What now?", {"retry": "Try again", "skip": f"Skip {manifest.name} for now"}) == "skip":
            if is_unpaired(change.sandbox, manifest.id):
                change.context.warn(not_paired_error(name, manifest))
                return
            raise Failure(f"{manifest.name} is paired, and not connected.", f"See `portside logs {name}`.")


def pair(change: SandboxTransaction, manifest: ChannelManifest, *, force: bool = False) -> None:
    """Pair the channel unless it is paired. With `force`, the old keys work until the new scan is complete."""
    context = change.context
    keys = run_step(context, change.sandbox, manifest.id, "check")
    if keys.state == "unpaired":
        _record_account(change, manifest, "")
    if _needs_scan(change, manifest, keys, force=force):
        keys = _scan(change, manifest)
    if keys.state == "scanned":
        change.refuse_conflicts(_with_account(change.sandbox, manifest, keys.account), [manifest.id])
        _disconnect(change, manifest)
        keys = run_step(context, change.sandbox, manifest.id, "adopt")
    if keys.state != "paired":
        raise not_paired_error(change.sandbox.name, manifest)
    since = time.time()
    if _record_account(change, manifest, keys.account):
        context.prompter.done(f"{manifest.name}: paired with {keys.account}")
        awaited = [manifest.id] if context.verify else []
        for failure in wait_for_channels(context, change.sandbox, awaited, since).values():
            raise failure


def _needs_scan(change: SandboxTransaction, manifest: ChannelManifest, keys: PairingStatus, *, force: bool) -> bool:
    if keys.state != "scanned":
        return force or keys.state == "unpaired"
    try:
        change.refuse_conflicts(_with_account(change.sandbox, manifest, keys.account), [manifest.id])
    except Conflict:
        # A waiting scan that cannot be used must not block the scan of another account.
        return change.context.prompter.can_show_code
    return False


def _scan(change: SandboxTransaction, manifest: ChannelManifest) -> PairingStatus:
    prompter, form = change.context.prompter, channels.get_adapter(manifest.id).pairing
    assert form
    if not prompter.can_show_code:
        raise not_paired_error(change.sandbox.name, manifest)
    prompter.say(f"Asking {manifest.name} for a code.")
    with prompter.showing_code(form.caption) as show:
        return run_step(change.context, change.sandbox, manifest.id, "scan", show)


def _disconnect(change: SandboxTransaction, manifest: ChannelManifest) -> None:
    """Wait for the agent to disconnect the channel. A running client would overwrite the new keys with its old ones."""
    context = change.context
    _record_account(change, manifest, "")
    wait_for_channels(context, change.sandbox, (), 0)
    deadline = time.monotonic() + _DISCONNECT_TIMEOUT
    services, sandbox, name = context.services, change.sandbox, change.sandbox.name
    while (health := (observe.get_health(services, sandbox) or {}).get(manifest.id)) and health.connected:
        if time.monotonic() > deadline:
            remedy = f"The scan is saved. Run `portside stop {name}`, then `portside start {name}`."
            raise Failure(f"The agent is still using its old {manifest.name} keys.", remedy)
        time.sleep(0.25)


def _with_account(sandbox: Sandbox, manifest: ChannelManifest, account: str) -> Sandbox:
    known = sandbox.record.bots.get(manifest.id)
    if account == (known.identity if known else ""):
        return sandbox
    return sandbox.with_bot(manifest.id, BotIdentity(account, account, account, verified=bool(account)))


def _record_account(change: SandboxTransaction, manifest: ChannelManifest, account: str) -> bool:
    """Record the account, and return True if that changed it. The agent runs the channel only while there is one."""
    changed = change.commit(_with_account(change.sandbox, manifest, account), [manifest.id] if account else [])
    if changed:
        change.reload()
    return changed
