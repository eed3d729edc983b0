"""The resident memory of the supervisor, which holds the proxy, after each of several replies."""

import re
from pathlib import Path

from tests.bench.figures import Figure
from tests.harness.world import OWNER


def measure(world, rounds):
    (supervisor,) = world.user.supervisors()
    samples = []
    for number in range(rounds):
        world.bot.ask(OWNER, f"say: reply {number}", expect=f"echo: reply {number}")
        kibibytes = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{supervisor}/status").read_text())[1]
        samples.append(int(kibibytes) * 1024 / 1e6)
    yield Figure("proxy and supervisor", samples, "MB", target=80)
