"""Commands that report, against a Python that only imports what none of them can do without."""

import subprocess
import sys
from functools import partial

from tests.bench.figures import Figure, interleaved, seconds

FLOOR = "import click, sqlite3"
TARGETS = {"--help": 1.5, "status ada": 4.5, "plan ada": 4.5, "channels list ada": 4.5}
RUNS_IN_A_ROUND = 4


def measure(world, rounds):
    user = world.user
    run = partial(subprocess.run, env=user.environment, cwd=user.folder, capture_output=True, check=True)
    commands = {FLOOR: [sys.executable, "-c", FLOOR]} | {words: [*user.program, *words.split()] for words in TARGETS}
    takers = {label: partial(seconds, run, command) for label, command in commands.items()}
    interleaved(1, takers)
    samples = interleaved(rounds * RUNS_IN_A_ROUND, takers)
    yield Figure(FLOOR, samples[FLOOR], "s")
    for words, target in TARGETS.items():
        yield Figure(words.removesuffix(" ada"), samples[words], "s", target, samples[FLOOR])
