"""Drops events from Discord servers that the plan does not list. Hermes has no setting for that."""

import os
from typing import Any

from discord.state import ConnectionState

_SERVERS = set(os.environ["DISCORD_SERVER_IDS"].split(",")) - {""}


def _filter_events(name: str) -> None:
    parse = getattr(ConnectionState, name)

    def parse_if_listed(state: Any, event: dict[str, Any]) -> None:
        if event.get("guild_id") is None or str(event["guild_id"]) in _SERVERS:
            parse(state, event)

    setattr(ConnectionState, name, parse_if_listed)


if _SERVERS and "*" not in _SERVERS:
    _filter_events("parse_message_create")
    _filter_events("parse_interaction_create")
