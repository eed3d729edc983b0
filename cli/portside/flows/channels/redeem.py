"""Admits and greets whoever presented an invite's code, going by what the proxy caught."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from portside import channels
from portside.channels.base import DirectMessage, Notice
from portside.domain.invites import find_codes, list_open_invites
from portside.domain.sandbox import Invite, Sandbox
from portside.egress.policy import InviteMatch
from portside.errors import Failure, ProviderFailure, RateLimited
from portside.flows.channels.invites import get_allowlist
from portside.flows.core.context import Context
from portside.flows.core.wait import wait_for_channels
from portside.flows.deploy.upgrade import transaction
from portside.flows.notifications.send import RETRY_DELAYS
from portside.flows.notifications.subscriptions import load_values
from portside.launch import host_env
from portside.net.client import Http
from portside.plan.change import set_values

_MAX_RETRY_DELAY = 60


@dataclass(frozen=True)
class _InvitedGuest:
    invite: Invite
    message: DirectMessage


def redeem(context: Context, sandbox_id: str, matches: list[InviteMatch]) -> Iterator[str]:
    """Yield lines for the log."""
    sandbox = context.services.store.find_by_id(sandbox_id)
    if sandbox is None:
        return
    with transaction(context, sandbox.name) as change:
        sandbox, guests = _admit_guests(change.sandbox, matches)
        if not guests:
            yield "An invite's code admitted nobody: it was spent, or not in a new person's own direct message."
            return
        change.commit(sandbox)
        # A greeting asks for an answer, so it waits until the agent would take one.
        with suppress(Failure, OSError):
            if change.reload():
                # Any contact will do, since an agent that reloads may make no new call.
                wait_for_channels(context, change.sandbox, {guest.invite.channel for guest in guests}, 0)
    for guest in guests:
        line = f"{guest.message.sender} joined on {guest.invite.channel} by invite."
        try:
            _greet(context, sandbox, guest)
        except Failure as failure:
            line += f" The greeting did not reach them: {failure.message}"
        yield line


def _admit_guests(sandbox: Sandbox, matches: list[InviteMatch]) -> tuple[Sandbox, list[_InvitedGuest]]:
    guests = []
    for catch in matches:
        manifest = channels.get_manifest(catch.owner)
        allowlist = manifest.allowlist
        assert allowlist
        for approach in _parse_messages(sandbox, catch):
            listed, text = get_allowlist(sandbox, manifest), approach.text.encode(errors="replace")
            # By when it came, since a rebuild may have held the lock for a while.
            standing = (each for each in list_open_invites(sandbox, catch.seen_at) if each.channel == manifest.id)
            invite = next((each for each in standing if find_codes(text, [each.code_hash])), None)
            # An owner who tries their own link does not spend it, and a guest never becomes the owner.
            is_new = listed and approach.sender not in listed and re.fullmatch(allowlist.pattern, approach.sender)
            if invite and is_new:
                plan = set_values(sandbox.plan, manifest, {allowlist.id: ",".join([*listed, approach.sender])})
                left = tuple(each for each in sandbox.record.invites if each != invite)
                sandbox = sandbox.with_plan(plan).with_record(invites=left)
                guests.append(_InvitedGuest(invite, approach))
    return sandbox, guests


def _parse_messages(sandbox: Sandbox, match: InviteMatch) -> Iterator[DirectMessage]:
    bot = sandbox.record.bots.get(match.owner)
    # A delivery of an unknown form presents nothing, and must not cost the others their turn.
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        yield from channels.get_adapter(match.owner).parse_direct_messages(
            json.loads(match.text), bot.identity if bot else ""
        )


def _greet(context: Context, sandbox: Sandbox, guest: _InvitedGuest) -> None:
    behaviour, values = (
        channels.get_adapter(guest.invite.channel),
        load_values(context.services, sandbox, guest.invite.channel),
    )
    http = Http(host_env.get_proxy_settings(context.services, sandbox))
    with suppress(ProviderFailure):
        behaviour.accept_guest(http, values, guest.message)
    notice = Notice(guest.message.sender, f"You are in. Write here to talk to {sandbox.name}.", guest.invite.code_hash)
    for pause in (*RETRY_DELAYS, None):
        try:
            behaviour.send(http, values, notice)
        except ProviderFailure as failure:
            if pause is None or not behaviour.may_retry(failure):
                raise
            asked = failure.retry_after if isinstance(failure, RateLimited) else 0
            time.sleep(min(max(pause, asked), _MAX_RETRY_DELAY))
        else:
            return
