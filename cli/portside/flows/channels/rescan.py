"""`rotate` for a channel that is paired on the host. A scan may end the old token, so it is never taken back."""

import time
from collections.abc import Mapping

from portside.errors import MissingInput
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.inputs import read_inputs
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.core.wait import require_connected, wait_for_channels
from portside.flows.credentials import channel_secrets, enroll
from portside.launch import channel_setup
from portside.plan.change import bind_secrets, set_values
from portside.plan.manifest import ChannelManifest


def is_needed(context: Context, manifest: ChannelManifest, stored: Mapping[str, str]) -> bool:
    """A new token in a variable needs no scan."""
    if manifest.auth_mode != "host-qr" or not context.verify:
        return False
    return read_inputs(context, manifest, manifest.secrets).items() <= stored.items()


def rotate(change: SandboxTransaction, manifest: ChannelManifest, stored: dict[str, str]) -> bool:
    context = change.context
    if not context.prompter.can_show_code:
        raise MissingInput(enroll.list_missing_inputs(context, manifest, {}))
    before = host.capture_env(change, change.sandbox)
    values = stored | enroll.scan_qr(context, before, manifest, stored)
    if values == stored:
        return False
    for item in manifest.secrets:
        change.put_secret(values[item.id])
    plan = bind_secrets(set_values(before.plan, manifest, values), manifest, values, "add-channel")
    since = time.time()
    target = channel_secrets.record_bot(before.with_plan(plan), manifest, values, None, same_secrets=False)
    change.commit(target, [manifest.id])
    if channel_secrets.is_another_bot(before, manifest, target.record.bots[manifest.id].identity):
        context.prompter.warn("That scan made another bot, and the old one stops answering.")
    proof = channel_secrets.verify_scan(context, change.sandbox, manifest, values)
    change.commit(channel_secrets.record_bot(change.sandbox, manifest, values, proof, same_secrets=True))
    if change.reload() and manifest.id in channel_setup.read_live_channels(context.services, change.sandbox):
        silent = wait_for_channels(context, change.sandbox, [manifest.id], since)
        require_connected(context, list(silent.values()))
    return True
