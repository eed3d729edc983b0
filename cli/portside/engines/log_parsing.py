"""Reads logs with a time before each line, as Podman, Docker and Kubernetes all give them."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from portside.engines.base import LogLine

_MAX_LINE_LENGTH = 8192
_TIMESTAMPED = re.compile(r"(\d{4}-\d\d-\d\dT\S+) ?(.*)", re.S)


def parse_time(stamp: str) -> float:
    """Return an ISO timestamp in seconds, or 0 if it is invalid."""
    try:
        return max(0.0, datetime.fromisoformat(stamp).timestamp())
    except (ValueError, OverflowError):
        return 0.0


def parse_lines(source: Literal["agent", "proxy"], output: str, after: float) -> Iterator[LogLine]:
    for line in output.split("\n"):
        found = _TIMESTAMPED.fullmatch(line)
        if found and (at := parse_time(found[1])) > after:
            yield LogLine(at, source, found[2][:_MAX_LINE_LENGTH].rstrip())
