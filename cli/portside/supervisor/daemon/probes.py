"""Probes a running agent for the watchdog, in a thread, so that the supervisor's loop never waits for an answer."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from portside import channels
from portside.domain.credentials import is_model_owner
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.engines.base import Engine
from portside.errors import Failure
from portside.launch import channel_values
from portside.services import Services
from portside.spawn import run_worker
from portside.supervisor.client import observe
from portside.supervisor.client.observe import POLL_SECONDS
from portside.supervisor.daemon.watchdog import HealthProbe, ProviderState

_CHECK_SECONDS = 20
_PROVIDER_RESULTS: dict[str, ProviderState] = {"working": "working", "refusing": "refusing"}


class Prober:
    """Probes one run of an agent. Make a new one when the agent restarts, and a probe under way is dropped with it."""

    def __init__(self, services: Services, get_events: Callable[[], list[ProxyEvent]]) -> None:
        self._services, self._get_events = services, get_events
        # Kept between probes, since opening an engine may mean logging in to a cluster.
        self._engine: Engine | None = None
        self._thread = threading.Thread()
        self._result: HealthProbe | None = None
        # Counts show what is new since the last probe. Times would not, since a pod's clock is not this host's.
        self._replies: Counter[str] | None = None
        self._failed_calls: Counter[str] = Counter()
        self._conflicts: Counter[str] | None = None
        self._in_conflict: set[str] = set()
        # As of the agent's last answer, the channels that it calls disconnected, that it has stopped polling whatever
        # it says, and whose provider has ended their pairing.
        self.disconnected: list[str] = []
        self.unpolled: list[str] = []
        self.logged_out: list[str] = []
        self._polled_at: dict[str, float] = {}

    def is_idle(self) -> bool:
        return not self._thread.is_alive() and self._result is None

    def begin(self, sandbox: Sandbox, checks: Collection[str]) -> None:
        def run() -> None:
            # An unreachable engine says nothing about the agent.
            with suppress(Failure, OSError):
                self._result = self._probe(sandbox, checks)

        self._thread = threading.Thread(target=run, daemon=True)
        # The process may be out of threads for now.
        with suppress(RuntimeError):
            self._thread.start()

    def take_result(self) -> HealthProbe | None:
        if result := self._result:
            self._result = None
        return result

    def _probe(self, sandbox: Sandbox, checks: Collection[str]) -> HealthProbe:
        self._engine = self._engine or self._services.engine(sandbox)
        health = observe.query_health(self._engine, sandbox)
        events = self._get_events()
        earlier, replies = self._replies, _count_by_owner(events, "reply")
        self._replies = replies
        calls_model = earlier is not None and any(map(is_model_owner, replies - earlier))
        if health is None:
            return HealthProbe(answered=False, busy=calls_model)
        live = channel_values.read_live_channels(self._services, sandbox)
        active = [channel.id for channel in sandbox.plan.active]
        self.disconnected = [each for each in active if not (each in health and health[each].connected)]
        # An agent may call a channel connected long after it has stopped polling it.
        polled = [each for each in live if channels.get_manifest(each).inbox_path]
        quiet = [each for each in polled if earlier is not None and replies[each] == earlier[each]]
        now = time.monotonic()
        self._polled_at = {each: self._polled_at.get(each, now) if each in quiet else now for each in polled}
        self.unpolled = [each for each in quiet if now - self._polled_at[each] > POLL_SECONDS]
        down = frozenset([*self.disconnected, *quiet]).intersection(live)
        unpaired = {each for each in down if observe.is_unpaired(sandbox, each)}
        self.logged_out = [each for each in sorted(down - unpaired) if each in health and health[each].unpaired]
        explained = {*unpaired, *self.logged_out, *self._find_blocked(events, down)}
        probe = HealthProbe(True, calls_model or any(each.busy for each in health.values()), down, frozenset(explained))
        due = (down - explained).intersection(checks)
        return replace(probe, providers={each: self._check_provider(sandbox, each) for each in due})

    def _find_blocked(self, events: list[ProxyEvent], down: frozenset[str]) -> set[str]:
        """Return the channels with a cause that only the proxy sees: a second poller, or calls that do not get out."""
        rivals = [each for each in events if each.status == 409 and "webhook" not in each.detail.lower()]
        conflicts, failed_calls = _count_by_owner(rivals, "reply"), _count_by_owner(events, "unreachable", "tls")
        # Two pollers take turns, so a conflict explains the whole outage, even if a later call succeeded.
        self._in_conflict.update(each for each in down if observe.find_last_event(events, each) in rivals)
        if self._conflicts is not None:
            self._in_conflict.update(conflicts - self._conflicts)
        self._in_conflict &= down
        offline = down.intersection(failed_calls - self._failed_calls)
        self._conflicts, self._failed_calls = conflicts, failed_calls
        return self._in_conflict | offline

    def _check_provider(self, sandbox: Sandbox, channel_id: str) -> ProviderState:
        """Have a worker call the provider, so that the supervisor keeps no channel's client in memory."""
        payload = {"sandbox_id": sandbox.id, "channel_id": channel_id}
        _, answer = run_worker("check_provider", payload, self._services.build_daemon_env(), _CHECK_SECONDS)
        return _PROVIDER_RESULTS.get(answer, "unreachable")


def _count_by_owner(events: list[ProxyEvent], *kinds: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for event in events:
        if event.kind in kinds:
            counts[event.owner] += event.count
    return counts
