"""Chooses the channels that carry a sandbox's notices, and checks whether each can send."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from portside import channels
from portside.domain.runs import RunKind
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.launch import channel_values
from portside.services import Services
from portside.store import DamagedSubscription
from portside.supervisor.client import control

NotifyState = Literal["ready", "stopped", "no token", "no owner", "unfinished", "absent", "unable"]
# These states end without a change to the channel's settings, so such a channel may be chosen.
_TEMPORARY_STATES = ("stopped", "no token")


@dataclass(frozen=True)
class NotifyStatus:
    state: NotifyState
    reason: str = ""
    remedy: str = ""

    @property
    def ready(self) -> bool:
        return self.state == "ready"


def load_values(services: Services, sandbox: Sandbox, channel_id: str) -> dict[str, str]:
    channel = sandbox.plan.channel(channel_id)
    assert channel
    values = channel_values.read_values(services, sandbox, channel)
    return channel_values.reveal_values(channels.get_manifest(channel_id), values)


def get_status(services: Services, sandbox: Sandbox, channel_id: str) -> NotifyStatus:
    """Return whether the channel can send a notice, without calling its provider."""
    manifest, channel = channels.load_manifests().get(channel_id), sandbox.plan.channel(channel_id)
    name, target = sandbox.name, f"{sandbox.name} {channel_id}"
    another = f"Choose another channel: `portside notify list {name}` shows which can."
    if manifest is None:
        return NotifyStatus("unable", f"Portside has no channel named {channel_id}.", another)
    adapter = channels.get_adapter(channel_id)
    if adapter.no_send_reason:
        return NotifyStatus("unable", f"{manifest.name} cannot send notices. {adapter.no_send_reason}", another)
    add = f"Run `portside channels add {target}`."
    if channel is None:
        return NotifyStatus("absent", f"{name} has no {manifest.name} channel.", add)
    if not channel.configured:
        return NotifyStatus("unfinished", f"The setup of {manifest.name} is unfinished.", add)
    values = load_values(services, sandbox, channel_id)
    if not adapter.get_owner(values):
        key = manifest.allowlist.variable if manifest.allowlist else "KEY"
        reason = f"{manifest.name} has no owner to notify: its allowlist names nobody."
        return NotifyStatus("no owner", reason, f"Put yourself first in it: `portside channels set {target} {key}=ID`.")
    if channel.disabled:
        return NotifyStatus("stopped", f"{manifest.name} is stopped.", f"`portside channels start {target}` starts it.")
    if not all(values[item.id] for item in manifest.inputs if item.required):
        remedy = f"Give it with `portside channels rotate {target}`."
        return NotifyStatus("no token", f"The token of {manifest.name} is missing.", remedy)
    return NotifyStatus("ready")


def list_ready(services: Services, sandbox: Sandbox) -> list[str]:
    """Return the channels that can send, in menu order."""
    own = channels.sort_accounts(channel.id for channel in sandbox.plan.channels)
    return [each for each in own if get_status(services, sandbox, each).ready]


def list_recipients(services: Services, sandbox: Sandbox, kind: RunKind) -> Sequence[str]:
    """Return the channels that tell the owner of such a run. With no choice made, alerts go to all that can send."""
    chosen = services.store.notices.get_subscription(sandbox.id)
    if chosen is None:
        return list_ready(services, sandbox) if kind == "alert" else ()
    return chosen


def warn_if_silenced(context: Context, sandbox: Sandbox) -> None:
    with suppress(DamagedSubscription):
        chosen = context.services.store.notices.get_subscription(sandbox.id)
        if chosen and not any(get_status(context.services, sandbox, each).ready for each in chosen):
            remedy = f"`portside notify list {sandbox.name}` shows which can."
            context.prompter.warn("No channel that was chosen for notices can send them now.", remedy)


def set_channels(context: Context, name: str, raw_ids: Sequence[str]) -> tuple[tuple[str, ...], bool]:
    """Choose the channels that carry notices, or none. Return their ids, and whether that is a change.

    Saving takes no change lock, so it works during a rebuild.
    """
    services = context.services
    sandbox = services.store.get(name)
    parts = (part for each in raw_ids for part in each.strip(",").split(","))
    wanted = tuple(dict.fromkeys(channels.get_manifest(part).id for part in parts))
    statuses = [get_status(services, sandbox, channel_id) for channel_id in wanted]
    for status in statuses:
        if not status.ready and status.state not in _TEMPORARY_STATES:
            raise UsageError(status.reason, status.remedy)
    before = None
    with suppress(DamagedSubscription):
        before = services.store.notices.get_subscription(sandbox.id)
    if wanted != before:
        since = services.store.notices.get_subscribed_at(sandbox.id) if before else None
        starts = [run.started for run in services.store.runs.list_for(sandbox.id) if run.status == "running"]
        try:
            services.store.notices.subscribe(sandbox.id, wanted, since or min([time.time(), *starts]))
        except Failure:
            # If the sandbox was destroyed meanwhile, this raises a clearer error.
            services.store.get(name)
            raise
    for status in statuses:
        if not status.ready:
            context.prompter.warn(f"{status.reason} Meanwhile it sends nothing.", status.remedy)
    if control.is_outdated(services, sandbox):
        from portside.flows.deploy.upgrade import transaction

        # An outdated supervisor may be unable to send alerts. A transaction replaces it.
        with transaction(context, name):
            pass
    return wanted, wanted != before


def build_report(services: Services, sandbox: Sandbox) -> dict[str, Any]:
    """Return the report of `notify list`, with the chosen channels first."""
    chosen = services.store.notices.get_subscription(sandbox.id)
    rows = []
    for channel_id in dict.fromkeys([*(chosen or ()), *(each.id for each in sandbox.plan.channels)]):
        status = get_status(services, sandbox, channel_id)
        owner = ""
        if status.ready or status.state in _TEMPORARY_STATES:
            owner = channels.get_adapter(channel_id).get_owner(load_values(services, sandbox, channel_id))
        row = {"id": channel_id, "chosen": channel_id in (chosen or ()), "state": status.state, "owner": owner}
        rows.append(row | {"reason": status.reason, "remedy": status.remedy})
    choice = "set" if chosen else "never set" if chosen is None else "cleared"
    return {"sandbox": sandbox.name, "choice": choice, "channels": rows}
