"""Hermes answers on DingTalk from one sandbox, which the tests share in order."""

import re

import pytest

from tests.support.agents.approval_scenario import await_reply_to_send, list_allowed
from tests.support.harness.talk import answers, read_replies
from tests.support.harness.terminal import Terminal
from tests.support.harness.world import World
from tests.support.standins.dingtalk import FRIEND, GROUP, OWNER, STRANGER, DingTalk
from tests.support.standins.service import File, random_text, wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("hermes")) as world:
        world.dingtalk = world.internet.mount(DingTalk())
        world.bot = world.dingtalk.bot
        world.canaries.append(world.bot.secret)
        command = world.onboarding(
            "ada", "--channel=dingtalk", "--non-interactive", "--qr-file=code.png", agent="hermes"
        )
        variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
        with Terminal(world.user, *command, **variables) as terminal:
            terminal.shows("to become the owner")
            world.bot.say(OWNER, re.search(r"send it (\w+) to", terminal.prose)[1])
            terminal.finish()
        yield world


def assert_owner_alone_is_answered(world):
    world.bot.say(STRANGER, "say: let me in")
    world.bot.say(OWNER, "say: let me in", senderCorpId="dinganother", conversationId="cidOfAnother")
    assert answers(world.bot, OWNER)
    assert STRANGER not in [sent.chat_id for sent in world.bot.sent]
    assert not world.model.heard("let me in")
    read_replies()


def test_the_owner_is_answered_and_a_stranger_is_not(world, user):
    assert_owner_alone_is_answered(world)
    assert [row["connected"] for row in user.json("status", "ada")["channels"]] == [True]


def test_a_file_comes_in(world, user):
    content, before = random_text(16), len(world.bot.sent)
    world.bot.send_file(OWNER, "list.txt", content.encode())
    wait_for(lambda: world.bot.sent[before:], 20, lambda: world.bot.calls[-5:])
    assert content in user.inside("ada", "find ~ -type f -name '*list.txt' -exec cat {} +")


def test_a_file_goes_out(world, user):
    report = "/home/agent/.hermes/workspace/report.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    read_replies()
    world.bot.say(OWNER, f"say: MEDIA:{report}")
    wait_for(lambda: File("report.txt", b"all is well") in world.bot.files, 20, lambda: world.bot.sent[-2:])


def test_a_reply_arrives_after_its_webhook_has_expired(world):
    read_replies()
    world.bot.say(OWNER, "say: late", sessionWebhookExpiredTime=1)
    wait_for(lambda: any("echo: late" in sent.text for sent in world.bot.sent), 20, lambda: world.bot.sent[-2:])


def test_it_answers_after_a_rebuild_with_no_second_scan(world, user):
    user.run("rebuild", "ada", "--yes")
    assert_owner_alone_is_answered(world)
    assert len(world.dingtalk.links) == 1


def test_a_groups_member_is_answered_there_and_nowhere_else(world, user):
    bot = world.bot
    user.run("groups", "allow", "ada", "dingtalk", GROUP, "--members", FRIEND)
    bot.say(FRIEND, "say: let me in")
    bot.say(STRANGER, "say: let me in", GROUP)
    bot.say(OWNER, "say: let me in", "cidAn0therGroup==")
    bot.ask(FRIEND, "say: together", expect="echo: together", timeout=30, group=GROUP)
    assert not world.model.heard("let me in")


def test_a_new_secret_is_used(world, user):
    world.canaries.append(world.bot.reissue())
    wait_for(lambda: not user.json("status", "ada")["channels"][0]["connected"], 20, "DingTalk to be down")
    # The command may not return between the sign-in and the socket, where a message would be lost.
    world.dingtalk.handshake_seconds = 3
    user.run("channels", "rotate", "ada", "dingtalk", DINGTALK_CLIENT_SECRET=world.bot.secret)
    world.dingtalk.handshake_seconds = 0
    assert world.bot.connected
    assert_owner_alone_is_answered(world)
    assert not any(secret in user.inside("ada", "env; cat /proc/*/environ || true") for secret in world.canaries)


def test_no_secret_leaked_and_no_ordinary_call_was_refused(world, user):
    assert user.leaks() == []
    (log,) = user.state.glob("sandboxes/*/sandbox.log")
    assert "Refused a call" not in log.read_text(errors="replace")


def test_a_broken_socket_is_replaced_at_once(world):
    world.bot.drop(1011)
    world.bot.wait_connected(5)
    assert answers(world.bot, OWNER)


def test_the_owner_approves_a_host(world, user):
    bot = world.bot
    user.inside("ada", "curl -s https://news.example/; true")
    reply = await_reply_to_send(lambda: [sent.text for sent in bot.sent], "news.example")
    bot.ask(OWNER, reply, expect="can now reach", timeout=30)
    assert list_allowed(user) == ("news.example",) and not world.model.heard(reply)


def test_a_guest_joins_by_invite_and_a_stopped_channel_is_disconnected(world, user):
    code = user.json("channels", "invite", "ada", "dingtalk")["code"]
    world.bot.ask(FRIEND, code, expect="You are in", timeout=60)
    assert answers(world.bot, FRIEND)
    user.run("channels", "stop", "ada", "dingtalk")
    wait_for(lambda: not world.bot.connected, 15)
