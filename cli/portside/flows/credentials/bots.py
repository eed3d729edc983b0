"""Records which bot a channel's credentials belong to, and deletes the files of a bot that is replaced."""

import re
import secrets
from collections.abc import Iterable

from portside import agents, channels
from portside.channels.base import Verification
from portside.domain.credentials import Owner, list_credentials
from portside.domain.sandbox import BotIdentity, Sandbox
from portside.domain.secret import Values
from portside.launch.channel_values import reveal_values
from portside.plan.accounts import list_siblings
from portside.plan.change import require_channel
from portside.plan.manifest import ChannelManifest
from portside.plan.types import Plan, split_account


def is_another_bot(sandbox: Sandbox, manifest: ChannelManifest, identity: str) -> bool:
    known = sandbox.record.bots.get(manifest.id)
    return bool(known and known.identity and identity and known.identity != identity)


def record_bot(
    sandbox: Sandbox, manifest: ChannelManifest, values: Values, result: Verification | None, *, same_secrets: bool
) -> Sandbox:
    """Record whose credentials these are. Another bot gets new placeholders, and none of the old bot's files."""
    known, texts = sandbox.record.bots.get(manifest.id), reveal_values(manifest, values)
    matches = (re.search(item.identity, texts[item.id]) for item in manifest.inputs if item.identity)
    identity, label = (result.identity, result.label) if result else ("", "")
    identity = identity or next((match[1] for match in matches if match), "")
    if known and (same_secrets or (identity and identity == known.identity)):
        verified = bool(result) or (same_secrets and known.verified)
        bot = BotIdentity(known.seed, identity or known.identity, label or known.label, verified)
        return sandbox.with_bot(manifest.id, bot)
    if is_another_bot(sandbox, manifest, identity):
        sandbox = queue_deletion(sandbox, [manifest.id])
    return sandbox.with_bot(manifest.id, BotIdentity(secrets.token_hex(8), identity, label, bool(result)))


def record_resupplied(before: Sandbox, after: Sandbox, owner: Owner, supplied: Values) -> Sandbox:
    """Record the bot of a channel whose missing secrets were supplied. It is the same bot if no known hash changed."""
    same = {ref for ref in list_credentials(before) if ref.hash} <= set(list_credentials(after))
    values = {**require_channel(after.plan, owner.id).values, **supplied}
    return record_bot(after, channels.get_manifest(owner.name), values, None, same_secrets=same)


def queue_deletion(sandbox: Sandbox, channel_ids: Iterable[str]) -> Sandbox:
    """Queue the deletion of each account's files, and with a channel's only account, of all the channel's."""
    if (agent := agents.find(sandbox.agent)) is None:
        return sandbox
    paths: list[str] = []
    for account in channel_ids:
        if list_siblings(sandbox.plan, account):
            paths += agent.account_paths(account)
        else:
            paths += [*agent.channel_paths(account), *agent.channel_paths(split_account(account)[0])]
    return sandbox.with_record(pending_deletions=tuple(dict.fromkeys((*sandbox.record.pending_deletions, *paths))))


def queue_dropped_files(sandbox: Sandbox, earlier: Plan) -> Sandbox:
    """Queue the deletion of the files of each channel that only the earlier plan has."""
    return queue_deletion(sandbox, [each.id for each in earlier.channels if not sandbox.plan.channel(each.id)])
