"""Which of a sandbox's channels carry its notices, and whether each could do so now."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from portside import channels
from portside.errors import BadInput, Failure
from portside.flows.context import Context
from portside.plan.runs import Kind
from portside.plan.sandbox import Sandbox
from portside.store import DamagedChoice
from portside.supervisor import wiring
from portside.supervisor.site import Site

State = Literal["ready", "stopped", "no token", "no owner", "unfinished", "absent", "unable"]
# These pass without a change to the channel's settings, so such a channel may be chosen.
_PASSING = ("stopped", "no token")


@dataclass(frozen=True)
class Standing:
    state: State
    reason: str = ""
    remedy: str = ""

    @property
    def ready(self) -> bool:
        return self.state == "ready"


def values_of(site: Site, sandbox: Sandbox, channel_id: str) -> dict[str, str]:
    channel = sandbox.plan.channel(channel_id)
    assert channel
    return channels.manifest(channel_id).with_defaults(wiring.stored_values(site, sandbox, channel))


def standing_of(site: Site, sandbox: Sandbox, channel_id: str) -> Standing:
    """From the store alone: no provider is asked."""
    manifest, channel = channels.manifests().get(channel_id), sandbox.plan.channel(channel_id)
    name, target = sandbox.name, f"{sandbox.name} {channel_id}"
    another = f"Choose another channel: `portside notify list {name}` shows which can."
    if manifest is None:
        return Standing("unable", f"Portside has no channel named {channel_id}.", another)
    behaviour = channels.behaviour(channel_id)
    if behaviour.cannot_send:
        return Standing("unable", f"{manifest.name} cannot send notices. {behaviour.cannot_send}", another)
    add = f"Run `portside channels add {target}`."
    if channel is None:
        return Standing("absent", f"{name} has no {manifest.name} channel.", add)
    if not channel.configured:
        return Standing("unfinished", f"The enrolment of {manifest.name} is unfinished.", add)
    values = values_of(site, sandbox, channel_id)
    if not behaviour.owner(values):
        key = manifest.allowlist.variable if manifest.allowlist else "KEY"
        reason = f"{manifest.name} has no owner to tell: its allowlist names nobody."
        return Standing("no owner", reason, f"Put yourself first in it: `portside channels set {target} {key}=ID`.")
    if channel.disabled:
        return Standing("stopped", f"{manifest.name} is stopped.", f"`portside channels start {target}` starts it.")
    if not all(values[item.id] for item in manifest.inputs if item.required):
        remedy = f"Give it with `portside channels rotate {target}`."
        return Standing("no token", f"The token of {manifest.name} is missing.", remedy)
    return Standing("ready")


def ready_channels(site: Site, sandbox: Sandbox) -> list[str]:
    """In menu order."""
    own = filter(sandbox.plan.channel, channels.manifests())
    return [each for each in own if standing_of(site, sandbox, each).ready]


def recipients(site: Site, sandbox: Sandbox, kind: Kind) -> Sequence[str]:
    """Return the channels that tell the owner of such a run. With no choice made, alerts go to all that can send."""
    chosen = site.store.notices.choice(sandbox.id)
    if chosen is None:
        return ready_channels(site, sandbox) if kind == "alert" else ()
    return chosen


def warn_if_silenced(context: Context, sandbox: Sandbox) -> None:
    with suppress(DamagedChoice):
        chosen = context.site.store.notices.choice(sandbox.id)
        if chosen and not any(standing_of(context.site, sandbox, each).ready for each in chosen):
            remedy = f"`portside notify list {sandbox.name}` shows which can."
            context.prompter.warn("No channel that was chosen for notices can send them now.", remedy)


def choose(context: Context, name: str, typed: Sequence[str]) -> tuple[tuple[str, ...], bool]:
    """Replace the choice, or with no channel clear it. Return it, and whether it changed.

    It takes no change lock, so that it can be made while a rebuild is under way.
    """
    site = context.site
    sandbox = site.store.get(name)
    wanted = tuple(dict.fromkeys(channels.manifest(part).id for each in typed for part in each.strip(",").split(",")))
    standings = [standing_of(site, sandbox, channel_id) for channel_id in wanted]
    for standing in standings:
        if not standing.ready and standing.state not in _PASSING:
            raise BadInput(standing.reason, standing.remedy)
    before = None
    with suppress(DamagedChoice):
        before = site.store.notices.choice(sandbox.id)
    if wanted != before:
        since = site.store.notices.since(sandbox.id) if before else None
        under_way = [run.started for run in site.store.runs.of(sandbox.id) if run.status == "running"]
        try:
            site.store.notices.choose(sandbox.id, wanted, since or min([time.time(), *under_way]))
        except Failure:
            # It may have been destroyed meanwhile, which this says better.
            site.store.get(name)
            raise
    for standing in standings:
        if not standing.ready:
            context.prompter.warn(f"{standing.reason} Meanwhile it sends nothing.", standing.remedy)
    return wanted, wanted != before


def report(site: Site, sandbox: Sandbox) -> dict[str, Any]:
    """The chosen channels first, then the sandbox's others."""
    chosen = site.store.notices.choice(sandbox.id)
    rows = []
    for channel_id in dict.fromkeys([*(chosen or ()), *(each.id for each in sandbox.plan.channels)]):
        standing = standing_of(site, sandbox, channel_id)
        told = standing.ready or standing.state in _PASSING
        rows.append(
            {
                "id": channel_id,
                "chosen": channel_id in (chosen or ()),
                "state": standing.state,
                "owner": channels.behaviour(channel_id).owner(values_of(site, sandbox, channel_id)) if told else "",
                "reason": standing.reason,
                "remedy": standing.remedy,
            }
        )
    choice = "set" if chosen else "never set" if chosen is None else "cleared"
    return {"sandbox": sandbox.name, "choice": choice, "channels": rows}
