"""Each real agent, from an image. tests/agents shows the same on bubblewrap."""

import pytest

from tests.support.contract.engine_world import EngineWorld
from tests.support.harness.talk import answers, recalls
from tests.support.harness.user import ENGINE
from tests.support.harness.world import OWNER

# The first run builds the image.
pytestmark = [pytest.mark.agent, pytest.mark.image, pytest.mark.timeout(2400)]


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
def test_it_replies_through_the_swap_before_and_after_a_rebuild(tmp_path, agent):
    with EngineWorld(tmp_path) as world:
        user, bot = world.user, world.bot
        user.patience = 1800
        world.onboard(agent=agent)
        assert answers(bot)
        bot.ask(OWNER, "say: quince", expect="echo: quince")
        before = world.platform.agents(world.instance())

        user.run("rebuild", "ada")

        assert answers(bot)
        assert recalls(bot, "quince")
        assert user.json("status", "ada")["engine"] == ENGINE
        (after,) = world.platform.agents(world.instance())
        assert [after] != before
        seen = world.platform.describe(world.instance()) + user.inside("ada", "env; grep -r . /etc/portside")
        assert not [secret for secret in world.canaries if secret in seen]
        assert bot.conflicts == 0
