"""Help, completion and reports, against a Python that only imports what none of them can do without."""

from tests.bench import quick
from tests.bench.figures import Figure, interleaved


def measure(world, rounds):
    samples = interleaved(rounds * quick.RUNS_IN_A_ROUND, quick.takers(world.user))
    floor = samples.pop(quick.FLOOR)
    yield Figure(quick.FLOOR, floor, "s")
    for label, taken in samples.items():
        yield Figure(label, taken, "s", 4.5 if f"{label} ada" in quick.REPORTS else 1.5, floor)
