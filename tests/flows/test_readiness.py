"""Waiting for an agent."""

from portside.store import Store
from portside.supervisor import control
from portside.supervisor.site import Site
from tests.harness.world import OWNER
from tests.standins.service import wait_for


def test_exits_that_the_agent_got_over_fail_no_later_change(world, user):
    """Hermes exits at each /restart. A new key reaches the proxy alone, so nothing clears the count."""
    world.onboard()
    folder = Site.here().folder(Store(user.state).get("ada"))

    def is_back(exits):
        report = control.status(folder)
        return (report.crashes, report.agent) == (exits, "running") and user.inside("ada", "cat /tmp/pid", code=None)

    for exits in (1, 2):
        user.inside("ada", "kill -KILL $(cat /tmp/pid)", code=None)
        wait_for(lambda exits=exits: is_back(exits))
    world.model.key = f"{world.model.key[:-4]}Zz09"
    world.canaries.append(world.model.key)
    user.run("model", "set", "ada", **world.answers())
    assert control.status(folder).crashes == 2
    assert world.bot.ask(OWNER, "hello", expect="hello", timeout=20)
