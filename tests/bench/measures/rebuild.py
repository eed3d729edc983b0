"""How long Telegram sees no poll during a rebuild, against a restart of bare OpenClaw."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.bare import BareOpenClaw
from tests.bench.figures import Figure, interleaved
from tests.harness.world import OWNER

# OpenClaw goes on warming up after it connects, which should not fall into the other's sample.
SETTLING_SECONDS = 10
PATIENCE = 300


def downtime(bot, restart):
    """The longest gap between polls. A poll that times out leaves a short one too."""
    time.sleep(SETTLING_SECONDS)
    bot.wait_polling()
    earlier, longest, polled = bot.poll, 0.0, time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        restarted = pool.submit(restart)
        while True:
            over, now = restarted.done(), time.monotonic()
            if bot.polling:
                longest, polled = max(longest, now - polled), now
                if over and (restarted.exception() or bot.poll is not earlier):
                    break
            assert now - polled < PATIENCE, "the bot did not come back"
            time.sleep(0.01)
    restarted.result()
    return longest


def measure(world, rounds):
    with BareOpenClaw(world) as bare:
        # Like the sandbox, it has now booted and answered once, so both have warm caches.
        bare.bot.ask(OWNER, "say: ready", expect="echo: ready", timeout=PATIENCE)
        samples = interleaved(
            rounds,
            {
                "bare": lambda: downtime(bare.bot, bare.restart),
                "ours": lambda: downtime(world.bot, lambda: world.user.run("rebuild", "ada", "--yes")),
            },
        )
    yield Figure("bare restart, downtime", samples["bare"], "s")
    yield Figure("rebuild, downtime", samples["ours"], "s", 1.15, samples["bare"])
