"""`portside budget`, with the tiny agent."""

import pytest

from tests.support.harness.findings import only
from tests.support.harness.world import OWNER
from tests.support.standins.model import Model
from tests.support.standins.service import wait_for


def list_alerts(bot):
    return [each.text for each in bot.sent if "Portside, ada: alert" in each.text]


def wait_for_alerts(bot, count):
    wait_for(lambda: len(list_alerts(bot)) >= count, 20, lambda: f"alert {count}")
    return list_alerts(bot)


@pytest.mark.long_only
def test_the_owner_hears_once_of_each_level_and_the_cap_outlasts_a_restart(world, user):
    world.onboard("ada", TZ="Pacific/Kiritimati")
    # At $2 for a million, each reply costs $0.85.
    world.model.output_tokens = 425_000
    world.bot.ask(OWNER, "model: one", expect="echo: one")
    report = user.json("budget", "ada", "--daily", "$1", "--monthly-tokens", "2M")
    assert (report["changed"], report["timezone"]) == (True, "Pacific/Kiritimati")
    assert report["daily"]["usd"] == {"cap": 1, "spent": pytest.approx(0.85, abs=0.001), "estimated": 0}
    assert "used 80% of its budget" in wait_for_alerts(world.bot, 1)[0]
    world.bot.ask(OWNER, "model: two", expect="echo: two")
    assert "It has spent $1.70 today, and its daily cap is $1.00" in wait_for_alerts(world.bot, 2)[1]

    user.run("restart", "ada")
    world.bot.say(OWNER, "model: three")
    wait_for(lambda: "Refused a model call" in user.run("logs", "ada").text, 20, "the refusal")
    assert not world.model.heard("three")
    assert user.json("list")["sandboxes"][0]["problem"] == user.json("status", "ada")["problem"] == "over budget"
    assert "portside budget ada --daily USD" in only(user, "sandbox.over-budget", "--offline")["remedy"]

    assert user.json("budget", "ada", "--daily", "off")["monthly"]["tokens"]["cap"] == 2_000_000
    world.bot.ask(OWNER, "model: four", expect="echo: four")
    assert len(list_alerts(world.bot)) == 2


def test_a_cap_in_dollars_and_a_model_with_no_price_exclude_each_other(world, user):
    world.save_only()
    add = "model", "add", "ada", "--provider", "openai", "--model", "stand-in-1", "--no-verify"
    user.run("budget", "ada", "--monthly", "20")
    assert "--monthly-tokens" in user.run(*add, code=2).text
    assert "--monthly-tokens" in user.run("model", "set", *add[2:], code=2).text
    local = world.internet.serve_plain(Model(key=None, hosts=()))
    user.run("model", "add", "ada", "--provider", "ollama", "--model-url", local, "--model", "stand-in-2")

    user.run("budget", "ada", "--off")
    user.run(*add)
    assert "openai/stand-in-1 has no known price" in user.run("budget", "ada", "--daily", "5", code=2).text
    daily = user.json("budget", "ada", "--daily-tokens", "1,000,000")["daily"]
    assert (daily["usd"]["cap"], daily["usd"]["spent"], daily["tokens"]["cap"]) == (None, None, 1_000_000)


def test_a_restored_backup_keeps_what_was_spent(world, user):
    world.onboard("ada")
    world.model.output_tokens = 425_000
    world.bot.ask(OWNER, "model: one", expect="echo: one")
    user.run("backup", "ada", file := str(user.folder / "ada.backup"))
    rows = user.json("usage", "ada")["rows"]
    user.run("destroy", "ada", "--yes")

    user.run("restore", file)
    assert user.json("usage", "ada")["rows"] == rows
    assert user.json("budget", "ada", "--daily", "1")["daily"]["usd"]["spent"] == pytest.approx(0.85, abs=0.001)
