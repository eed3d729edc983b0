"""Reads the logs of a sandbox's pods."""

from datetime import UTC, datetime
from typing import Literal

from portside.engines.base import LogLine
from portside.engines.kubernetes.api import ApiError
from portside.engines.kubernetes.health import container_status
from portside.engines.kubernetes.resources import SandboxResources
from portside.engines.log_parsing import parse_lines

_MAX_LINES = 1000
_MAX_BYTES = 8 << 20


def read(objects: SandboxResources, after: float) -> list[LogLine]:
    # While a container waits to restart, its current log and its previous one are the same.
    lines = dict.fromkeys([*_read_pod(objects, "agent", after), *_read_pod(objects, "proxy", after)])
    return sorted(lines, key=lambda line: line.at)


def _read_pod(objects: SandboxResources, role: Literal["agent", "proxy"], after: float) -> list[LogLine]:
    status = container_status(objects.get_pod(role), role)
    if not status:
        return []
    last = status.get("lastState", {}).get("terminated", {}).get("finishedAt")
    crashed_since = last and datetime.fromisoformat(last).timestamp() + 1 >= after
    since = datetime.fromtimestamp(max(after, 1), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    bounds = {"sinceTime": since, "tailLines": _MAX_LINES, "limitBytes": _MAX_BYTES}
    path = f"{objects.api.path('Pod', objects.builder.pod_name(role))}/log"

    def fetch(*, previous: bool) -> list[LogLine]:
        query = {"container": role, "timestamps": True, "previous": previous, **bounds}
        try:
            text = objects.api.send("GET", path, params=query).content.decode(errors="replace")
        except ApiError as error:
            # Any status but 403 means that the container has not started, or is gone.
            if error.status == 403:
                raise
            return []
        return list(parse_lines(role, text, after))

    current = fetch(previous=False)
    # A pod's status lags behind its logs, so new lines may be those of a restart that it does not show yet.
    return [*fetch(previous=True), *current] if current or crashed_since else []
