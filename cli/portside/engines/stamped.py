"""Reads logs with a time before each line, as Podman, Docker and Kubernetes all give them."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from portside.engines.base import LogLine

_LONGEST_LINE = 8192
_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT\S+) ?(.*)", re.S)


def moment(stamp: str) -> float:
    """0 for what is no time."""
    try:
        return max(0.0, datetime.fromisoformat(stamp).timestamp())
    except (ValueError, OverflowError):
        return 0.0


def log_lines(source: Literal["agent", "proxy"], printed: str, after: float) -> Iterator[LogLine]:
    for line in printed.split("\n"):
        found = _STAMPED.fullmatch(line)
        if found and (at := moment(found[1])) > after:
            yield LogLine(at, source, found[2][:_LONGEST_LINE].rstrip())
