"""Probes a running agent for the watchdog, in a thread, so that the supervisor's loop never waits for an answer."""

import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from portside import channels
from portside.engines.base import Engine
from portside.errors import Failure
from portside.plan.sandbox import Sandbox
from portside.supervisor import observe, wiring
from portside.supervisor.observe import POLL_SECONDS
from portside.supervisor.site import Site
from portside.supervisor.watchdog import Probe, Provider

_CHECK_SECONDS = 20
_PROVIDER_RESULTS: dict[bytes, Provider] = {b"working": "working", b"refusing": "refusing"}


class Prober:
    """Probes one run of an agent. Make a new one when the agent restarts, and a probe under way is dropped with it."""

    def __init__(self, site: Site, sightings: Callable[[], list[dict[str, Any]]]) -> None:
        self._site, self._sightings = site, sightings
        # It is kept, since opening one may mean logging in to a cluster.
        self._engine: Engine | None = None
        self._thread: threading.Thread | None = None
        self._result: Probe | None = None
        # Counts show what is new since the last probe. Times would not, since a pod's clock is not this host's.
        self._replies: Counter[str] | None = None
        self._failed_calls: Counter[str] = Counter()
        self._conflicts: Counter[str] | None = None
        self._contested: set[str] = set()
        # The channels that the agent itself called disconnected at its last answer.
        self.disconnected: list[str] = []
        # The channels that it has stopped polling, whatever it says of them.
        self.unpolled: list[str] = []
        # The channels that were paired, and whose provider has ended that pairing.
        self.logged_out: list[str] = []
        self._polled_at: dict[str, float] = {}

    def is_idle(self) -> bool:
        return not (self._thread and self._thread.is_alive()) and self._result is None

    def begin(self, sandbox: Sandbox, checks: Collection[str]) -> None:
        def run() -> None:
            # An engine that cannot be asked says nothing about the agent.
            with suppress(Failure, OSError):
                self._result = self._probe(sandbox, checks)

        self._thread = threading.Thread(target=run, daemon=True)
        # The process may be out of threads for now.
        with suppress(RuntimeError):
            self._thread.start()

    def take_result(self) -> Probe | None:
        if result := self._result:
            self._result = None
        return result

    def _probe(self, sandbox: Sandbox, checks: Collection[str]) -> Probe:
        self._engine = self._engine or self._site.engine(sandbox)
        health = observe.ask_health(self._engine, sandbox)
        sightings = self._sightings()
        earlier, replies = self._replies, _count(sightings, "reply")
        self._replies = replies
        calls_model = earlier is not None and replies[wiring.MODEL] > earlier[wiring.MODEL]
        if health is None:
            return Probe(answered=False, busy=calls_model)
        live = wiring.live_channels(self._site, sandbox)
        active = [channel.id for channel in sandbox.plan.active]
        self.disconnected = [each for each in active if not (each in health and health[each].connected)]
        # An agent may call a channel connected long after it has stopped polling it.
        polled = [each for each in live if channels.manifest(each).inbox_path]
        quiet = [each for each in polled if earlier is not None and replies[each] == earlier[each]]
        now = time.monotonic()
        self._polled_at = {each: self._polled_at.get(each, now) if each in quiet else now for each in polled}
        self.unpolled = [each for each in quiet if now - self._polled_at[each] > POLL_SECONDS]
        down = frozenset([*self.disconnected, *quiet]).intersection(live)
        unpaired = {each for each in down if observe.is_unpaired(sandbox, each)}
        self.logged_out = [each for each in sorted(down - unpaired) if each in health and health[each].unpaired]
        explained = {*unpaired, *self.logged_out, *self._find_obstructed(sightings, down)}
        probe = Probe(True, calls_model or any(each.busy for each in health.values()), down, frozenset(explained))
        due = (down - explained).intersection(checks)
        return replace(probe, providers={each: self._check_provider(sandbox, each) for each in due})

    def _find_obstructed(self, sightings: list[dict[str, Any]], down: frozenset[str]) -> set[str]:
        """Return the channels with a cause that only the proxy sees: a second poller, or calls that do not get out."""
        rivals = [each for each in sightings if each["status"] == 409 and "webhook" not in each["detail"].lower()]
        conflicts, failed_calls = _count(rivals, "reply"), _count(sightings, "unreachable", "tls")
        # Two pollers take turns, so a conflict explains the whole outage, even if a later call succeeded.
        self._contested.update(each for each in down if observe.last_contact(sightings, each) in rivals)
        if self._conflicts is not None:
            self._contested.update(conflicts - self._conflicts)
        self._contested &= down
        offline = down.intersection(failed_calls - self._failed_calls)
        self._conflicts, self._failed_calls = conflicts, failed_calls
        return self._contested | offline

    def _check_provider(self, sandbox: Sandbox, channel_id: str) -> Provider:
        """A process of its own asks, so that the supervisor does not keep every channel's client in memory."""
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                [sys.executable, "-P", "-m", "portside.supervisor.provider_check", sandbox.id, channel_id],
                cwd="/",
                env=self._site.service_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_CHECK_SECONDS,
                check=False,
            )
            return _PROVIDER_RESULTS.get(done.stdout.strip(), "unreachable")
        return "unreachable"


def _count(sightings: list[dict[str, Any]], *kinds: str) -> Counter[str]:
    """Count the calls of these kinds, by owner."""
    counts: Counter[str] = Counter()
    for sighting in sightings:
        if sighting["kind"] in kinds:
            counts[sighting["owner"]] += sighting["count"]
    return counts
