"""Tells the proxy which invite codes to look for, and where."""

import re
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from portside import channels
from portside.domain.invites import list_open_invites
from portside.domain.sandbox import Invite, Sandbox
from portside.egress.policy import InviteWatch


def build_watches(sandbox: Sandbox, live: Collection[str]) -> tuple[InviteWatch, ...]:
    invites = list_open_invites(sandbox, time.time())
    return tuple(_build_watch(sandbox, invite) for invite in invites if invite.channel in live)


def _build_watch(sandbox: Sandbox, invite: Invite) -> InviteWatch:
    manifest, channel = channels.get_manifest(invite.channel), sandbox.plan.channel(invite.channel)
    assert channel
    server = next((channel.values.get(item.id, "") for item in manifest.settings if item.server), "")
    path = manifest.inbox_path and re.escape(urlsplit(server).path) + manifest.inbox_path
    return InviteWatch(invite.channel, invite.code_hash, invite.expires, path, manifest.inbox_sockets)
