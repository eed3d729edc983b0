"""A second person joins a running real agent, and the owner approves a host, in the same way on either."""

from tests.support.agents.approval_scenario import await_reply_to_send, list_allowed
from tests.support.harness.talk import answers, read_replies
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.service import random_text, wait_for

GUEST, LATECOMER = 4401, 4402


def assert_a_guest_joins_by_invite(world, user):
    """It leaves the guest in the allowlist."""
    bot, conflicts = world.bot, world.bot.conflicts
    code = user.json("channels", "invite", "ada", "telegram")["code"]
    bot.say(GUEST, f"/start {code}")
    wait_for(lambda: [sent for sent in bot.sent if sent.chat_id == GUEST and "You are in" in sent.text], 90, "hello")
    assert answers(bot, GUEST)
    bot.say(LATECOMER, f"/start {code}")
    bot.say(LATECOMER, "say: me too")
    read_replies()
    assert answers(bot, OWNER)

    row = next(row for row in user.json("channels", "list", "ada")["channels"] if row["id"] == "telegram")
    listed = row["settings"]["TELEGRAM_ALLOWED_IDS"].split(",")
    assert (listed[0], listed[-1]) == (str(OWNER), str(GUEST))
    assert not world.model.heard("me too")
    assert all(sent.chat_id != LATECOMER for sent in bot.sent)
    assert bot.conflicts == conflicts


def assert_invite_and_approval_work(world, user, channel, bot, owner, guest):
    """For a bot that listens on a socket. It leaves the guest in the allowlist."""

    def read(person):
        return [sent.text for sent in bot.sent if sent.chat_id == person]

    def await_text(person, text):
        wait_for(lambda: any(text in each for each in read(person)), 60, lambda: (text, read(person)[-3:]))

    def say(person, text):
        wait_for(lambda: bot.sockets, 40, "the bot's socket")
        bot.say(person, text)

    def assert_answered(person):
        word = random_text(8)
        read_replies()
        say(person, f"say: {word}")
        await_text(person, f"echo: {word}")

    world.internet.mount(Page("news.example", "high water"))
    user.inside("ada", "curl -sS https://news.example/ 2>&1; true")
    reply = await_reply_to_send(lambda: read(owner), "news.example")
    say(guest, reply)
    assert_answered(owner)
    assert list_allowed(user) == ()
    say(owner, reply.capitalize())
    await_text(owner, "ada can now reach news.example.")
    assert "high water" in user.inside("ada", "curl -sS https://news.example/")

    code = user.json("channels", "invite", "ada", channel)["code"]
    say(guest, code)
    await_text(guest, "You are in")
    assert_answered(guest)
    assert_answered(owner)
    assert not world.model.heard(reply.capitalize()) and not world.model.heard(code)
