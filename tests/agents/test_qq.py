"""Each real agent answers on QQ from one sandbox, which the tests share in order."""

import json

import pytest

from tests.support.agents.invite_scenario import assert_invite_and_approval_work
from tests.support.harness.talk import read_replies
from tests.support.harness.world import World
from tests.support.standins.qq import FRIEND, GROUP, OTHER_GROUP, OWNER, QQ, STRANGER
from tests.support.standins.service import random_text, wait_for

pytestmark = [pytest.mark.agent, pytest.mark.long_only]


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.agent, world.qq = request.param, world.internet.mount(QQ())
        world.canaries.append(world.qq.bot.secret)
        variables = world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}
        flags = ("--channel=qq", f"--qr-file={world.user.folder / 'code.png'}")
        world.user.run(*world.onboarding("ada", *flags, agent=world.agent), **variables)
        yield world


def answers(bot, person=OWNER, group=None):
    word = random_text(8)
    bot.wait_connected(40)
    read_replies()
    return bot.ask(person, f"say: {word}", expect=f"echo: {word}", timeout=40, group=group)


def assert_owner_alone_is_answered(world, bot):
    bot.wait_connected(40)
    bot.say(STRANGER, "/bot-ping")
    bot.say(STRANGER, "say: let me in", GROUP)
    bot.send_file(STRANGER, "bait.txt", b"bait", caption="say: let me in")
    assert answers(bot, bot.owner)
    assert not world.model.heard("let me in") and b"bait" not in bot.downloaded
    assert not any(STRANGER in call for call in bot.calls)


def test_the_owner_alone_is_answered(world, user):
    assert_owner_alone_is_answered(world, world.qq.bot)
    assert answers(world.qq.bot, group=GROUP)
    assert [row["connected"] for row in user.json("status", "ada")["channels"]] == [True]


def test_a_rebuild_needs_no_second_scan_and_a_member_is_answered_only_in_their_group(world, user):
    bot = world.qq.bot
    user.run("stop", "ada")
    user.run("groups", "allow", "ada", "qq", GROUP, "--members", FRIEND)
    user.run("rebuild", "ada", "--yes")
    user.run("start", "ada")
    assert_owner_alone_is_answered(world, bot)
    assert len(world.qq.tasks) == 1

    before = len(bot.sent)
    bot.say(FRIEND, "say: let me in")
    bot.say(FRIEND, "say: let me in", OTHER_GROUP)
    bot.say(FRIEND, "/status", GROUP)
    reply = answers(bot, FRIEND, GROUP)
    assert [sent.text for sent in bot.sent[before:]] == [reply] and not world.model.heard("let me in")


def test_a_reset_secret_is_replaced(world, user):
    bot = world.qq.bot
    world.canaries.append(bot.reissue())
    user.run("channels", "rotate", "ada", "qq", QQ_CLIENT_SECRET=bot.secret)
    assert answers(bot)


def test_files_go_both_ways(world, user):
    bot, content = world.qq.bot, random_text(16)
    read_replies()
    bot.send_file(OWNER, "list.txt", content.encode(), caption="say: got it")
    wait_for(lambda: any("echo: got it" in sent.text for sent in bot.sent), 20, lambda: bot.sent[-2:])
    assert content in user.inside("ada", "find ~ -type f -name '*.txt' -exec cat {} +")

    report = f"/home/agent/.{world.agent}/workspace/report.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    read_replies()
    bot.say(OWNER, {"hermes": f"say: MEDIA:{report}", "openclaw": f"tool: tool_call {call}"}[world.agent])
    assert [file.data for file in wait_for(lambda: bot.files, 20, lambda: bot.sent[-2:])] == [b"all is well"]


def test_the_owner_approves_a_host_and_a_guest_joins_by_invite(world, user):
    assert_invite_and_approval_work(world, user, "qq", world.qq.bot, OWNER, FRIEND)


def test_a_stopped_channel_hangs_up(world, user):
    user.run("channels", "stop", "ada", "qq")
    wait_for(lambda: not world.qq.bot.connected, 20, "the socket to close")


def test_no_secret_leaked_and_no_ordinary_call_was_refused(world, user):
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
    (log,) = user.state.glob("sandboxes/*/sandbox.log")
    assert "Refused a call" not in log.read_text(errors="replace")
