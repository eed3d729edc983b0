"""Each real agent answers on Telegram, Slack, Discord and WeChat from one sandbox, which the tests share in order."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.harness.talk import read_replies
from tests.harness.world import OWNER, STRANGER, World
from tests.standins import wechat
from tests.standins.discord import Discord
from tests.standins.service import random_text, wait_for
from tests.standins.slack import Slack

pytestmark = pytest.mark.agent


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
            SLACK_ALLOWED_USERS=world.chats["slack"].owner,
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


def test_every_channel_answers(world, user):
    assert connected(user) == set(world.chats)
    assert_owner_alone_is_answered(world, world.chats)


@pytest.mark.parametrize("channel", ["slack", "discord"])
def test_files_go_both_ways(world, user, channel):
    chat, content = world.chats[channel], random_text(16)
    read_replies()
    chat.bot.send_file(chat.owner, "list.txt", content.encode(), caption="say: got it")
    wait_for(lambda: any("echo: got it" in sent.text for sent in chat.bot.sent), 40, lambda: chat.bot.sent[-2:])
    assert content in user.inside("ada", "find ~ -type f -name '*.txt' -exec cat {} +")

    report = f"/home/agent/.{world.agent}/workspace/{channel}.txt"
    user.inside("ada", f"printf 'all is well' > {report}")
    call = json.dumps({"id": "message", "args": {"action": "send", "media": report}})
    read_replies()
    chat.bot.say(chat.owner, {"hermes": f"say: MEDIA:{report}", "openclaw": f"tool: tool_call {call}"}[world.agent])
    assert [file.data for file in wait_for(lambda: chat.bot.files, 40, lambda: chat.bot.sent[-2:])] == [b"all is well"]


def test_every_channel_answers_after_a_rebuild_with_no_second_scan(world, user):
    user.run("rebuild", "ada", "--yes")
    assert_owner_alone_is_answered(world, world.chats)
    assert world.wechat.qr_requests == 1


def test_a_revoked_token_silences_one_channel_until_it_is_replaced(world, user):
    bot, others = world.chats["discord"].bot, set(world.chats) - {"discord"}
    world.canaries.append(bot.reissue())
    assert_owner_alone_is_answered(world, others)
    wait_for(lambda: connected(user) == others, 30, "Discord alone to be down")

    user.run("channels", "rotate", "ada", "discord", DISCORD_BOT_TOKEN=bot.token)
    assert_owner_alone_is_answered(world, ["discord"])


def test_no_secret_got_out(world, user):
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
