"""The proxy's guards, as a program in a sandbox meets them."""

import json
import os
import signal

from tests.support.harness.findings import diagnose
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.service import wait_for

GROUP, HOOK = -1001, "https://hooks.example/private-path"


def test_a_strict_agent_writes_only_to_its_own_people_and_leaves_a_webhook_alone(world, user):
    bot, other = world.bot, world.new_bot()
    bot.privacy_mode = False
    world.onboard()
    config = json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))
    api = f"https://api.telegram.org/bot{config['channels']['telegram']['botToken']}"

    def is_refused(*calls):
        replies = user.inside("ada", "; ".join(f"curl -s {call}; echo" for call in calls)).splitlines()
        return ["Portside refused" in reply for reply in replies]

    def message(chat):
        return f"{api}/sendMessage -d chat_id={chat} -d text=history"

    bot.say(STRANGER, "hi")
    bot.say(STRANGER, "hi", group=-1002)
    bot.members.add((-1002, OWNER))
    bot.ask(OWNER, "hello", group=GROUP)
    search = json.dumps({"model": "gpt-5-mini", "input": "say: x", "tools": [{"type": "web_search"}]})
    held = config["model"]["placeholder"]
    leaks = [
        message(STRANGER),
        message(-1002),
        f"https://api.telegram.org/bot{other.id}:theirs/getMe",
        "https://api.openai.com/v1/models -H 'Authorization: Bearer theirs'",
        f"https://api.openai.com/v1/responses -H 'Authorization: Bearer {held}' -d '{search}'",
    ]
    assert all(is_refused(*leaks, f"{api}/setWebhook -d url={HOOK}"))
    assert f"the chat {STRANGER} is not admitted" in user.run("logs", "ada").out

    saved = wait_for(lambda: next(user.state.rglob("sightings.json"), None), 5)
    wait_for(lambda: f'"person": "{OWNER}"' in saved.read_text(), 5, "the group to be saved")
    os.kill(user.supervisors()[0], signal.SIGKILL)
    wait_for(lambda: not user.supervisors())
    user.run("start", "ada")
    assert is_refused(message(GROUP), message(STRANGER)) == [False, True]

    user.run("network", "mode", "ada", "open")
    assert is_refused(*leaks, f"{api}/setWebhook -d url={HOOK}") == [False] * len(leaks) + [True]

    bot.webhook = HOOK
    user.inside("ada", f"curl -fs {api}/deleteWebhook")
    assert bot.webhook == HOOK
    wait_for(lambda: "has a webhook" in user.json("status", "ada")["channels"][0]["problem"], 10)
    assert "channel.webhook-set" in [finding["id"] for finding in diagnose(user, "ada", code=1)]
    user.run("doctor", "ada", "--fix", "--yes", code=None, **world.internet.environment)
    assert not bot.webhook and bot.ask(OWNER, "back", expect="back")
    assert user.leaks() == []
