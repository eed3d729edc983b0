"""What the pods have printed."""

from datetime import UTC, datetime
from typing import Literal

from portside.engines.base import LogLine
from portside.engines.kubernetes.api import Refused
from portside.engines.kubernetes.health import status_of
from portside.engines.kubernetes.holdings import Holdings
from portside.engines.stamped import log_lines

_MOST_LINES = 1000
_MOST_BYTES = 8 << 20


def read(holdings: Holdings, after: float) -> list[LogLine]:
    # While a container waits to restart, its current log and its previous one are the same.
    lines = dict.fromkeys([*_of_pod(holdings, "agent", after), *_of_pod(holdings, "proxy", after)])
    return sorted(lines, key=lambda line: line.at)


def _of_pod(holdings: Holdings, role: Literal["agent", "proxy"], after: float) -> list[LogLine]:
    status = status_of(holdings.pod(role), role)
    if not status:
        return []
    last = status.get("lastState", {}).get("terminated", {}).get("finishedAt")
    crashed_since = last and datetime.fromisoformat(last).timestamp() + 1 >= after
    since = datetime.fromtimestamp(max(after, 1), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    bounds = {"sinceTime": since, "tailLines": _MOST_LINES, "limitBytes": _MOST_BYTES}
    path = f"{holdings.api.path('Pod', holdings.blueprint.pod_name(role))}/log"

    def printed(*, previous: bool) -> list[LogLine]:
        asked = {"container": role, "timestamps": True, "previous": previous, **bounds}
        try:
            text = holdings.api.send("GET", path, params=asked).content.decode(errors="replace")
        except Refused as refusal:
            # Otherwise that container has not started, or is gone.
            if refusal.status == 403:
                raise
            return []
        return list(log_lines(role, text, after))

    current = printed(previous=False)
    # A pod's status lags behind its logs, so new lines may be those of a restart that it does not show yet.
    return [*printed(previous=True), *current] if current or crashed_since else []
