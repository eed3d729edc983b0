"""The supervisor's alerts, with the tiny agent in a real sandbox."""

import os
import signal
import time

import pytest

from portside.services import Services
from portside.store import Store
from portside.supervisor.daemon import alerts, runner
from tests.support.harness.notices import finished, notices, onboard_both, results, runs, senders
from tests.support.harness.supervising import supervise_ada
from tests.support.harness.user import CACHE, PLUGINS
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

BREAK = "rm -r .tiny/state; touch .tiny/state"


@pytest.fixture
def supervised(user, monkeypatch):
    """Runs a supervisor in this process, where its waits can be shortened."""
    monkeypatch.setattr(runner, "BACK_OFF", (0,))
    monkeypatch.setattr(runner, "RETRY_DELAYS", (600,))
    monkeypatch.setattr(alerts, "_POLL_SECONDS", 0)
    monkeypatch.setenv("PORTSIDE_CACHE", str(CACHE))
    monkeypatch.syspath_prepend(PLUGINS)
    # So that `senders` finds its children.
    assert os.environ["PORTSIDE_HOME"] == str(user.state)
    return supervise_ada


def sent_alerts(user):
    store = Store(user.state)
    return store.notices.get_sent_alerts(store.get("ada").id)


def settled_alerts(user):
    """After the supervisor has had time for several looks."""
    time.sleep(1)
    wait_for(lambda: not senders(user))
    return runs(user, "alert")


def test_a_failed_agent_causes_one_alert_for_each_incident(world, user, supervised, monkeypatch):
    world.onboard()
    assert world.bot.ask(OWNER, "hello")
    user.run("notify", "clear", "ada")
    user.inside("ada", BREAK)
    user.run("stop", "ada")
    with supervised() as report:
        wait_for(lambda: report().agent == "failed")
        assert not settled_alerts(user)
        user.run("notify", "set", "ada", "telegram")
        (notice,) = wait_for(lambda: notices(world.bot))
        (run,) = runs(user, "alert")
        for part in (run.id, "exited with code 1, 2 times in a row", "portside start ada"):
            assert part in notice
    with supervised() as report:
        wait_for(lambda: report().agent == "failed")
        assert len(settled_alerts(user)) == 1

        services, sandbox = Services.from_env(), Store(user.state).get("ada")
        services.engine(sandbox).import_state(sandbox.instance, [".tiny/state"], None)
        monkeypatch.setattr(alerts, "RECOVERED_SECONDS", 0.5)
        user.run("start", "ada")
        wait_for(lambda: not sent_alerts(user), what="the episode to end")
        user.inside("ada", f"{BREAK}; kill $(cat /tmp/pid)", code=None)
        wait_for(lambda: len(notices(world.bot)) == 2, what="the second alert")


def test_a_rejected_token_causes_one_alert_on_a_channel_that_works(world, user, supervised):
    discord = onboard_both(world, built=True)
    user.run("notify", "set", "ada", "telegram", "discord")
    with supervised():
        world.bot.wait_polling()
        world.bot.revoke()
        (notice,) = wait_for(lambda: notices(discord))
        assert "Telegram rejects the token" in notice and "portside channels rotate ada telegram" in notice
        assert results(finished(user, runs(user, "alert")[0].id)) == {"telegram": "failed", "discord": "sent"}
    refusals = len(world.telegram.refused_tokens)
    with supervised():
        wait_for(lambda: len(world.telegram.refused_tokens) > refusals)
        assert len(settled_alerts(user)) == 1

        world.canaries.append(world.bot.reissue())
        user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=world.bot.token)
        assert len(settled_alerts(user)) == 1
        world.bot.revoke()
        wait_for(lambda: len(notices(discord)) == 2, what="the alert for the new token")


def test_the_real_supervisor_tells_of_a_rejected_model_key_and_of_a_killed_run(world, user):
    world.onboard()
    user.run("notify", "set", "ada", "telegram")
    world.model.key = "another"
    world.bot.say(OWNER, "model: hello")
    (notice,) = wait_for(lambda: notices(world.bot))
    assert "rejects the key" in notice and "portside model set ada" in notice
    wait_for(lambda: not senders(user))

    world.internet.fault("api.openai.com", "hang")
    run_id = user.json("doctor", "ada", "--background")["run"]["id"]
    (worker,) = senders(user)
    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: len(notices(world.bot)) == 2, what="the killed run's notice")
    run = finished(user, run_id)
    assert (run["status"], results(run)) == ("interrupted", {"telegram": "sent"})
    assert run_id in notices(world.bot)[1] and "interrupted" in notices(world.bot)[1]
    assert len(runs(user, "alert")) == 1
    assert not user.leaks()
