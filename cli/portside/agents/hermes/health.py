"""Reads the gateway's report on itself, which guest/health.py prints."""

import json
from collections.abc import Mapping

from portside.agents.hermes.channels import mappings
from portside.spec import ChannelHealth, Outcome


def read_channels(outcome: Outcome) -> Mapping[str, ChannelHealth] | None:
    try:
        report = json.loads(outcome.output)
        platforms, busy = report["platforms"], bool(report.get("turns"))
        return {
            channel_id: ChannelHealth(state["state"] == "connected", str(state.get("error_message") or ""), busy=busy)
            for channel_id, mapping in mappings().items()
            if (state := platforms.get(mapping.key))
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
