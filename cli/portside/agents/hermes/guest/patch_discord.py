"""Hermes has no setting that keeps a Discord bot to some servers, so events from the others never reach it."""

import os
from typing import Any

from discord.state import ConnectionState

_CHOSEN = set(os.environ["DISCORD_SERVER_IDS"].split(",")) - {""}


def _confine(name: str) -> None:
    parse = getattr(ConnectionState, name)

    def parse_if_chosen(state: Any, event: dict[str, Any]) -> None:
        if event.get("guild_id") is None or str(event["guild_id"]) in _CHOSEN:
            parse(state, event)

    setattr(ConnectionState, name, parse_if_chosen)


if _CHOSEN and "*" not in _CHOSEN:
    _confine("parse_message_create")
    _confine("parse_interaction_create")
