"""Admits and greets whoever presented an invite's code, going by what the proxy caught."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from portside import channels
from portside.channels.base import Approach, Notice
from portside.egress.policy import Catch
from portside.errors import Failure, ProviderFailure, RateLimited
from portside.flows.context import Context
from portside.flows.invites import admitted
from portside.flows.job import changing
from portside.flows.notices import PAUSES
from portside.flows.notices_choice import values_of
from portside.flows.readiness import await_channels
from portside.net import Http
from portside.plan.change import set_values
from portside.plan.invites import codes_in, open_invites
from portside.plan.sandbox import Invite, Sandbox
from portside.supervisor import surroundings

_LONGEST_PAUSE = 60


@dataclass(frozen=True)
class _Guest:
    invite: Invite
    approach: Approach


def settle(context: Context, sandbox_id: str, catches: list[Catch]) -> Iterator[str]:
    """Yield lines for the log."""
    sandbox = context.site.store.by_id(sandbox_id)
    if sandbox is None:
        return
    with changing(context, sandbox.name) as change:
        sandbox, guests = _with_guests(change.sandbox, catches)
        if not guests:
            yield "An invite's code admitted nobody: it was spent, or not in a new person's own direct message."
            return
        change.commit(sandbox)
        # A greeting asks for an answer, so it waits until the agent would take one.
        with suppress(Failure, OSError):
            if change.reload():
                # Any contact will do, since an agent that reloads may make no new call.
                await_channels(context, change.sandbox, {guest.invite.channel for guest in guests}, 0)
    for guest in guests:
        line = f"{guest.approach.sender} joined on {guest.invite.channel} by invite."
        try:
            _greet(context, sandbox, guest)
        except Failure as failure:
            line += f" The greeting did not reach them: {failure.message}"
        yield line


def _with_guests(sandbox: Sandbox, catches: list[Catch]) -> tuple[Sandbox, list[_Guest]]:
    guests = []
    for catch in catches:
        manifest = channels.manifest(catch.owner)
        allowlist = manifest.allowlist
        assert allowlist
        for approach in _approaches(sandbox, catch):
            listed, text = admitted(sandbox, manifest), approach.text.encode(errors="replace")
            # By when it came, since a rebuild may have held the lock for a while.
            standing = (each for each in open_invites(sandbox, catch.seen) if each.channel == manifest.id)
            invite = next((each for each in standing if codes_in(text, [each.code_hash])), None)
            # An owner who tries their own link does not spend it, and a guest never becomes the owner.
            is_new = listed and approach.sender not in listed and re.fullmatch(allowlist.pattern, approach.sender)
            if invite and is_new:
                plan = set_values(sandbox.plan, manifest, {allowlist.id: ",".join([*listed, approach.sender])})
                left = tuple(each for each in sandbox.record.invites if each != invite)
                sandbox = sandbox.with_plan(plan).with_record(invites=left)
                guests.append(_Guest(invite, approach))
    return sandbox, guests


def _approaches(sandbox: Sandbox, catch: Catch) -> Iterator[Approach]:
    bot = sandbox.record.bots.get(catch.owner)
    # A delivery of an unknown form presents nothing, and must not cost the others their turn.
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        yield from channels.behaviour(catch.owner).approaches(json.loads(catch.text), bot.identity if bot else "")


def _greet(context: Context, sandbox: Sandbox, guest: _Guest) -> None:
    behaviour, values = channels.behaviour(guest.invite.channel), values_of(context.site, sandbox, guest.invite.channel)
    http = Http(surroundings.uplink_of(context.site, sandbox))
    with suppress(ProviderFailure):
        behaviour.receive(http, values, guest.approach)
    notice = Notice(guest.approach.sender, f"You are in. Write here to talk to {sandbox.name}.", guest.invite.code_hash)
    for pause in (*PAUSES, None):
        try:
            behaviour.send(http, values, notice)
        except ProviderFailure as failure:
            if pause is None or not behaviour.may_retry(failure):
                raise
            asked = failure.retry_after if isinstance(failure, RateLimited) else 0
            time.sleep(min(max(pause, asked), _LONGEST_PAUSE))
        else:
            return
