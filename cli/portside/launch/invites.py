"""Tells the proxy which codes of invites and of questions to look for, and where."""

import re
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from portside import channels
from portside.domain import approvals
from portside.domain.invites import list_open_invites
from portside.domain.sandbox import Sandbox
from portside.egress.policy import InviteWatch


def build_watches(sandbox: Sandbox, live: Collection[str]) -> tuple[InviteWatch, ...]:
    invites = (each for each in list_open_invites(sandbox, time.time()) if each.channel in live)
    watches = (_build_watch(sandbox, each.channel, each.code_hash, each.expires) for each in invites)
    return *watches, *_watch_questions(sandbox, live)


def _watch_questions(sandbox: Sandbox, live: Collection[str]) -> Iterator[InviteWatch]:
    """An answered question is watched too, since a provider may deliver its answer again."""
    for question in approvals.list_recent(sandbox, time.time()):
        for channel in sandbox.plan.active:
            if channel.id in question.channels and channel.id in live:
                watch = _build_watch(sandbox, channel.id, question.code_hash, question.asked_at + approvals.LIFETIME)
                owner = channels.get_adapter(channel.id).get_owner(channel.values)
                yield replace(watch, sender=owner, messages=channels.get_manifest(channel.id).inbox_messages)


def _build_watch(sandbox: Sandbox, channel_id: str, code_hash: str, expires: float) -> InviteWatch:
    manifest, channel = channels.get_manifest(channel_id), sandbox.plan.channel(channel_id)
    assert channel
    server = next((channel.values.get(item.id, "") for item in manifest.settings if item.server), "")
    path = manifest.inbox_path and re.escape(urlsplit(server).path) + manifest.inbox_path
    sockets, payload_field = manifest.inbox_sockets, manifest.inbox_payload_field
    return InviteWatch(channel_id, code_hash, expires, path, sockets, payload_field=payload_field)
