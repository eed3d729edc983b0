"""What a second sandbox of an agent adds on disk, the cache included, beyond a bare agent's own state."""

from portside import agents
from portside.files import walk_tree
from tests.bench.bare import BARE, first_reply
from tests.bench.figures import Figure
from tests.support.harness.user import CACHE

NEEDS_AGENT = False
# Portside's own files for a sandbox: its settings, CA bundle, keys, log and entry.
ALLOWANCE_MB = 5


def megabytes(*places):
    """Blocks in use, with a file that has several names counted once, and one that vanishes left out."""
    statuses = (status for place in places for _, status in walk_tree(place))
    return sum({(status.st_dev, status.st_ino): status.st_blocks for status in statuses}.values()) * 512 / 1e6


def bare_state(world, agent):
    """Its home, less what it makes again by itself."""
    with BARE[agent.id](world) as bare:
        first_reply(bare.bot)
    disposable = [path for pattern in agent.disposable_paths for path in bare.home.glob(pattern)]
    return megabytes(bare.home), megabytes(bare.home) - megabytes(*disposable)


def added(world, agent):
    user, bot = world.user, world.new_bot()
    world.onboard("first", "--no-start", agent=agent.id, bot=world.new_bot())
    before = megabytes(user.state, CACHE)
    world.onboard("second", agent=agent.id, bot=bot)
    first_reply(bot)
    user.run("stop", "second")
    growth = megabytes(user.state, CACHE) - before
    for name in ("first", "second"):
        user.run("destroy", name, "--yes")
    return growth


def measure(world, rounds):
    """Once, since sizes hardly vary."""
    for agent in map(agents.get, BARE):
        (home, own), growth = bare_state(world, agent), added(world, agent)
        yield Figure(f"bare {agent.name} home", [home], "MB")
        yield Figure("  its own state", [own], "MB")
        yield Figure(f"second {agent.name}", [growth], "MB", round(own + ALLOWANCE_MB, 2))
