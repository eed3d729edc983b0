"""`rotate` for a channel that is paired on the host. A scan may end the old token, so it is never taken back."""

import time
from collections.abc import Mapping

from portside.errors import MissingInput
from portside.flows import credentials, enrol, host
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.given import given_inputs
from portside.flows.readiness import await_channels, require_connected
from portside.plan.change import bind_secrets, set_values
from portside.plan.manifest import Manifest
from portside.supervisor import wiring


def wanted(context: Context, manifest: Manifest, stored: Mapping[str, str]) -> bool:
    """A new token in a variable needs no scan."""
    if manifest.auth_mode != "host-qr" or not context.verify:
        return False
    return given_inputs(context, manifest, manifest.secrets).items() <= stored.items()


def rotate(change: Change, manifest: Manifest, stored: dict[str, str]) -> bool:
    context = change.context
    if not context.prompter.can_show_code:
        raise MissingInput(enrol.lacking(context, manifest, {}))
    before = host.with_surroundings(change, change.sandbox)
    values = stored | enrol.scanned(context, before, manifest, stored)
    if values == stored:
        return False
    for item in manifest.secrets:
        change.keep(values[item.id])
    plan = bind_secrets(set_values(before.plan, manifest, values), manifest, values, "add-channel")
    since = time.time()
    target = credentials.with_bot(before.with_plan(plan), manifest, values, None, same_secrets=False)
    change.commit(target, [manifest.id])
    if credentials.is_another_bot(before, manifest, target.record.bots[manifest.id].identity):
        context.prompter.warn("That scan made another bot, and the old one stops answering.")
    proof = credentials.prove_scan(context, change.sandbox, manifest, values)
    change.commit(credentials.with_bot(change.sandbox, manifest, values, proof, same_secrets=True))
    if change.reload() and manifest.id in wiring.live_channels(context.site, change.sandbox):
        silent = await_channels(context, change.sandbox, [manifest.id], since)
        require_connected(context, list(silent.values()))
    return True
