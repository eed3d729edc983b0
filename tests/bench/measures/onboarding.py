"""From launching `onboard`, with a warm cache, to the first reply. Against the bare agent, from a fresh home."""

import time
from functools import partial

from portside import agents
from tests.bench.bare import BARE, first_reply
from tests.bench.figures import Figure, interleaved

NEEDS_AGENT = False
# A short run can fall whole into a busy moment of the machine, so it is taken more often.
MORE_ROUNDS = {"hermes": 3}


def bare_seconds(world, agent_id):
    bare = BARE[agent_id](world)
    started = time.perf_counter()
    with bare:
        first_reply(bare.bot)
        return time.perf_counter() - started


def our_seconds(world, agent_id):
    """Both are written to as soon as they poll, and the command must have ended too."""
    bot, user = world.new_bot(), world.user
    started = time.perf_counter()
    onboarding = user.spawn(*world.onboarding("newcomer", agent=agent_id), **world.answers(bot))
    try:
        first_reply(bot)
    finally:
        user.finish(onboarding)
    taken = time.perf_counter() - started
    user.run("destroy", "newcomer", "--yes")
    return taken


def measure(world, rounds):
    for agent_id in BARE:
        name = agents.get(agent_id).name
        takers = {"bare": partial(bare_seconds, world, agent_id), "ours": partial(our_seconds, world, agent_id)}
        samples = interleaved(rounds * MORE_ROUNDS.get(agent_id, 1), takers)
        yield Figure(f"bare {name} to reply", samples["bare"], "s")
        yield Figure(f"onboard {name}", samples["ours"], "s", 1.10, samples["bare"])
