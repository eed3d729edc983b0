"""Invites, approvals and notices on WeCom and DingTalk, which keep no message for a bot that is not connected."""

import pytest

from tests.support.agents.approval_scenario import await_reply_to_send, list_allowed
from tests.support.standins import dingtalk, wecom
from tests.support.standins.service import wait_for

OWNER, GUEST = "ZhangSan", "WangWu"


def onboard(world, channel, *flags):
    if channel == "wecom":
        bot = world.internet.mount(wecom.WeCom()).bot
        variables = bot.variables | {"WECOM_ALLOWED_USERS": OWNER}
    else:
        service = world.internet.mount(dingtalk.DingTalk())
        bot, variables = service.bot, service.answers | {"DINGTALK_ALLOWED_USERS": OWNER}
    world.canaries.append(bot.secret)
    world.onboard("ada", f"--channel={channel}", *flags, **variables)
    assert bot.ask(OWNER, "hello", timeout=10) == "tiny 1.0: hello"
    return bot


def invite_guest(user, bot, channel):
    bot.ask(GUEST, user.json("channels", "invite", "ada", channel)["code"], expect="You are in", timeout=20)
    assert bot.ask(GUEST, "thanks", timeout=10) == "tiny 1.0: thanks"


@pytest.mark.parametrize("channel", ["wecom", "dingtalk"])
def test_an_invite_and_an_approval_leave_the_agents_socket_open(world, user, channel):
    bot = onboard(world, channel)
    sockets = list(bot.sockets)
    invite_guest(user, bot, channel)

    user.inside("ada", "curl -s https://news.example/; true")
    reply = await_reply_to_send(lambda: [sent.text.strip("`\n") for sent in bot.sent], "news.example")
    assert bot.ask(GUEST, reply, timeout=10) == f"tiny 1.0: {reply}" and list_allowed(user) == ()
    bot.ask(OWNER, reply, expect="can now reach", timeout=20)
    assert list_allowed(user) == ("news.example",)
    assert [sent.chat_id for sent in bot.sent if sent.text == f"tiny 1.0: {reply}"] == [GUEST]
    assert bot.sockets == sockets and not getattr(bot, "unacknowledged", ())


@pytest.mark.long_only
def test_an_invite_leaves_dingtalks_socket_open_in_the_open_mode_too(world, user):
    bot = onboard(world, "dingtalk", "--network=open")
    sockets = list(bot.sockets)
    invite_guest(user, bot, "dingtalk")
    assert bot.sockets == sockets


@pytest.mark.long_only
def test_a_wecom_notice_arrives_while_the_sandbox_runs_and_once_it_is_stopped(world, user):
    bot = onboard(world, "wecom")
    user.run("notify", "set", "ada", "wecom")

    def assert_notified():
        run_id = user.run("doctor", "ada", "--background", **world.internet.environment).out.strip()
        wait_for(lambda: any(run_id in sent.text for sent in bot.sent), 30, "the notice")
        assert bot.takeovers == 0

    assert_notified()
    user.run("stop", "ada")
    assert_notified()
