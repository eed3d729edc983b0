"""Importing ten times as many NemoClaw sandboxes, each time into an empty store."""

import shutil
from functools import partial

from tests.bench.figures import Figure, interleaved, seconds
from tests.harness import nemoclaw

NEEDS_AGENT = False
FEW, MANY = 500, 5000


def measure(world, rounds):
    user, store = world.user, world.user.folder / "imported"

    def importing(source):
        taken = seconds(partial(user.run, "doctor", "migrate", "--from", source, "--yes", PORTSIDE_HOME=store))
        shutil.rmtree(store)
        return taken

    takers = {}
    for count in (FEW, MANY):
        rows = {f"box-{number}": nemoclaw.telegram_row(f"{number}:token") for number in range(count)}
        source = nemoclaw.write(user.folder / f"nemoclaw-{count}", rows, credentials={"NVIDIA_API_KEY": "nvapi-bench"})
        takers[count] = partial(importing, source)
    samples = interleaved(rounds, takers)
    yield Figure(f"migrate {FEW}", samples[FEW], "s")
    yield Figure(f"migrate {MANY}", samples[MANY], "s", 12, samples[FEW])
