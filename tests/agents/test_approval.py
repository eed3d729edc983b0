"""With each real agent, the owner approves a host from Telegram, Slack, Discord and Matrix, in one strict sandbox."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.support.agents.approval_scenario import await_reply_to_send, backdate_questions, is_question, list_allowed
from tests.support.harness.talk import read_replies
from tests.support.harness.world import OWNER, STRANGER, World
from tests.support.standins.discord import Discord
from tests.support.standins.internet import Page
from tests.support.standins.model import Model
from tests.support.standins.service import on_loop, random_text, wait_for
from tests.support.standins.slack import Slack

pytestmark = [pytest.mark.agent, pytest.mark.long_only]

SLACK_OWNER, DISCORD_OWNER = "U0OWNER001", "100000000000000042"


@dataclass
class Chat:
    as_owner: Callable
    # Sends the text as a stranger, as the bot, and as the owner in a group.
    as_others: Callable
    read: Callable

    def await_text(self, text):
        wait_for(lambda: time.sleep(0.2) or any(text in each for each in self.read()), 60, self.read)

    def assert_agent_answers(self):
        word = random_text(8)
        read_replies()
        self.as_owner(f"say: {word}")
        self.await_text(f"echo: {word}")


def make_chat(bot, owner, stranger, group, as_bot):
    def as_others(text):
        bot.say(stranger, text)
        bot.say(owner, text, group)
        as_bot(text)

    def read():
        return [sent.text for sent in bot.sent if str(sent.chat_id) == str(owner)]

    return Chat(lambda text: bot.say(owner, text), as_others, read)


def make_matrix_chat(bot, owner, stranger):
    direct, group, strangers = owner.invite(bot), owner.invite(bot, stranger), stranger.invite(bot)
    for room in (direct, group, strangers):
        bot.join(room)
    stranger.join(group)
    bot.call("PUT", f"user/{bot.id}/account_data/m.direct", {owner.id: [direct]})

    def as_others(text):
        for person, room in ((stranger, strangers), (owner, group), (bot, direct)):
            person.say(room, text)

    return Chat(lambda text: owner.say(direct, text), as_others, lambda: owner.heard(direct, bot))


@pytest.fixture(scope="module", params=["hermes", "openclaw"])
def world(request, tmp_path_factory, synapse):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.bot.privacy_mode = False
        world.app = app = world.internet.mount(Slack()).new_app()
        world.discord = bot = world.internet.mount(Discord()).new_bot(owner_id=DISCORD_OWNER)
        matrix = [synapse.register(name) for name in ("bot", "owner", "stranger")]

        def as_slack_app(text):
            on_loop(app._receive, app.user_id, None, {"text": text, "bot_id": app.bot_id})

        def as_discord_bot(text):
            on_loop(lambda: bot.post(bot.direct_channel(DISCORD_OWNER), bot.user, text, []))

        world.chats = {
            # Telegram never hands a bot its own message. The nearest is one that the owner forwards to it.
            "telegram": make_chat(world.bot, OWNER, STRANGER, -1001, lambda text: world.bot.forward(OWNER, text, 7)),
            "slack": make_chat(app, SLACK_OWNER, "U0STRANGER", "C0GROUP", as_slack_app),
            "discord": make_chat(bot, DISCORD_OWNER, "100000000000000666", bot.channel_id, as_discord_bot),
            "matrix": make_matrix_chat(*matrix),
        }
        flags = [*(f"--channel={channel}" for channel in world.chats)]
        if request.param == "openclaw":
            # With an Ollama server, OpenClaw has a second host that it would call unasked.
            world.model = world.internet.mount(Model(key=None))
            flags += ["--provider=ollama", "--model=stand-in-1", "--model-url", world.internet.serve_plain(world.model)]
        world.onboard(
            "ada",
            *flags,
            agent=request.param,
            PORTSIDE_MODEL_KEY=world.model.key or "",
            SLACK_BOT_TOKEN=app.bot_token,
            SLACK_APP_TOKEN=app.app_token,
            SLACK_ALLOWED_USERS=SLACK_OWNER,
            DISCORD_BOT_TOKEN=bot.token,
            MATRIX_ALLOWED_USERS=matrix[1].id,
            **matrix[0].variables,
        )
        in_each_chat(world, Chat.assert_agent_answers)
        yield world


def in_each_chat(world, converse):
    with ThreadPoolExecutor() as pool:
        list(pool.map(converse, world.chats.values()))


@pytest.mark.parametrize("channel", ["telegram", "slack", "discord", "matrix"])
def test_only_the_owners_direct_reply_allows_a_host(world, user, channel):
    chat, host = world.chats[channel], f"{channel}-news.example"
    world.internet.mount(Page(host, "high water"))
    backdate_questions(user)
    read_replies()
    chat.as_owner(f"run: curl -sS https://{host}/")
    reply = await_reply_to_send(chat.read, host)
    world.app.wait_connected()
    world.discord.wait_connected()

    chat.as_others(reply)
    log = f"An answer on {channel} allowed nothing"
    wait_for(lambda: time.sleep(0.5) or log in user.run("logs", "ada").out, 30, "the other replies to be checked")
    chat.assert_agent_answers()
    assert host not in list_allowed(user)

    typed = reply.replace(host, f"<http://{host}|{host}>") if channel == "slack" else reply
    chat.as_owner(f"{typed.capitalize()}.")
    chat.await_text(f"ada can now reach {host}.")
    chat.as_owner(f"run: curl -sS https://{host}/")
    chat.await_text("high water")
    assert not world.model.heard("Allow " + host) and not world.model.heard("Allow <http")
    assert f"Allowed {host}" in user.run("activity", "ada").out


def test_no_cursor_or_acknowledgement_is_behind(world):
    in_each_chat(world, Chat.assert_agent_answers)
    wait_for(lambda: not (world.bot.pending or world.app.unacknowledged), 10, lambda: world.app.unacknowledged)
    assert world.discord.identified == 1


def test_the_agent_called_no_host_unasked(world, user):
    refused = {row["host"] for row in user.json("network", "list", "ada")["refused"]}
    assert refused <= {f"{channel}-news.example" for channel in world.chats}
    assert sum(map(is_question, world.chats["telegram"].read())) == len(list_allowed(user)) == 4
