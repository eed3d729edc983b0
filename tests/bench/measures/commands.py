"""Help, completion and reports, against a Python that only imports what none of them can do without."""

from tests.bench import quick
from tests.bench.figures import Figure, interleaved

TARGETS = {"status": 3, "plan": 4.5, "channels list": 4.5}


def measure(world, rounds):
    samples = interleaved(rounds * quick.RUNS_IN_A_ROUND, quick.takers(world.user))
    floor = samples.pop(quick.FLOOR)
    yield Figure(quick.FLOOR, floor, "s")
    for label, taken in samples.items():
        yield Figure(label, taken, "s", TARGETS.get(label, 1.5), floor)
