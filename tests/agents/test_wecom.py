"""Each real agent answers on WeCom from one sandbox, which the tests share in order."""

import json
import re
import time

import pytest

from portside.channels.wecom.connection import subscribe
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from tests.support.agents.approval_scenario import await_reply_to_send, list_allowed
from tests.support.harness.talk import answers, read_replies
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import World
from tests.support.standins.service import random_text, wait_for
from tests.support.standins.wecom import OWNER, STRANGER, WeCom

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

MEMBER, GUEST = "WangWu", "ZhaoLiu"
GROUP, OTHER_GROUP = f"wr{random_text(30)}", f"wr{random_text(30)}"


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.agent, world.wecom = request.param, world.internet.mount(WeCom())
        world.canaries.append(world.wecom.bot.secret)
        variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
        world.user.run(*world.onboarding("ada", "--no-channel", "--no-start", agent=world.agent), **variables)
        with Terminal(world.user, "channels", "add", "ada", "wecom", **variables) as terminal:
            terminal.answer("How do you want to connect WeCom?")
            terminal.shows("to become the owner")
            world.wecom.bot.say(OWNER, re.search(r"send the bot (\w+)", terminal.prose)[1])
            terminal.finish()
        world.user.run("start", "ada", **variables)
        yield world


@pytest.fixture
def bot(world):
    read_replies()
    return world.wecom.bot


def assert_owner_alone_is_answered(world, bot):
    bot.say(STRANGER, "say: let me in")
    bot.say(STRANGER, "say: let me in", group=GROUP)
    answers(bot, OWNER)
    assert STRANGER not in [sent.chat_id for sent in bot.sent] and not world.model.heard("let me in")


def is_connected(user):
    return user.json("status", "ada")["channels"][0]["connected"]


def test_the_owner_alone_is_answered_and_the_secret_stays_outside(world, user, bot):
    assert is_connected(user)
    assert_owner_alone_is_answered(world, bot)
    assert bot.ask(OWNER, "say: here too", expect="echo: here too", group=OTHER_GROUP, timeout=30)
    seen = user.inside("ada", "env; cat /etc/portside/*.json /proc/[0-9]*/environ; true")
    assert bot.id in seen and bot.secret not in seen and user.leaks() == []


def test_a_rule_and_the_owner_outlast_a_rebuild_with_no_second_scan(world, user, bot):
    user.run("groups", "allow", "ada", "wecom", GROUP, "--members", MEMBER, "--yes")
    user.run("rebuild", "ada", "--yes")
    bot.say(MEMBER, "say: let me in")
    bot.say(MEMBER, "say: let me in", group=OTHER_GROUP)
    assert bot.ask(MEMBER, "say: in the team", expect="echo: in the team", group=GROUP, timeout=60)
    assert_owner_alone_is_answered(world, bot)
    assert len(world.wecom.codes) == 1


def test_a_file_goes_each_way(world, user, bot):
    content = random_text(16)
    bot.send_file(OWNER, "list.txt", content.encode())
    wait_for(
        lambda: content in user.inside("ada", "find ~ -type f -name '*list*.*' -size -2 -exec cat {} +"), 20, "the file"
    )

    # It takes two frames.
    report, data = f"/home/agent/.{world.agent}/workspace/report.txt", b"all is well\n" * 50_000
    user.inside("ada", f"yes 'all is well' | head -n 50000 > {report}")
    time.sleep(3)
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    bot.say(OWNER, {"hermes": f"say: MEDIA:{report}", "openclaw": f"tool: tool_call {call}"}[world.agent])
    # The model may echo the first file's path, which sends that one back too.
    wait_for(lambda: any(file.data == data for file in bot.files), 20, lambda: [file.name for file in bot.files])


def test_doctor_and_its_notice_leave_the_connection(world, user, bot):
    user.run("notify", "set", "ada", "wecom")
    sockets = list(bot.sockets)
    run_id = user.run("doctor", "ada", "--background", **world.internet.environment).out.strip()
    wait_for(lambda: any(run_id in sent.text for sent in bot.sent), 30, "the notice")
    answers(bot, OWNER)
    assert (bot.takeovers, bot.sockets) == (0, sockets)


def test_the_agent_takes_its_connection_back_and_holds_a_reply_meanwhile(world, user, bot):
    bot.say(OWNER, "run: mkfifo /tmp/gate; cat /tmp/gate")
    user.inside("ada", "timeout 20 sh -c 'until [ -p /tmp/gate ]; do sleep 0.1; done'")
    gate = user.spawn("exec", "ada", "--", "sh", "-c", "until [ -e /tmp/go ]; do sleep .1; done; echo held > /tmp/gate")
    http = Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
    with subscribe(http, {"botId": bot.id, "secret": bot.secret}):
        user.inside("ada", "touch /tmp/go")
    user.finish(gate)
    wait_for(lambda: any("ran:" in sent.text and "held" in sent.text for sent in bot.sent), 20, lambda: bot.sent[-2:])
    read_replies()
    answers(bot, OWNER)


def test_a_guest_joins_by_invite_and_the_owner_approves_a_host(world, user, bot):
    takeovers = bot.takeovers
    bot.ask(GUEST, user.json("channels", "invite", "ada", "wecom")["code"], expect="You are in", timeout=60)
    answers(bot, GUEST)
    user.inside("ada", "curl -s https://news.example/; true")
    reply = await_reply_to_send(lambda: [sent.text.strip("`\n") for sent in bot.sent], "news.example")
    bot.ask(OWNER, reply, expect="can now reach", timeout=30)
    assert list_allowed(user) == ("news.example",) and not world.model.heard(reply)
    assert bot.takeovers == takeovers


def test_no_log_holds_a_strangers_message(world, user):
    assert "let me in" not in user.run("logs", "ada", "-n", "100000").out
    assert user.inside("ada", "grep -rIls 'let me in' ~ /tmp; true") == ""


def test_a_reissued_secret_shows_as_down_until_it_is_replaced(world, user, bot):
    world.canaries.append(bot.reissue())
    wait_for(lambda: not is_connected(user), 20, "WeCom to be down")
    user.run("channels", "rotate", "ada", "wecom", **bot.variables)
    answers(bot, OWNER)
