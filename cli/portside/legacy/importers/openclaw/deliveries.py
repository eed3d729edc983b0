"""Reports the chats that reminders and heartbeats post to, and that the proxy would not let the bot write in."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from portside.domain.groups import get_allowlist
from portside.errors import Failure
from portside.legacy.importers.base import NAME_SLOT
from portside.legacy.importers.openclaw.accounts import Accounts, ChannelAccount, find_account
from portside.legacy.importers.openclaw.layout import read_agent_entries
from portside.legacy.importers.openclaw.state_db import SHARED_DATABASE, parse_object, read_rows
from portside.legacy.importers.reading import read_json5
from portside.legacy.importers.values import to_list, to_text
from portside.parsing.json_fields import get_dict
from portside.parsing.values import ANYONE
from portside.plan.groups import find_applied_rule
from portside.plan.types import PlannedChannel
from portside.store import ForeignDatabase

# A chat's id, as in `telegram:group:-100123:topic:7`.
_CHAT = re.compile(r"(?:[a-z]+:)*(-?[0-9]+)(?::.*)?")


def report_closed_chats(accounts: Accounts, planned: Sequence[PlannedChannel]) -> None:
    active = {channel.id: channel for channel in planned if channel.active}
    for key, siblings in accounts.items():
        for channel, target in _list_targets(siblings[0]) if siblings[0].manifest.audience else ():
            account = find_account(accounts, key, target.get("accountId")) or siblings[0]
            chat = _CHAT.fullmatch(to_text(target.get("to")))
            is_ours = channel == key and account.id in active
            if chat and is_ours and (remedy := _find_remedy(account, active[account.id], chat[1])):
                text = f"A reminder or heartbeat posts to the chat {chat[1]}, which only an open network admits."
                account.config.skip(f"{text} To allow it, which also answers people there: {remedy}.", account.id)


def _list_targets(account: ChannelAccount) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the channel and the delivery settings of each heartbeat, and of each reminder that is on."""
    config = account.config
    for agent in (get_dict(config.document, "agents", "defaults"), *read_agent_entries(config.document).values()):
        heartbeat = get_dict(agent, "heartbeat")
        yield heartbeat.get("target"), heartbeat
    jobs = []
    # OlderFiles reports a file that cannot be read.
    with suppress(Failure):
        if (path := config.state_dir / "cron/jobs.json").is_file():
            jobs = to_list(get_dict(read_json5(path)).get("jobs"))
    if (path := config.state_dir / SHARED_DATABASE).is_file():
        # OpenClawState has reported a database that cannot be read.
        with suppress(Failure), ForeignDatabase.open_copy(path) as database:
            jobs += [parse_object(row.get("job_json")) for row in read_rows(database, "cron_jobs")]
    for job in map(get_dict, jobs):
        if job.get("enabled") is not False and (delivery := get_dict(job, "delivery")).get("mode") != "none":
            yield delivery.get("channel"), delivery


def _find_remedy(account: ChannelAccount, channel: PlannedChannel, chat: str) -> str:
    """Return the commands that open the chat, or "" if the bot may write there."""
    manifest, where = account.manifest, f"{NAME_SLOT} {account.id}"
    if not re.fullmatch(manifest.audience["group"], chat):
        is_admitted = {chat, ANYONE} & set(get_allowlist(manifest, channel.values))
        return "" if is_admitted else f"add it to the allowlist with `portside channels set {where}`"
    allow = f"`portside groups allow {where} {chat}`"
    if channel.values.get("groupPolicy") == "disabled":
        return f"{allow}, then `portside channels set {where} TELEGRAM_GROUP_POLICY=allowlist`"
    return "" if find_applied_rule(channel.groups, chat) else allow
