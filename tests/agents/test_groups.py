"""Each real agent keeps to the group rules on Telegram, Slack, Discord and Matrix, in one strict sandbox."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.support.harness.talk import read_replies
from tests.support.harness.world import OWNER, STRANGER, World
from tests.support.standins.discord import Discord
from tests.support.standins.discord_bot import TEXT, snowflake
from tests.support.standins.service import random_text, wait_for
from tests.support.standins.slack import Slack

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

# How long a message that must go unanswered is given, after a later one has been answered.
SILENCE_SECONDS = 3


@dataclass
class Chat:
    bot: object
    mention: str
    owner: object
    member: object
    stranger: object
    # Listed with a member, listed for everybody with no mention needed, and not listed.
    family: object
    lobby: object
    unlisted: object

    def say(self, person, text, group):
        self.bot.say(person, f"{self.mention} {text}", group)

    def assert_answers(self, person, group, *, mention=True):
        word, prefix = random_text(8), f"{self.mention} " * mention
        self.bot.say(person, f"{prefix}say: {word}", group)
        wait_for(lambda: any(f"echo: {word}" in sent.text for sent in self.bot.sent), 40, f"{person} in {group}")


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory, synapse):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.agent, world.bot.privacy_mode = request.param, False
        app = world.internet.mount(Slack()).new_app()
        bot = world.internet.mount(Discord()).new_bot(owner_id=100000000000000042)
        rooms = [
            bot.add_channel(snowflake(), TEXT, guild_id=bot.server_id, name=name, position=1)["id"] for name in "ab"
        ]
        world.matrix = [synapse.register(name) for name in ("bot", "owner", "member", "stranger")]
        matrix_bot, owner, member, stranger = world.matrix
        world.rooms = [owner.invite(matrix_bot, member, stranger) for _ in range(2)]
        world.direct_room = member.invite(matrix_bot)
        matrix_bot.join(world.direct_room)
        for room in world.rooms:
            for person in (matrix_bot, member, stranger):
                person.join(room)
        world.chats = {
            "telegram": Chat(world.bot, f"@{world.bot.username}", OWNER, 43, STRANGER, -1001, -1002, -1003),
            "slack": Chat(app, app.mention, "U0OWNER001", "U0MEMBER01", "U0STRANGER", "C0FAMILY", "C0LOBBY", "C0OTHER"),
            "discord": Chat(
                bot, bot.mention, bot.owner_id, "100000000000000043", "100000000000000666", bot.channel_id, *rooms
            ),
        }
        world.onboard(
            "ada",
            *(f"--channel={channel}" for channel in (*world.chats, "matrix")),
            "--no-start",
            agent=world.agent,
            SLACK_BOT_TOKEN=app.bot_token,
            SLACK_APP_TOKEN=app.app_token,
            SLACK_ALLOWED_USERS=world.chats["slack"].owner,
            DISCORD_BOT_TOKEN=bot.token,
            MATRIX_ALLOWED_USERS=owner.id,
            **matrix_bot.variables,
        )

        def allow(*arguments):
            world.user.run("groups", "allow", "ada", *arguments, "--no-verify")

        for channel, chat in world.chats.items():
            allow(channel, chat.family, "--members", chat.member)
            allow(channel, chat.lobby, "--members", "*", "--no-mention")
        allow("telegram", -1009, "--members", "*")
        allow("matrix", world.rooms[0], "--members", member.id, "--no-mention")
        world.user.run("start", "ada", **world.internet.environment)
        yield world


def in_each_chat(world, converse):
    with ThreadPoolExecutor() as pool:
        list(pool.map(converse, world.chats.values()))


def test_a_member_is_answered_in_the_group_and_nowhere_else(world):
    def converse(chat):
        chat.bot.say(chat.member, "say: forbidden directly")
        chat.say(chat.stranger, "say: forbidden stranger", chat.family)
        chat.say(chat.member, "say: forbidden elsewhere", chat.unlisted)
        chat.say(chat.owner, "say: forbidden owner", chat.unlisted)
        chat.assert_answers(chat.stranger, chat.lobby, mention=False)
        chat.assert_answers(chat.member, chat.family)
        read_replies()
        chat.assert_answers(chat.owner, chat.family)
        read_replies()
        chat.bot.say(chat.member, "say: forbidden unmentioned", chat.family)
        time.sleep(SILENCE_SECONDS)
        assert not [sent for sent in chat.bot.sent if "echo: forbidden" in sent.text]
        assert not {str(chat.member), str(chat.unlisted)} & {str(sent.chat_id) for sent in chat.bot.sent}

    in_each_chat(world, converse)
    assert not any(world.model.heard(f"forbidden {word}") for word in ("directly", "elsewhere", "owner"))


def test_a_member_has_no_commands(world):
    def converse(chat):
        before = len(chat.bot.sent)
        for command in ("/runs", "/new", "/status"):
            chat.say(chat.member, command, chat.family)
            chat.bot.say(chat.stranger, command, chat.lobby)
            time.sleep(1)
        time.sleep(SILENCE_SECONDS)
        assert [sent.text for sent in chat.bot.sent[before:] if "not authorized" not in sent.text] == []
        # Slack's apps keep a message that starts with a slash to themselves.
        prefix = f"{chat.mention} " if chat is world.chats["slack"] else ""
        chat.bot.say(chat.owner, f"{prefix}/runs", chat.lobby)
        wait_for(
            lambda: any("onboard" in sent.text for sent in chat.bot.sent[before:]), 20, lambda: chat.bot.sent[before:]
        )

    in_each_chat(world, converse)


@pytest.mark.parametrize("world", ["hermes"], indirect=True)
def test_a_member_cannot_approve_a_dangerous_command_and_the_owner_can(world, user):
    bot, chat = world.bot, world.chats["telegram"]
    user.inside("ada", "mkdir /tmp/precious")
    chat.say(chat.member, "run: rm -rf /tmp/precious", chat.family)
    prompt = wait_for(lambda: next((sent for sent in bot.sent if "Approval" in sent.text), None), 30, lambda: bot.sent)
    bot.press(chat.member, prompt, "ea:once:1")
    for answer in ("yes", "/approve"):
        chat.say(chat.member, answer, chat.family)
        time.sleep(SILENCE_SECONDS / 2)
    user.inside("ada", "test -d /tmp/precious")
    bot.press(chat.owner, prompt, "ea:once:1")
    user.inside("ada", "timeout 20 sh -c 'while [ -d /tmp/precious ]; do sleep 0.2; done'")


def test_a_matrix_room_has_its_own_member(world):
    (bot, owner, member, stranger), (listed, unlisted) = world.matrix, world.rooms
    member.say(world.direct_room, "say: forbidden directly")
    stranger.say(listed, "say: forbidden stranger", mention=bot)
    owner.say(unlisted, "say: forbidden owner", mention=bot)
    member.say(listed, "/runs")
    assert member.ask(listed, bot, "say: hello", expect="echo: hello")
    time.sleep(SILENCE_SECONDS)
    assert owner.heard(unlisted, bot) == member.heard(world.direct_room, bot) == []
    assert not [text for text in owner.heard(listed, bot) if "echo: forbidden" in text or "onboard" in text]
    assert owner.ask(listed, bot, "/runs", expect="onboard")


def test_a_telegram_channel_is_answered_when_it_is_listed(world):
    bot = world.bot
    bot.post(-1008, f"@{bot.username} say: forbidden channel")
    bot.post(-1009, f"@{bot.username} say: news")
    wait_for(lambda: any(sent.chat_id == -1009 and "echo: news" in sent.text for sent in bot.sent), 30, "a reply")
    assert not world.model.heard("forbidden channel")


def test_the_owners_code_lists_a_group_on_the_running_agent(world, user):
    def list_groups():
        return {row["id"] for row in user.json("groups", "list", "ada")["groups"]}

    # A Telegram bot cannot write first.
    world.chats["telegram"].assert_answers(OWNER, None, mention=False)
    slack = world.chats["slack"].bot
    tunnelled = list(slack.sockets)
    codes = {
        channel: user.json("groups", "allow", "ada", channel, "--members", chat.member, "--no-verify")["code"]
        for channel, chat in world.chats.items()
    }
    matrix_code = user.json("groups", "allow", "ada", "matrix", "--no-verify")["code"]
    # The proxy reads a socket only from its start, so the agents reconnect first.
    wait_for(lambda: any(each not in tunnelled for each in slack.sockets), 60, "Slack to reconnect")
    for channel in ("slack", "discord"):
        world.chats[channel].assert_answers(world.chats[channel].owner, world.chats[channel].lobby)
    for channel, chat in world.chats.items():
        chat.say(chat.owner, codes[channel], chat.unlisted)
    world.matrix[1].say(world.rooms[1], matrix_code)
    expected = {world.rooms[1], *(str(chat.unlisted) for chat in world.chats.values())}
    wait_for(lambda: expected <= list_groups(), 90, list_groups)
    for chat in world.chats.values():
        wait_for(lambda chat=chat: any("is listed" in sent.text for sent in chat.bot.sent), 60, "the confirmation")
    wait_for(lambda: user.json("status", "ada")["healthy"], 60, "the reload")
    in_each_chat(world, lambda chat: chat.assert_answers(chat.member, chat.unlisted))
