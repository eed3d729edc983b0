"""Choosing channels, and what they send when a background run ends."""

import sqlite3
from contextlib import closing

import pytest

from portside.domain.runs import MAX_RUNS, RunSummary
from portside.flows.core.context import Context
from portside.flows.notifications import send as flow
from portside.services import Services
from portside.store import DamagedSubscription, Store
from tests.support.harness.findings import only
from tests.support.harness.notices import DISCORD_OWNER, finished, in_background, notices, onboard_both, results, runs
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for
from tests.support.standins.wechat import WeChat


@pytest.fixture
def discord(world):
    return onboard_both(world)


def listed(user):
    document = user.json("notify", "list", "ada")
    return document["choice"], {row["id"]: row["state"] for row in document["channels"] if row["chosen"]}


def sql(user, statement, *parameters):
    with closing(sqlite3.connect(user.state / "portside.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def announced(times=1):
    """The deliveries of a new run, sent from this process so that a test can shorten the pauses."""
    services = Services.from_env()
    sandbox = services.store.get("ada")
    run_id = services.store.runs.record(sandbox, "doctor", "succeeded", RunSummary("All is well."))
    for _ in range(times):
        flow.notify_run_finished(Context(services, None, {}), run_id, sandbox.id)
    return {each.channel: each for each in services.store.runs.find(run_id, sandbox.id).deliveries}


def test_the_choice_outlives_restart_rebuild_and_pruning_and_needs_no_agent(world, user):
    world.onboard()
    assert world.bot.ask(OWNER, "hello")
    store = Store(user.state)
    sandbox = store.get("ada")
    assert user.json("notify", "set", "ada", "Telegram", "telegram")["changed"]
    assert store.get("ada").revision == sandbox.revision
    rebuilt = in_background(user, "rebuild", "ada")
    assert (rebuilt["status"], results(rebuilt)) == ("succeeded", {"telegram": "sent"})
    for _ in range(MAX_RUNS):
        store.runs.record(sandbox, "rollback", "succeeded", RunSummary("Done."))
    assert not runs(user, "rebuild")

    user.run("stop", "ada")
    world.model.key = "another"
    run = in_background(user, "doctor", "ada")
    assert (run["status"], results(run), user.processes()) == ("failed", {"telegram": "sent"}, {})
    first, second = notices(world.bot)
    assert rebuilt["id"] in first
    for part in (run["id"], run["summary"]["outcome"], "key", "portside model set ada"):
        assert part in second
    assert not user.leaks()
    user.run("destroy", "ada", "--yes")
    assert sql(user, "SELECT * FROM notice_choices") == []


def test_a_stopped_or_removed_channel_stays_chosen_and_sends_nothing(world, user, discord):
    user.run("channels", "stop", "ada", "telegram")
    assert "Telegram is stopped" in user.run("notify", "set", "ada", "telegram", "discord").err
    run = in_background(user)
    assert results(run) == {"telegram": "skipped", "discord": "sent"}
    assert [message.chat_id for message in discord.sent] == [DISCORD_OWNER]
    assert not world.bot.calls
    user.run("channels", "remove", "ada", "discord", "--yes")
    assert listed(user) == ("set", {"telegram": "stopped", "discord": "absent"})
    assert "no Discord channel" in only(user, "sandbox.notices-silent", "--offline", severity="warning")["message"]
    assert {(each.result, each.detail) for each in announced().values()} == {
        ("skipped", "Telegram is stopped."),
        ("skipped", "ada has no Discord channel."),
    }


def test_a_channel_that_cannot_tell_an_owner_is_refused_with_the_reason(user, discord):
    user.run("notify", "set", "ada", "discord")
    user.run("channels", "set", "ada", "telegram", "allowedIds=")
    reasons = {"pigeon": "no channel of that name", ",": "no channel of that name", "slack": "ada has no Slack"}
    for channel, reason in (reasons | {"whatsapp": "WhatsApp's keys", "telegram": "no owner"}).items():
        assert reason in user.json("notify", "set", "ada", channel, code=2)["error"]["message"]
    assert listed(user) == ("set", {"discord": "ready"})


def test_a_rate_limit_is_waited_out_and_holds_up_no_other_channel(world, user, discord):
    user.run("notify", "set", "ada", "telegram", "discord")
    world.bot.flood(1, retry_after=3)
    deliveries = announced(times=2)
    assert [each.result for each in deliveries.values()] == ["sent", "sent"]
    assert deliveries["telegram"].at - runs(user, "doctor")[0].ended >= 3
    assert deliveries["discord"].at < deliveries["telegram"].at
    assert (world.bot.calls, len(notices(world.bot)), len(notices(discord))) == (["sendMessage"] * 2, 1, 1)


def test_retries_are_bounded_in_number_and_in_time(world, user, discord, monkeypatch):
    user.run("notify", "set", "ada", "telegram")
    monkeypatch.setattr(flow, "RETRY_DELAYS", (0, 0))
    for retry_after, attempts in ((3600, 1), (1, 3)):
        world.bot.calls.clear()
        world.bot.flood(9, retry_after)
        assert (announced()["telegram"].result, len(world.bot.calls)) == ("failed", attempts)


def test_a_channel_that_is_stopped_during_a_pause_is_not_tried_again(world, user, discord):
    user.run("notify", "set", "ada", "telegram")
    world.bot.flood(1, retry_after=5)
    run_id = user.json("doctor", "ada", "--offline", "--background")["run"]["id"]
    wait_for(lambda: world.bot.calls)
    assert "chosen for notices" in user.run("channels", "stop", "ada", "telegram").err
    assert (results(finished(user, run_id)), world.bot.sent) == ({"telegram": "skipped"}, [])


def test_a_failed_delivery_does_not_fail_the_run(world, user, discord):
    user.run("notify", "set", "ada", "telegram", "discord")
    world.bot.blocked_by.add(OWNER)
    run = in_background(user)
    assert (run["status"], results(run)) == ("succeeded", {"telegram": "failed", "discord": "sent"})
    assert world.bot.calls == ["sendMessage"]


def test_wechat_is_sent_the_context_token_that_the_agent_kept(world, user):
    service = world.internet.mount(WeChat())
    bot = service.bot
    world.canaries.append(bot.token)
    world.onboard()
    bot.say(bot.owner, "hello")
    (context,) = bot.contexts
    kept = f".tiny/wechat/{bot.account}.context-tokens.json"
    user.inside("ada", f"""mkdir -p .tiny/wechat; echo '{{"{bot.owner}": "{context}"}}' > {kept}""")
    user.run("stop", "ada")
    user.run("channels", "add", "ada", "wechat", "--no-verify", **bot.variables)
    user.run("notify", "set", "ada", "wechat")
    assert results(in_background(user)) == {"wechat": "sent"}
    assert context.encode() in service.requests[-1].body


@pytest.mark.parametrize("cleared", [False, True], ids=["never set", "cleared"])
def test_only_the_first_run_of_a_sandbox_with_no_choice_suggests_one(world, user, discord, cleared):
    if cleared:
        assert user.json("notify", "clear", "ada")["changed"]
    assert listed(user) == ("cleared" if cleared else "never set", {})
    said = [user.run("doctor", "ada", "--offline", "--background") for _ in range(1 if cleared else 2)]
    suggested = ["portside notify set ada telegram" in each.err for each in said]
    assert suggested == ([False] if cleared else [True, False])
    assert (results(finished(user, said[0].out.strip())), world.bot.sent) == ({}, [])


def test_a_damaged_choice_blocks_nothing_else_and_can_be_replaced(world, user, discord):
    user.run("notify", "set", "ada", "telegram")
    store = Store(user.state)
    for junk in (b"\xff\x00", '"telegram"', "[1]", '["../x"]', "[" * 100_000):
        sql(user, "UPDATE notice_choices SET channels = ?", junk)
        with pytest.raises(DamagedSubscription, match="damaged"):
            store.notices.get_subscription(store.get("ada").id)
    assert "portside notify set ada" in user.json("notify", "list", "ada", code=1)["error"]["remedy"]
    only(user, "sandbox.notices-damaged", "--offline", severity="warning")
    user.run("channels", "stop", "ada", "discord")
    assert (in_background(user)["status"], world.bot.sent) == ("succeeded", [])
    user.run("notify", "clear", "ada")
    assert listed(user) == ("cleared", {})
    sql(user, "UPDATE notice_choices SET since = 'soon'")
    user.run("notify", "set", "ada", "telegram")
    assert listed(user) == ("set", {"telegram": "ready"})
