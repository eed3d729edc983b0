"""Choosing a model through the installed command, with no agent to boot."""

from tests.support.harness.state import entry
from tests.support.standins.model import new_key


def choose(world, *flags, agent="tiny", code=0, key=""):
    """Onboard ada with these flags for her model, and return what was printed to stderr."""
    arguments = ["onboard", "ada", "--agent", agent, "--no-start", "--fresh", *flags]
    return world.user.run(*arguments, code=code, **world.answers() | {"PORTSIDE_MODEL_KEY": key}).err


def model_of(world):
    return entry(world.user).record.model


def plain_key(world):
    """Give the stand-in a key that looks like no provider's, so that every provider takes it."""
    world.model.key = new_key("")
    world.canaries.append(world.model.key)
    return world.model.key
