"""A real agent that is frozen fails `status --check`, and is restarted. Only `--long` runs this."""

import time

import pytest

from portside import agents
from portside.services import Services
from portside.supervisor.client import observe
from portside.supervisor.daemon import probes
from tests.support.harness.findings import diagnose, faults
from tests.support.harness.notices import notices
from tests.support.harness.talk import answers, read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

FREEZE = {"hermes": "kill -STOP $(cat /tmp/.gateway-pid)", "openclaw": "kill -STOP $(pgrep -o openclaw)"}


@pytest.mark.agent
@pytest.mark.long_only
@pytest.mark.parametrize("agent", FREEZE)
def test_a_frozen_agent_is_restarted(world, user, agent):
    def is_busy():
        services = Services.from_env()
        return observe.get_health(services, services.store.get("ada"))["telegram"].busy

    def replies():
        services = Services.from_env()
        events = observe.get_status(services, services.store.get("ada")).sightings
        return sum(each["count"] for each in events if (each["kind"], each["owner"]) == ("reply", "telegram"))

    world.onboard(agent=agent)
    assert answers(world.bot)
    wait_for(lambda: not is_busy(), 60, "the turn to end")
    read_replies()
    idle = replies()
    wait_for(lambda: replies() > idle, probes.POLL_SECONDS, "an idle agent's poll to show at the proxy")
    world.internet.fault("api.openai.com", "hang")
    world.bot.say(OWNER, "say: slowly")
    wait_for(is_busy, 30, f"{agents.get(agent).name} to report its turn")
    world.internet.fault("api.openai.com", None)
    wait_for(lambda: not is_busy(), 90, "the turn to end")

    user.inside("ada", FREEZE[agent])
    deadline = time.monotonic() + 180
    assert user.json("status", "ada", "--check", code=1)["problem"] == "agent not answering"
    assert "sandbox.not-answering" in faults(diagnose(user, "ada", code=1))
    (alert,) = wait_for(lambda: notices(world.bot), deadline - time.monotonic(), "the restart")
    assert "stopped answering" in alert
    world.bot.wait_polling(120)
    assert answers(world.bot)
    user.run("status", "ada", "--check")
    print(user.run("logs", "ada").out)
