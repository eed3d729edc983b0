"""Each real agent answers on Telegram, Slack, Discord and WeChat from one sandbox, which the tests share in order."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.support.agents.runs_scenario import (
    assert_huge_run_is_one_plain_message,
    await_view,
    fill_history,
    no_model_call,
)
from tests.support.harness.talk import read_replies
from tests.support.harness.world import OWNER, STRANGER, World
from tests.support.standins import wechat
from tests.support.standins.discord import Discord
from tests.support.standins.service import random_text, wait_for
from tests.support.standins.slack import Slack

pytestmark = pytest.mark.agent

# Admitted, and not the owner.
FRIEND, SLACK_FRIEND = 43, "U0FRIEND01"


@dataclass
class Chat:
    bot: object
    owner: object
    stranger: object


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.agent = request.param
        world.wechat = world.internet.mount(wechat.WeChat())
        app = world.internet.mount(Slack()).new_app()
        bot = world.internet.mount(Discord()).new_bot(owner_id=100000000000000042)
        world.canaries += [app.bot_token, app.app_token, bot.token, world.wechat.bot.token]
        world.chats = {
            "telegram": Chat(world.bot, OWNER, STRANGER),
            "slack": Chat(app, "U0OWNER001", "U0STRANGER"),
            "discord": Chat(bot, bot.owner_id, "100000000000000666"),
            "wechat": Chat(world.wechat.bot, wechat.OWNER, wechat.STRANGER),
        }
        world.onboard(
            "ada",
            *(f"--channel={channel}" for channel in world.chats),
            f"--qr-file={world.user.folder / 'code.png'}",
            agent=world.agent,
            SLACK_BOT_TOKEN=app.bot_token,
            SLACK_APP_TOKEN=app.app_token,
            SLACK_ALLOWED_USERS=f"{world.chats['slack'].owner},{SLACK_FRIEND}",
            TELEGRAM_ALLOWED_IDS=f"{OWNER},{FRIEND}",
            DISCORD_BOT_TOKEN=bot.token,
        )
        yield world


def assert_owner_alone_is_answered(world, channels):
    def converse(chat):
        word = random_text(8)
        chat.bot.say(chat.stranger, "say: let me in")
        chat.bot.ask(chat.owner, f"say: {word}", expect=f"echo: {word}", timeout=60)
        assert str(chat.stranger) not in [str(sent.chat_id) for sent in chat.bot.sent]

    read_replies()
    with ThreadPoolExecutor() as pool:
        list(pool.map(converse, [world.chats[channel] for channel in channels]))
    assert not world.model.heard("let me in")


def connected(user):
    return {row["id"] for row in user.json("status", "ada")["channels"] if row["connected"]}


@pytest.fixture(scope="module")
def history(world):
    return fill_history(world.user)


def test_a_background_run_is_announced_and_looked_up_with_no_model_call(world, user, history):
    bot, (oldest, _, damaged) = world.bot, history
    bot.privacy_mode = False

    def ask(text, person=OWNER, **where):
        return bot.ask(person, text, timeout=20, **where)

    # A Telegram bot cannot write first.
    assert "portside notify set ada" in ask("/runs status")
    user.run("notify", "set", "ada", "telegram")
    run_id = user.run("doctor", "ada", "--background", **world.internet.environment).out.strip()
    notice = wait_for(lambda: next((sent for sent in bot.sent if run_id in sent.text), None), 60, "the notice")
    run = user.json("runs", "show", run_id)["run"]
    assert notice.chat_id == OWNER and f"doctor {run_id} {run['status']}" in notice.text
    await_view(user, "Notice: Telegram sent")

    with no_model_call(world.model):
        _, *rows, hint = ask("/runs").splitlines()
        kept = [each["id"] for each in user.json("runs", "list", "ada")["runs"]]
        assert [row.split()[0] for row in rows] == kept[:10] and "/runs ID" in hint
        assert (kept[0], kept[99]) == (run_id, oldest)
        detail = ask(f"/runs {run_id}")
        assert f"Doctor {run_id} {run['status']}" in detail and "Notice: Telegram sent" in detail
        assert ask(f"/runs {run_id[:7].upper()}", FRIEND) == detail
        assert ask(f"/runs@{bot.username} {run_id}", FRIEND, group=-100) == detail
        assert "Rebuilt, take 0." in ask(f"/runs {oldest}")
        assert ask(f"/runs {damaged}").startswith(f"The record of run {damaged} is damaged")
        assert "Notices go to Telegram" in ask("/runs status")
        assert "portside rebuild ada" in ask("/runs rebuild")
    assert user.json("runs", "list", "ada")["runs"][0]["id"] == run_id


@pytest.mark.parametrize("channel", ["telegram", "slack", "discord", "wechat"])
def test_a_huge_run_is_shown_as_plain_text_and_never_to_a_stranger(world, history, channel):
    chat, huge = world.chats[channel], history[1]
    # Slack's apps keep a message that starts with a slash to themselves.
    prefix = f"{chat.bot.mention} " if channel == "slack" else ""
    with no_model_call(world.model):
        chat.bot.say(chat.stranger, f"{prefix}/runs")
        if channel == "telegram":
            chat.bot.privacy_mode = False
            chat.bot.say(chat.stranger, "/runs", group=-200)
        assert_huge_run_is_one_plain_message(channel, chat.bot, chat.owner, huge, prefix)
        if channel == "slack":
            assert chat.bot.ask(SLACK_FRIEND, f"{prefix}/runs", expect=huge, timeout=20)
    assert not {str(chat.stranger), "-200"} & {str(sent.chat_id) for sent in chat.bot.sent}


def test_runs_command_answers_during_a_turn_without_interrupting_it(world, user, history):
    bot = world.bot
    bot.say(OWNER, "run: mkfifo /tmp/gate; cat /tmp/gate")
    user.inside("ada", "timeout 60 sh -c 'until [ -p /tmp/gate ]; do sleep 0.1; done'")
    with no_model_call(world.model):
        assert bot.ask(OWNER, "/runs", expect=history[1], timeout=8)
    user.inside("ada", "timeout 5 sh -c 'echo unhurried > /tmp/gate'")
    wait_for(lambda: any("ran:" in s.text and "unhurried" in s.text for s in bot.sent), 30, lambda: bot.sent[-2:])


def test_every_channel_answers(world, user):
    assert connected(user) == set(world.chats)
    assert_owner_alone_is_answered(world, world.chats)


def read_text_files(user):
    return user.inside("ada", "find ~ -type f -name '*.txt' -exec cat {} +")


def assert_agent_sends_a_file(world, user, channel):
    chat = world.chats[channel]
    report = f"/home/agent/.{world.agent}/workspace/{channel}.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    read_replies()
    chat.bot.say(chat.owner, {"hermes": f"say: MEDIA:{report}", "openclaw": f"tool: tool_call {call}"}[world.agent])

    def list_reports():
        # Hermes attaches any file whose path is in a reply, and the model echoes the path of one with no caption.
        return [file.data for file in chat.bot.files if not file.name.endswith("list.txt")]

    assert wait_for(list_reports, 40, lambda: chat.bot.sent[-2:]) == [b"all is well"]


@pytest.mark.parametrize("channel", ["telegram", "slack", "discord"])
def test_files_go_both_ways(world, user, channel):
    chat, content = world.chats[channel], random_text(16)
    read_replies()
    chat.bot.send_file(chat.owner, "list.txt", content.encode(), caption="say: got it")
    wait_for(lambda: any("echo: got it" in sent.text for sent in chat.bot.sent), 40, lambda: chat.bot.sent[-2:])
    assert content in read_text_files(user)
    assert_agent_sends_a_file(world, user, channel)


@pytest.mark.long_only
def test_files_go_both_ways_on_wechat(world, user):
    bot, content = world.wechat.bot, random_text(16)
    before = len(bot.sent)
    read_replies()
    bot.send_file(bot.owner, "list.txt", content.encode())
    wait_for(lambda: bot.sent[before:], 40, lambda: bot.calls[-5:])
    assert content in read_text_files(user)
    assert_agent_sends_a_file(world, user, "wechat")


@pytest.mark.long_only
@pytest.mark.parametrize("world", ["hermes"], indirect=True)
def test_hermes_answers_once_what_came_during_a_rebuild(world, user):
    chats, word = [world.chats["slack"], world.chats["discord"]], random_text(8)
    assert_owner_alone_is_answered(world, ["slack", "discord"])

    def count_answers():
        return [sum(f"echo: {word}" in sent.text for sent in each.bot.sent if not sent.deleted) for each in chats]

    with ThreadPoolExecutor(1) as pool:
        rebuild = pool.submit(user.run, "rebuild", "ada", "--yes")
        wait_for(lambda: not any(chat.bot.sockets for chat in chats), 60, "both sockets to close")
        for chat in chats:
            chat.bot.serves_history = True
            chat.bot.say(chat.stranger, "say: let me in")
            chat.bot.say(chat.owner, f"say: {word}")
        assert not (rebuild.done() or any(chat.bot.sockets for chat in chats))
        rebuild.result()
    wait_for(lambda: all(count_answers()), 40, count_answers)
    assert_owner_alone_is_answered(world, ["slack", "discord"])
    assert count_answers() == [1, 1]


def test_every_channel_answers_after_a_rebuild_with_no_second_scan(world, user):
    user.run("rebuild", "ada", "--yes")
    assert_owner_alone_is_answered(world, world.chats)
    assert world.wechat.qr_requests == 1
    rebuild = user.json("runs", "list", "ada")["runs"][0]["id"]
    assert world.bot.ask(OWNER, "/runs", expect=f"{rebuild} rebuild succeeded", timeout=20)


def test_a_revoked_token_silences_one_channel_until_it_is_replaced(world, user):
    bot, others = world.chats["discord"].bot, set(world.chats) - {"discord"}
    world.canaries.append(bot.reissue())
    assert_owner_alone_is_answered(world, others)
    wait_for(lambda: connected(user) == others, 30, "Discord alone to be down")

    user.run("channels", "rotate", "ada", "discord", DISCORD_BOT_TOKEN=bot.token)
    assert_owner_alone_is_answered(world, ["discord"])


def refusals(user):
    """Read the log's file, since the harness would take Hermes's own tracebacks in `logs` for Portside's."""
    (log,) = user.state.glob("sandboxes/*/sandbox.log")
    return [line for line in log.read_text(errors="replace").splitlines() if "Refused a call" in line]


@pytest.mark.long
def test_the_proxy_refused_no_ordinary_call(world, user):
    assert world.bot.commands and refusals(user) == []


@pytest.mark.long_only
def test_a_start_with_no_verify_keeps_a_webhook_and_reports_it(world, user):
    user.run("stop", "ada")
    world.bot.webhook = "https://hooks.example/shop"
    user.run("start", "ada", "--no-verify", code=None)

    def problem():
        return next(row["problem"] for row in user.json("status", "ada")["channels"] if row["id"] == "telegram")

    wait_for(lambda: "has a webhook" in problem(), 60, problem)
    assert world.bot.webhook and "deleteWebhook would cut off" in refusals(user)[-1]
    user.run("doctor", "ada", "--fix", "--yes", code=None, **world.internet.environment)
    assert world.bot.ask(OWNER, "say: back", expect="echo: back", timeout=90)


@pytest.mark.long
def test_no_secret_leaked(world, user):
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
