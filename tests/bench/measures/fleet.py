"""Commands on one running sandbox, and those that read every row, as the store grows.

The running sandbox has the tiny agent, so that no slow agent hides the store's share of the time.
"""

from contextlib import ExitStack
from functools import partial

from tests.bench import quick
from tests.bench.figures import Figure, interleaved, seconds
from tests.bench.usage import growth, usage_of
from tests.support.harness import nemoclaw
from tests.support.harness.world import World

NEEDS_AGENT = False
FEW, FLEETS = 10, (5_000, 10_000)
TENFOLD = (500, 5_000)
# A short run can fall whole into a busy moment of the machine, so it is taken more often.
RUNS = 5


def measure(world, rounds):
    with ExitStack() as stack:
        users = {size: _fleet(stack, world.user.folder / f"fleet-{size}", size) for size in {FEW, *FLEETS, *TENFOLD}}
        yield from _flat({size: users[size] for size in (FEW, *FLEETS)}, rounds)
        for words, code in (("list", 0), ("doctor --offline", 1)):
            # doctor exits with 1, since an import from NemoClaw brings no tokens.
            takers = {size: partial(usage_of, users[size], *words.split(), code=code) for size in TENFOLD}
            yield from growth(words, rounds, takers, 12)


def _fleet(stack, folder, size):
    folder.mkdir()
    world = stack.enter_context(World(folder))
    rows = {f"box-{number}": nemoclaw.telegram_row(f"{number}:token") for number in range(size - 1)}
    source = nemoclaw.write(folder / "nemoclaw", rows, credentials={"NVIDIA_API_KEY": "nvapi-bench"})
    world.user.run("doctor", "migrate", "--from", source, "--yes")
    world.onboard()
    assert len(world.user.states()) == size
    return world.user


def _flat(users, rounds):
    takers = {size: quick.takers(user) | {"channels stop": partial(_stopping, user)} for size, user in users.items()}
    for label in takers[FEW]:
        if label != quick.FLOOR:
            samples = interleaved(rounds * RUNS, {size: each[label] for size, each in takers.items()})
            for size in FLEETS:
                yield Figure(f"{label}, {size:,} to {FEW}", samples[size], "s", 1.2, samples[FEW])


def _stopping(user):
    taken = seconds(user.run, "channels", "stop", "ada", "telegram")
    user.run("channels", "start", "ada", "telegram")
    return taken
