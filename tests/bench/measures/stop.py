"""From the launch of `channels stop` until Telegram sees the poll end, and until the command returns."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.figures import Figure, seconds
from tests.support.standins.service import wait_for

# The agent reloads after each change, which should not fall into the next sample.
SETTLING_SECONDS = 3


def measure(world, rounds):
    bot, user = world.bot, world.user
    effective, returned = [], []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(rounds):
            time.sleep(SETTLING_SECONDS)
            bot.wait_polling()
            command = pool.submit(seconds, user.run, "channels", "stop", "ada", "telegram")
            effective.append(seconds(wait_for, lambda: not bot.polling))
            returned.append(command.result())
            time.sleep(SETTLING_SECONDS)
            user.run("channels", "start", "ada", "telegram")
    yield Figure("channels stop, effective", effective, "s", target=1)
    yield Figure("channels stop, returned", returned, "s", target=1)
