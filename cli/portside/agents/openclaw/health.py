"""Reads the gateway's report on itself, which health.mjs prints."""

import json
from collections.abc import Mapping
from dataclasses import replace

from portside.agents.openclaw.channels import get_mappings
from portside.spec import ChannelHealth, CommandResult


def read_channels(outcome: CommandResult) -> Mapping[str, ChannelHealth] | None:
    try:
        report = json.loads(outcome.stdout)
        accounts, busy = report["channelAccounts"], bool(report.get("turns"))
        return {
            channel_id: replace(mapping.parse_health(accounts[mapping.key][0]), busy=busy)
            for channel_id, mapping in get_mappings().items()
            if accounts.get(mapping.key)
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
