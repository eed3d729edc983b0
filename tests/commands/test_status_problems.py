"""`status` goes by what the proxy sees, whatever the agent says of itself."""

import json

from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for

# The agent is frozen, so it keeps reporting that it is connected.
FREEZE = "kill -STOP $(cat /tmp/pid); cat /etc/portside/tiny.json"


def test_status_names_the_cause_of_a_disconnected_channel(world, user):
    world.onboard()
    world.bot.ask(OWNER, "hi")
    placeholder = json.loads(user.inside("ada", FREEZE))["channels"]["telegram"]["botToken"]

    def after_a_poll(words):
        def row():
            (found,) = user.json("status", "ada")["channels"]
            return words in found["problem"] and found

        claim = user.inside(
            "ada", f"curl -so /dev/null https://api.telegram.org/bot{placeholder}/getUpdates; cat /tmp/health.json"
        )
        assert json.loads(claim) == {"telegram": True}
        assert wait_for(row, 20, words)["connected"] is False

    for fault, words in (("blocked", "blocked"), ("untrusted", "TLS")):
        world.internet.fault("api.telegram.org", fault)
        after_a_poll(words)
    world.internet.fault("api.telegram.org", None)
    world.bot.webhook = "https://hooks.example/x"
    after_a_poll("has a webhook")
    api = f"https://api.telegram.org/bot{placeholder}"
    user.inside("ada", f"curl -s {api}/getUpdates {api}/getMe")
    assert "has a webhook" in user.run("status", "ada", "--check", code=1).out
    world.bot.revoke()
    after_a_poll("rejects the token")
