"""The time and the peak memory of one command."""

import subprocess
import sys
from typing import NamedTuple

from portside.commands import BUG
from tests.bench.figures import Figure, interleaved

# A child's peak starts at its parent's, so a small process stands between the bench and the command.
_GO_BETWEEN = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def usage_of(user, *words, code=0, **variables):
    done = subprocess.run(
        [sys.executable, "-IS", "-c", _GO_BETWEEN, *user.program, *map(str, words)],
        env=user.environment | {name: str(value) for name, value in variables.items()},
        cwd=user.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, megabytes, exit_code = done.stdout.split()
    crashed = "Traceback" in done.stderr or BUG in done.stderr
    assert int(exit_code) == code and not crashed, f"{words} exited {exit_code}: {done.stderr}"
    return Usage(float(seconds), float(megabytes))


def growth(label, rounds, takers, target):
    """`takers` has two sizes, each with a function that returns a Usage. The larger is set against the smaller."""
    samples = interleaved(rounds, takers)
    few, many = sorted(takers)
    for field, unit in enumerate(("s", "MB")):
        small, large = ([each[field] for each in samples[size]] for size in (few, many))
        yield Figure(f"{label}, {few:,}", small, unit)
        yield Figure(f"{label}, {many:,}", large, unit, target, small)
