"""Reads the proxy's events from the file in which the supervisor keeps them between runs."""

import json
from pathlib import Path

from portside.domain.events import ProxyEvent, parse_events


def get_path(folder: Path) -> Path:
    return folder / "sightings.json"


def read(folder: Path) -> list[ProxyEvent]:
    """Return the saved events, oldest first. A missing or damaged file gives none."""
    try:
        return parse_events(json.loads(get_path(folder).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return []
