"""Invites, group codes and approvals on Feishu and QQ, through the installed command with the tiny agent."""

import pytest

from tests.support.agents.approval_scenario import await_reply_to_send, list_allowed
from tests.support.standins import feishu, qq
from tests.support.standins.service import wait_for


@pytest.mark.parametrize("channel", ["feishu", pytest.param("qq", marks=pytest.mark.long_only)])
def test_a_guest_a_group_and_a_host_are_admitted_over_one_socket(world, user, channel):
    if channel == "feishu":
        bot, guest, group = world.internet.mount(feishu.Feishu()).app, feishu.FRIEND, f"oc_{'a' * 32}"
    else:
        bot, guest, group = world.internet.mount(qq.QQ()).bot, qq.FRIEND, qq.GROUP
    world.canaries.append(bot.secret)
    world.onboard("ada", f"--channel={channel}", **bot.variables)
    bot.ask(bot.owner, "hello", "tiny 1.0: hello", timeout=10)
    sockets = list(bot.sockets)

    bot.ask(guest, user.json("channels", "invite", "ada", channel)["code"], "You are in", timeout=20)
    bot.ask(guest, "thanks", "tiny 1.0: thanks", timeout=10)

    user.inside("ada", "curl -s https://news.example/; true")
    reply = await_reply_to_send(lambda: [sent.text for sent in bot.sent], "news.example")
    assert bot.ask(guest, reply, f"tiny 1.0: {reply}", timeout=10) and list_allowed(user) == ()
    bot.ask(bot.owner, reply, "can now reach", timeout=20)
    assert list_allowed(user) == ("news.example",)

    bot.say(bot.owner, user.json("groups", "allow", "ada", channel)["code"], group)
    wait_for(lambda: any(f"{group} is listed" in sent.text for sent in bot.sent), 20, lambda: bot.sent[-2:])
    assert [sent.chat_id for sent in bot.sent if sent.text == f"tiny 1.0: {reply}"] == [guest]
    assert bot.sockets == sockets
