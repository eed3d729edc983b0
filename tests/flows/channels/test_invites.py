"""`channels invite`, through the installed command, with the tiny agent on Telegram."""

import time

import pytest

from portside.domain.invites import parse_lifetime
from portside.errors import UsageError
from portside.store import Store
from tests.support.harness.terminal import CTRL_C, Terminal
from tests.support.harness.world import OWNER, STRANGER
from tests.support.standins.service import wait_for

INVITE = ("channels", "invite", "ada", "telegram")
GUEST, OTHER = 43, 44


def admitted(user):
    return [int(each) for each in Store(user.state).get("ada").plan.channel("telegram").values["allowedIds"].split(",")]


def invites(user):
    return Store(user.state).get("ada").record.invites


def await_greeting(bot, person):
    wait_for(lambda: any(sent.chat_id == person and "You are in" in sent.text for sent in bot.sent), 60, "a greeting")


def test_only_the_first_new_person_to_send_it_directly_is_admitted_even_after_a_restart(world, user):
    bot = world.bot
    world.onboard()
    invite = user.json(*INVITE)
    code = invite["code"]
    assert invite["link"] == f"https://t.me/{bot.username}?start={code}"
    assert 86300 < invite["expires"] - time.time() <= 86400
    user.run("stop", "ada")
    user.run("start", "ada")
    assert "An invite to telegram is open until" in user.run("channels", "list", "ada").out
    assert user.json("channels", "list", "ada")["invites"] == [{"channel": "telegram", "expires": invite["expires"]}]
    process = user.inside("ada", "cat /tmp/pid /proc/$(cat /tmp/pid)/stat | cut -d ' ' -f 1,22")

    # The agent is not shown the code, so it cannot pass it on.
    assert "join-xxxx" in bot.ask(OWNER, f"/start {code}")
    bot.privacy_mode = False
    bot.say(STRANGER, f"/start {code}", group=-100)
    bot.forward(STRANGER, f"/start {code}", author=OWNER)
    bot.say(STRANGER, "/start join-aaaaaaaaaaaaaaaa")
    bot.say(GUEST, f"/start {code}")
    bot.say(OTHER, f"/start {code}")
    await_greeting(bot, GUEST)

    assert bot.ask(GUEST, "hello") == "tiny 1.0: hello"
    assert (admitted(user), invites(user)) == ([OWNER, GUEST], ())
    assert {sent.chat_id for sent in bot.sent} == {OWNER, GUEST}
    assert bot.conflicts == 0
    assert user.inside("ada", "cat /tmp/pid /proc/$(cat /tmp/pid)/stat | cut -d ' ' -f 1,22") == process
    wait_for(lambda: f"{GUEST} joined on telegram" in user.run("logs", "ada").out, 10, "the log's line")
    world.canaries.append(code)
    assert user.leaks() == []


def test_a_terminal_shows_a_code_and_who_joined_and_neither_a_late_nor_a_revoked_one_works(world, user):
    bot = world.bot
    world.onboard()
    revoked = user.json(*INVITE)["code"]
    assert user.json(*INVITE, "--revoke")["changed"] is True
    late = user.json(*INVITE, "--expires", "1s")
    with Terminal(user, *INVITE) as terminal:
        terminal.shows("?start=")
        left_open = terminal.scan().partition("=")[2]
        terminal.type(CTRL_C)
        assert "The invite stays open" in terminal.finish()
    with Terminal(user, *INVITE) as terminal:
        terminal.shows("?start=")
        assert "Ctrl-C leaves the invite open" in terminal.visible
        time.sleep(max(0, late["expires"] - time.time()))
        bot.say(STRANGER, f"/start {revoked}")
        bot.say(STRANGER, f"/start {late['code']}")
        bot.say(OTHER, left_open.capitalize())
        await_greeting(bot, OTHER)
        bot.say(GUEST, f"/start {terminal.scan().partition('=')[2]}")
        assert f" {GUEST} joined ada on telegram" in terminal.finish()
        assert f"{OTHER}, {GUEST}" not in terminal.prose
    assert admitted(user) == [OWNER, OTHER, GUEST]


def test_stop_remove_and_another_bot_end_invites_and_a_reissued_token_does_not(world, user):
    world.save_only()

    def change(verb, **variables):
        user.run("channels", verb, "ada", "telegram", "--no-verify", "--yes", **variables)

    result = user.run(*INVITE, "--no-verify")
    assert "this message: join-" in result.out
    assert "portside start ada" in result.err
    change("rotate", TELEGRAM_BOT_TOKEN=world.bot.reissue())
    assert len(invites(user)) == 1
    change("rotate", TELEGRAM_BOT_TOKEN=world.new_bot().token)
    assert invites(user) == ()
    change("invite")
    change("stop")
    assert invites(user) == ()
    assert "portside channels start ada telegram" in user.run(*INVITE, code=1).err
    change("start")
    change("invite")
    change("remove")
    assert invites(user) == ()


def test_where_an_invite_cannot_work_it_says_why_and_what_to_do(world, user):
    world.save_only()
    user.run("channels", "add", "ada", "whatsapp", "--no-verify", WHATSAPP_ALLOWED_IDS="+15551230000")
    error = user.json("channels", "invite", "ada", "whatsapp", code=2)["error"]
    assert "end-to-end encrypted" in error["message"]
    assert "portside channels set ada whatsapp WHATSAPP_ALLOWED_IDS=+15551230000,THEIR_ID" in error["remedy"]
    for listed, reason in (("*", "already answers anyone"), ("", "would become the owner")):
        user.run("channels", "set", "ada", "telegram", f"TELEGRAM_ALLOWED_IDS={listed}")
        assert reason in user.run(*INVITE, code=1).err
    assert invites(user) == ()


@pytest.mark.parametrize("raw", ["", "24", "0h", "-1h", "31d", "1.5h", "soon", "9" * 5000 + "s"], ids=range(8))
def test_a_lifetime_needs_a_unit_and_has_bounds(raw):
    assert (parse_lifetime("30m"), parse_lifetime(" 30 D")) == (1800, 30 * 86400)
    with pytest.raises(UsageError, match="--expires"):
        parse_lifetime(raw)
