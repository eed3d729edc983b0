"""When the watchdog restarts an agent, on a clock of the test's own."""

import math
from itertools import pairwise

import pytest

from portside.supervisor.daemon.watchdog import HealthProbe, Watchdog

NEVER = (0, 0)
FROM_1000 = (1000, math.inf)
# A probe of a hung agent waits this long, and a hung agent gets this long to flush before it is killed.
TIMEOUT, FLUSH = 10, 30


def simulate(seconds=5000, *, boot=10, cured=True, sleep=NEVER, **spans):
    """Return the time and fault of each restart. Each span is when that holds. `cured`: a restart ends the fault."""
    now, restarts, started, probe = 0, [], 0, None
    watchdog = Watchdog(lambda: now)

    def holds(name):
        begin, end = spans.get(name, NEVER)
        return begin <= now < end and not (cured and restarts and name in ("hung", "down"))

    while (now := sleep[1] if now + 1 == sleep[0] else now + 1) < seconds:
        if not watchdog.tick():
            probe = None
        if probe is None and watchdog.is_probe_due():
            checks = watchdog.begin_probe()
            if holds("hung") or now < started + boot:
                probe = now + TIMEOUT, HealthProbe(False, holds("busy"))
            else:
                provider = "unreachable" if holds("offline") else "refusing" if holds("revoked") else "working"
                down, rival = (frozenset(["chat"] * holds(name)) for name in ("down", "rival"))
                probe = now, HealthProbe(True, holds("busy"), down, rival, dict.fromkeys(checks & down, provider))
        if probe and now >= probe[0]:
            verdict, probe = watchdog.evaluate(probe[1]), None
            if verdict:
                restarts.append((started := now, verdict.fault))
                watchdog.record_restart(verdict.fault)
                watchdog.record_start()
    return restarts


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"boot": 550},
        {"hung": (1000, 1060)},
        {"hung": FROM_1000, "busy": FROM_1000},
        {"hung": (1000, 3030), "sleep": (1060, 3000)},
        {"down": (1000, 1100)},
        {"down": FROM_1000, "busy": FROM_1000},
        {"down": FROM_1000, "offline": FROM_1000},
        {"down": FROM_1000, "revoked": FROM_1000},
        {"down": FROM_1000, "rival": FROM_1000},
        {"down": (1000, 2060), "offline": (1000, 2000)},
        {"down": (1000, 3060), "sleep": (1100, 3000)},
        {"boot": 300, "down": (0, 550)},
    ],
    ids=str,
)
def test_an_agent_that_a_restart_would_not_help_is_not_restarted(case):
    assert simulate(**case) == []


@pytest.mark.parametrize(
    ("case", "fault", "since"),
    [
        *(({"hung": (begin, math.inf)}, "hung", begin) for begin in range(1000, 1021, 4)),
        *(({"down": (begin, math.inf)}, "stuck", begin) for begin in range(1000, 1021, 4)),
        ({"hung": FROM_1000, "sleep": (1060, 3000)}, "hung", 3000),
        ({"hung": (0, math.inf)}, "hung", 600),
        ({"down": FROM_1000, "offline": (1000, 1900)}, "stuck", 1900),
        ({"down": FROM_1000, "busy": (900, 4000)}, "stuck", 4000),
        ({"down": FROM_1000, "rival": (1000, 2000)}, "stuck", 2000),
    ],
    ids=str,
)
def test_a_hung_or_stuck_agent_is_restarted_once_within_three_minutes(case, fault, since):
    ((at, found),) = simulate(**case)
    assert found == fault and since <= at <= since + 180 - FLUSH


def test_restarts_that_do_not_help_grow_further_apart():
    times = [at for at, _ in simulate(15_000, cured=False, down=FROM_1000)]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert [gap // 60 for gap in gaps] == [2, 5, 10, 30, 60, 60, 60]


def test_a_hang_does_not_wait_for_the_pause_of_a_stuck_channel():
    at = next(at for at, fault in simulate(9000, cured=False, down=FROM_1000, hung=(5000, math.inf)) if fault == "hung")
    assert at < 5000 + 180 - FLUSH


def test_an_incident_ends_after_ten_minutes_without_the_fault():
    now = 0
    watchdog = Watchdog(lambda: now)
    watchdog.record_restart("hung")
    for now in range(20, 700, 20):
        watchdog.tick()
        watchdog.evaluate(HealthProbe(True))
        assert watchdog.has_restarted_for("hung") == (now < 600)
