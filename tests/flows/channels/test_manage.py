"""Changes that reach a running sandbox with no rebuild."""

import json

import pytest

from tests.support.harness.state import boots, entry, killed_after, staged, stored_secrets
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.model import Model
from tests.support.standins.service import wait_for


@pytest.fixture
def bot(world):
    world.onboard()
    world.bot.ask(OWNER, "plum")
    return world.bot


def placeholder(user):
    return json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["channels"]["telegram"]["botToken"]


def status_of(user, url):
    return user.run("exec", "ada", "--", "curl", "-so/dev/null", "-w%{http_connect} %{http_code}", url, code=None).out


def test_stop_cuts_the_channel_off_and_start_brings_it_back(world, user, bot):
    url = f"https://api.telegram.org/bot{placeholder(user)}/getMe"
    assert status_of(user, url) == "200 200"

    assert user.json("channels", "stop", "ada", "telegram")["changed"]

    assert not bot.polling
    assert status_of(user, url) == "403 000"
    user.run("network", "allow", "ada", "api.telegram.org")
    assert status_of(user, url) == "200 401"
    stopped = entry(user)
    assert user.json("plan", "ada")["disabledChannels"] == ["telegram"]
    assert not user.json("channels", "stop", "ada", "telegram")["changed"]
    assert not user.json("channels", "add", "ada", "telegram", **world.answers())["changed"]
    assert entry(user) == stopped
    user.run("channels", "start", "ada", "telegram")
    assert bot.ask(OWNER, "hi")
    assert not user.json("channels", "start", "ada", "telegram")["changed"]
    assert boots(user) == 1


def test_remove_clears_the_secret_the_hosts_and_the_files(world, user, bot):
    user.run("rebuild", "ada")

    user.run("channels", "remove", "ada", "telegram")

    assert user.json("plan", "ada")["credentialBindings"] == []
    assert bot.token not in stored_secrets(user)
    assert [row["for"] for row in user.json("network", "list", "ada")["allowed"]] == ["model"]
    user.run("rollback", "ada", "--yes")
    assert user.inside("ada", "ls ~/.tiny") == "state\n"
    assert not user.json("channels", "remove", "ada", "telegram")["changed"]
    assert "channels add" in user.run("channels", "start", "ada", "telegram", code=2).err
    user.run("channels", "add", "ada", "telegram", **world.answers())
    assert bot.ask(OWNER, "recall: plum") == "recalled plum: yes"


def test_a_killed_remove_is_completed_by_the_next_command(user, bot):
    assert killed_after(user, 1, "channels", "remove", "ada", "telegram") is None

    user.run("channels", "remove", "ada", "telegram")

    assert bot.token not in stored_secrets(user)
    assert user.inside("ada", "ls ~/.tiny") == "state\n"


def test_rotating_the_same_bot_restarts_nothing(world, user, bot):
    held, old, before = placeholder(user), bot.token, entry(user)
    world.canaries.append(wrong := old[:-4] + "0000")
    assert "rejected" in user.run("channels", "rotate", "ada", "telegram", code=1, TELEGRAM_BOT_TOKEN=wrong).err
    assert "TELEGRAM_BOT_TOKEN" in user.run("channels", "rotate", "ada", "telegram", code=2).err
    assert not user.json("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=old)["changed"]
    assert entry(user) == before
    world.canaries.append(new := bot.reissue())
    wait_for(lambda: "rejects the token" in user.json("status", "ada")["channels"][0]["problem"])

    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=new)

    refusals = len(world.telegram.refused_tokens)
    assert bot.ask(OWNER, "hi")
    assert len(world.telegram.refused_tokens) == refusals
    assert (placeholder(user), boots(user)) == (held, 1)
    assert {old, new} & stored_secrets(user) == {new}


def test_rotating_to_another_bot_needs_consent_and_the_new_bot_answers(world, user, bot):
    held, other, before = placeholder(user), world.new_bot(), entry(user)

    refusal = user.run("channels", "rotate", "ada", "telegram", code=2, TELEGRAM_BOT_TOKEN=other.token).err

    assert "another bot" in refusal
    assert entry(user) == before
    assert other.token not in stored_secrets(user)
    user.run("channels", "rotate", "ada", "telegram", "--yes", TELEGRAM_BOT_TOKEN=other.token)
    assert other.ask(OWNER, "hi", timeout=20)
    assert placeholder(user) != held
    assert not bot.polling


def test_set_changes_settings_and_refuses_secrets_and_bad_values(user, bot):
    user.run("channels", "set", "ada", "telegram", "TELEGRAM_ALLOWED_IDS=42; 9007199254740993", "requireMention=no")

    assert bot.ask(9007199254740993, "hi")
    settings = user.json("channels", "list", "ada")["channels"][0]["settings"]
    assert settings == {"TELEGRAM_ALLOWED_IDS": "42,9007199254740993", "TELEGRAM_REQUIRE_MENTION": "0"}
    before = entry(user)
    assert not user.json("channels", "set", "ada", "telegram", "requireMention=0")["changed"]
    for assignment in (f"botToken={bot.token}", bot.token, "colour=red", "allowedIds=@ada", "groupPolicy=all"):
        user.run("channels", "set", "ada", "telegram", "requireMention=1", assignment, code=2)
    assert entry(user) == before


def test_model_set_verifies_first_and_needs_no_restart(world, user, bot):
    before = entry(user)
    world.canaries.append(new := world.model.key[:-4] + "0000")
    assert "rejected" in user.run("model", "set", "ada", code=1, PORTSIDE_MODEL_KEY=new).err
    assert not user.json("model", "set", "ada", "--model", "gpt-5-mini")["changed"]
    assert "--provider" in user.run("model", "set", "ada", code=2).err
    assert entry(user) == before
    old, world.model.key = world.model.key, new

    user.run("model", "set", "ada", OPENAI_API_KEY=new)

    assert bot.ask(OWNER, "model: one") == "echo: one"
    assert old not in stored_secrets(user)
    local = Model(key=None)
    user.run("model", "set", "ada", "--model-url", f"{world.internet.serve_plain(local)}/v1", "--model", "stand-in-1")
    assert bot.ask(OWNER, "model: two") == "echo: two"
    assert local.heard("two")
    assert new not in local.keys_seen
    assert boots(user) == 1


def test_network_rules_take_effect_at_once(world, user, bot):
    for host in ("a.docs.example", "b.docs.example"):
        world.internet.mount(Page(host, "a page"))
    assert status_of(user, "https://a.docs.example/") == "403 000"
    assert [row["host"] for row in user.json("network", "list", "ada")["refused"]] == ["a.docs.example"]

    user.run("network", "allow", "ada", "https://*.Docs.example/path")

    assert status_of(user, "https://a.docs.example/") == "200 200"
    assert user.json("network", "list", "ada")["refused"] == []
    assert not user.json("network", "allow", "ada", "*.docs.example")["changed"]
    user.run("network", "deny", "ada", "b.docs.example")
    assert status_of(user, "https://b.docs.example/") == "403 000"
    assert status_of(user, "https://a.docs.example/") == "200 200"
    assert "channels stop" in user.run("network", "deny", "ada", "*.telegram.org", code=2).err
    for host in ("localhost", "10.0.0.1", "*", "*.com", "a b", "docs.example:0"):
        user.run("network", "allow", "ada", host, code=2)
    assert boots(user) == 1


@pytest.mark.parametrize("state", ["stopped", "unbuilt", "unfinished"])
def test_changes_work_on_a_sandbox_that_is_not_running(world, user, state):
    if state == "stopped":
        world.onboard()
        user.run("stop", "ada")
    elif state == "unbuilt":
        world.save_only()
    else:
        assert killed_after(user, 3, *world.onboarding(), **world.answers()) is None
    other = world.new_bot()

    user.run("channels", "rotate", "ada", "telegram", "--yes", TELEGRAM_BOT_TOKEN=other.token)
    user.run("channels", "set", "ada", "telegram", "allowedIds=7")
    user.run("model", "set", "ada", "--model", "stand-in-1")
    user.run("network", "allow", "ada", "docs.example")

    assert user.states() == {"ada": state}
    user.run(*(["onboard", "ada", "--resume"] if state == "unfinished" else ["start", "ada"]), **world.answers())
    assert other.ask(7, "model: hi") == "echo: hi"
    assert entry(user).record.model.model == "stand-in-1"


def test_somebody_who_is_taken_off_the_list_stays_off_when_the_agent_fails(world, user):
    def allowed():
        return entry(user).plan.channel("telegram").values["allowedIds"]

    world.onboard(TELEGRAM_ALLOWED_IDS="42,43,44")
    plan = json.loads(json.dumps(user.json("plan", "ada")).replace("42,43,44", "42,43,45"))
    user.run("rebuild", "ada", "--yes", "--agent-version", "2.0-broken", code=1, **staged(plan))
    assert allowed() == "42,43"

    user.inside("ada", "touch ~/.tiny/jammed; kill $(cat /tmp/pid)", code=None)
    said = user.run("channels", "set", "ada", "telegram", "TELEGRAM_ALLOWED_IDS=42", code=1).err
    assert "The change stays" in said
    assert allowed() == "42"
