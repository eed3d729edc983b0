"""A backup of a real agent in the middle of a turn."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.harness.state import entry
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

# What both agents tell their model when they resume a turn that a crash cut off.
_RESUMING = "previous turn was interrupted"
_SLOW_STEP = "sleep 8; echo rested"


def back_up_during_a_turn(world, file):
    user = world.user
    begun = user.state / "instances" / entry(user).instance / "home" / "begun"
    # A sandbox that starts again gets an empty /tmp.
    slow = f"run: touch ~/begun /tmp/same; {_SLOW_STEP}"
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(world.bot.ask, OWNER, slow, expect="ran:")
        wait_for(begun.exists, 90, "the turn to begin")
        user.run("backup", "ada", file)
        assert "rested" in turn.result()
    user.inside("ada", "test -e /tmp/same")
    world.model.requests.clear()


def assert_no_turn_was_resumed(model):
    """Call it with the restored agent's model, once that has been asked to recall something."""
    assert model.heard("recall: ")
    # The conversation may hold such a note from an earlier turn.
    since = [each.body.decode(errors="replace").partition(_SLOW_STEP)[2] for each in model.requests]
    assert any(since) and not any(_RESUMING in text for text in since)
