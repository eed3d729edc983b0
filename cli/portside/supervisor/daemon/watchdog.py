"""Decides when an agent that has not exited needs a restart. It does no I/O, and its caller passes the clock in.

An agent is hung when it answers no health probe. A channel is stuck when it stays down while its provider works.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

PROBE_SECONDS = 20
# Between the probes of an agent that has stopped answering, or that is still connecting its channels.
REPROBE_SECONDS = 5
_CONNECT_SECONDS = 90
HUNG_SECONDS = 75
# For an agent that has not answered since it started. It is twice what `start` waits.
BOOT_SECONDS = 600
# How long a channel is down before its provider is checked, and the time between two checks.
CHECK_SECONDS = 30
# A refusal, such as of a revoked token, seldom ends by itself.
REFUSED_SECONDS = 300
# How long a provider must work before its channel is stuck. The agents' own retries are up to a minute apart.
STUCK_SECONDS = 70
# The least time from each restart to the next for the same fault. The last one repeats.
RESTART_DELAYS = (120, 300, 600, 1800, 3600)
# A fault that stays away this long is over, and its restart delays begin again.
RESET_SECONDS = 600
# A longer step of the clock means that the machine slept, or that the clock was set.
_GAP_SECONDS = 30

AgentFault = Literal["hung", "stuck"]
ProviderState = Literal["working", "unreachable", "refusing"]


@dataclass(frozen=True)
class HealthProbe:
    answered: bool
    # Whether a turn is under way. For an agent that does not answer, whether it has called its model since last time.
    busy: bool = False
    down: frozenset[str] = frozenset()
    # The channels that are down for a known cause, which a restart would not fix.
    explained: frozenset[str] = frozenset()
    # The results of the checks that `begin_probe` asked for.
    providers: Mapping[str, ProviderState] = field(default_factory=dict)


@dataclass(frozen=True)
class RestartReason:
    fault: AgentFault
    channel: str = ""


@dataclass
class _Outage:
    check_at: float
    working_since: float | None = None


@dataclass
class _Incident:
    restarts: int = 0
    restart_at: float = 0
    last_seen: float = 0


class Watchdog:
    def __init__(self, clock: Callable[[], float]) -> None:
        """`clock` must go on while the machine sleeps, as `time.time` does."""
        self._clock, self._read_at = clock, clock()
        # The time for which the machine has been awake. All other times here are on this scale.
        self._now = 0.0
        self._incidents: dict[AgentFault, _Incident] = {}
        self.record_start()

    def record_start(self) -> None:
        self._started_at = self._now
        self._booted_at: float | None = None
        self._reset_probes()

    def _reset_probes(self) -> None:
        self._probe_at = self._now + PROBE_SECONDS
        self._silent_since: float | None = None
        self._outages: dict[str, _Outage] = {}

    def tick(self) -> bool:
        """Read the clock, which is needed every few seconds. Return False after a gap, which voids earlier probes."""
        reading = self._clock()
        step, self._read_at = reading - self._read_at, reading
        if 0 <= step <= _GAP_SECONDS:
            self._now += step
            return True
        self._reset_probes()
        return False

    def is_probe_due(self) -> bool:
        return self._now >= self._probe_at

    def begin_probe(self) -> frozenset[str]:
        """Return the channels whose providers this probe should check, if they are still down."""
        self._probe_at = self._now + PROBE_SECONDS
        return frozenset(channel for channel, outage in self._outages.items() if self._now >= outage.check_at)

    def evaluate(self, probe: HealthProbe) -> RestartReason | None:
        """Return why the agent needs a restart now, if it does."""
        verdict = self._check_channels(probe) if probe.answered else self._check_hang(probe)
        self._probe_at = self._now + (PROBE_SECONDS if self._silent_since is None else REPROBE_SECONDS)
        for fault, incident in list(self._incidents.items()):
            if not probe.answered or (fault == "stuck" and self._outages):
                incident.last_seen = self._now
            elif self._now - incident.last_seen >= RESET_SECONDS:
                del self._incidents[fault]
        if verdict and self._now >= self._incidents.get(verdict.fault, _Incident()).restart_at:
            return verdict
        return None

    def record_restart(self, fault: AgentFault) -> None:
        incident = self._incidents.setdefault(fault, _Incident())
        incident.restart_at = self._now + RESTART_DELAYS[min(incident.restarts, len(RESTART_DELAYS) - 1)]
        incident.restarts, incident.last_seen = incident.restarts + 1, self._now

    def record_disconnect(self) -> None:
        """Probe again soon if the agent has only just started, so that `list` does not lag behind its channels."""
        if self._now - self._started_at < _CONNECT_SECONDS:
            self._probe_at = self._now + REPROBE_SECONDS

    def has_restarted_for(self, fault: AgentFault) -> bool:
        """Return True if the fault caused a restart, and its incident is not over."""
        return fault in self._incidents

    def _check_hang(self, probe: HealthProbe) -> RestartReason | None:
        if self._booted_at is None:
            hung = self._now - self._started_at >= BOOT_SECONDS and not probe.busy
        else:
            if self._silent_since is None or probe.busy:
                self._silent_since = self._now
            hung = self._now - self._silent_since >= HUNG_SECONDS and self._now >= self._booted_at
        return RestartReason("hung") if hung else None

    def _check_channels(self, probe: HealthProbe) -> RestartReason | None:
        self._silent_since = None
        if self._booted_at is None:
            # An agent answers before it has loaded its channels, which on a slow machine can take as long again.
            self._booted_at = 2 * self._now - self._started_at
        self._outages = {
            channel: self._outages.get(channel) or _Outage(self._now + CHECK_SECONDS)
            for channel in sorted(probe.down - probe.explained)
        }
        stuck = []
        for channel, outage in self._outages.items():
            if provider := probe.providers.get(channel):
                outage.check_at = self._now + (REFUSED_SECONDS if provider == "refusing" else CHECK_SECONDS)
                if provider != "working":
                    outage.working_since = None
                elif outage.working_since is None:
                    outage.working_since = self._now
                elif self._now - outage.working_since >= STUCK_SECONDS:
                    stuck.append(channel)
        return RestartReason("stuck", stuck[0]) if stuck and not probe.busy and self._now >= self._booted_at else None
