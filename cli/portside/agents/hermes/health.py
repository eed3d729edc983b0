"""Reads the gateway's report on itself, which guest/health.py prints."""

import json
from collections.abc import Mapping

from portside.agents.hermes.channels import get_mappings
from portside.spec import ChannelHealth, CommandResult


def read_channels(outcome: CommandResult) -> Mapping[str, ChannelHealth] | None:
    try:
        report = json.loads(outcome.stdout)
        platforms, busy = report["platforms"], bool(report.get("turns"))
        return {
            channel_id: ChannelHealth(state["state"] == "connected", str(state.get("error_message") or ""), busy=busy)
            for channel_id, mapping in get_mappings().items()
            if (state := platforms.get(mapping.key))
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
