"""Real Hermes is restarted during a turn that outlasts the wait for it."""

import time

import pytest

from tests.support.harness.talk import answers, read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

GUEST = 43


def test_only_the_interrupted_turn_is_resumed(world, user):
    world.onboard(agent="hermes", TELEGRAM_ALLOWED_IDS=f"{OWNER},{GUEST}")
    assert answers(world.bot, GUEST)
    read_replies()
    world.bot.say(OWNER, "run: touch ~/begun; sleep 60")
    user.inside("ada", "timeout 30 sh -c 'until test -e ~/begun; do sleep 0.1; done'")
    before = len(world.bot.sent)

    def resumed_in():
        return {sent.chat_id for sent in world.bot.sent[before:] if "interrupted by a gateway" in sent.text}

    user.run("restart", "ada")

    wait_for(resumed_in, 60, "the turn to be resumed")
    time.sleep(10)
    assert resumed_in() == {OWNER}
