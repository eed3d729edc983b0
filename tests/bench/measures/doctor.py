"""`doctor` against the agents' own, each with its gateway up and the same bot settings, model and company proxy.

That proxy refuses at once what it has no stand-in for. A peer's CPU time shows that it works, and does not just wait.
"""

import resource
import subprocess
import sys
import time
from functools import partial
from statistics import median

from tests.bench.bare import BareHermes, BareOpenClaw, first_reply
from tests.bench.figures import Figure, interleaved, seconds
from tests.bench.quick import FLOOR

# An agent goes on warming up after its first reply.
SETTLING_SECONDS = 10
# A short run can fall whole into a busy moment of the machine, so it is taken more often.
QUICK_ROUNDS = 5
DOCTORS = ("hermes doctor", "openclaw doctor")


def ours(world):
    # Exit 0 alone would also be that of a doctor that had asked nobody.
    shown = world.user.run("doctor", "ada").out
    assert f"@{world.bot.username} is connected" in shown and "OpenAI offers" in shown, shown


def theirs(bare, words, expected):
    """Either may find fault and exit with 1, so it is its last words that show that it came to its end."""
    done = bare.command(*words.split())
    assert expected in done.stdout, f"{words} exited {done.returncode}: {done.stdout[-2000:]}{done.stderr[-2000:]}"


def wall_and_cpu(action):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return seconds(action), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(world, rounds):
    with BareOpenClaw(world) as openclaw, BareHermes(world) as hermes:
        for bare in (openclaw, hermes):
            first_reply(bare.bot)
        time.sleep(SETTLING_SECONDS)
        actions = {
            "floor": partial(subprocess.run, [sys.executable, "-c", FLOOR], check=True),
            "doctor": partial(ours, world),
            "hermes doctor": partial(theirs, hermes, "doctor", "Memory Provider"),
            "hermes status": partial(theirs, hermes, "status", "Telegram"),
            "openclaw doctor": partial(theirs, openclaw, "doctor --non-interactive", "Doctor complete"),
            "openclaw channels list": partial(theirs, openclaw, "channels list", "Telegram"),
        }
        takers = {label: partial(wall_and_cpu, action) for label, action in actions.items()}
        slow = {label: takers.pop(label) for label in actions if label.startswith("openclaw")}
        samples = interleaved(rounds * QUICK_ROUNDS, takers) | interleaved(rounds, slow)
    wall, cpu = ({label: [pair[at] for pair in taken] for label, taken in samples.items()} for at in (0, 1))
    for label in ("hermes status", "openclaw channels list"):
        yield Figure(f"{label} / floor", wall[label], "s", baseline=wall["floor"])
    for label in DOCTORS:
        yield Figure(label, wall[label], "s")
        yield Figure(f"{label}, CPU", cpu[label], "s")
    faster = min(DOCTORS, key=lambda label: median(wall[label]))
    yield Figure(f"doctor / {faster}", wall["doctor"], "s", 0.2, wall[faster])
