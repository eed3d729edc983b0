"""Reads the proxy's events from the file in which the supervisor keeps them between runs."""

import json
from pathlib import Path
from typing import Any


def get_path(folder: Path) -> Path:
    return folder / "sightings.json"


def read(folder: Path) -> list[dict[str, Any]]:
    """Return the saved events, oldest first. A missing or damaged file gives none."""
    from portside import codec
    from portside.egress.policy import ProxyEvent

    try:
        stored = json.loads(get_path(folder).read_bytes())
        codec.decode(list[ProxyEvent], stored)
    except (OSError, ValueError, TypeError):
        return []
    return sorted(stored, key=lambda event: event["last_seen"])
