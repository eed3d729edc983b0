"""Importing ten times as many NemoClaw sandboxes: into an empty store, and all on one token into a full one."""

import shutil
from functools import partial

from tests.bench.usage import growth, usage_of
from tests.support.harness import nemoclaw

NEEDS_AGENT = False
SIZES = (500, 5000)
TARGET = 12


def measure(world, rounds):
    user, store = world.user, world.user.folder / "imported"

    def source(kind, count, token_of):
        rows = {f"box-{number}": nemoclaw.telegram_row(token_of(number)) for number in range(count)}
        return nemoclaw.write(user.folder / f"{kind}-{count}", rows, credentials={"NVIDIA_API_KEY": "nvapi-bench"})

    def importing(folder, home):
        return usage_of(user, "doctor", "migrate", "--from", folder, "--yes", PORTSIDE_HOME=home)

    def into(full, folder):
        if full:
            shutil.copytree(full, store)
        usage = importing(folder, store)
        shutil.rmtree(store)
        return usage

    distinct, crowded = {}, {}
    for count in SIZES:
        distinct[count] = partial(into, None, source("distinct", count, "{}:token".format))
        # Each name is taken, and each token is already claimed by every sandbox there.
        full = user.folder / f"full-{count}"
        importing(source("first", count, lambda _: "1:token"), full)
        crowded[count] = partial(into, full, source("second", count, lambda _: "1:token"))
    yield from growth("migrate", rounds, distinct, TARGET)
    yield from growth("migrate, crowded", rounds, crowded, TARGET)
