"""Pairing inside the sandbox, with the tiny agent. Its pairing.py says how a test plays the phone."""

import shlex

import pytest

from portside import channels
from portside.errors import UsageError
from portside.parsing.values import clean_value
from tests.support.harness.terminal import DOWN, Terminal, decode_file
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for
from tests.support.standins.whatsapp import WhatsApp

MINE, OTHER = "+15550100199", "+447700900123"
BOTH = ("--channel", "telegram", "--channel", "whatsapp")
LINK = "https://wa.me/settings/linked_devices#"
KEYS = "cat ~/.tiny/whatsapp/keys"


@pytest.fixture(autouse=True)
def whatsapp(world):
    return world.internet.mount(WhatsApp())


def phone(user, action, name="ada"):
    user.inside(name, f"printf %s {shlex.quote(action)} > /tmp/next && mv /tmp/next /tmp/phone")


def next_code(user):
    picture = user.folder / "code.png"
    wait_for(picture.exists, what="a code")
    code = decode_file(picture)
    picture.unlink()
    return code


def showing(user, *arguments, **variables):
    command = user.spawn(*arguments, "--qr-file", "code.png", **variables)
    return command, next_code(user)


def row(user, name="ada"):
    return user.json("status", name)["channels"][-1]


def test_in_a_terminal_it_can_be_retried_skipped_and_taken_up_again(world, user):
    with Terminal(user, *world.onboarding("ada", *BOTH, "--no-autostart"), **world.answers()) as terminal:
        terminal.answer("May it browse the web?")
        terminal.shows("It does not fit here")
        assert "can ban" in terminal.prose
        phone(user, "print pairing failed no \x1b[2Jluck")
        terminal.answer("What now?")
        terminal.wait(lambda: terminal.prose.count("It does not fit here") == 2, "another code")
        phone(user, "print pairing code https://elsewhere.example/#a,b,c,d")
        terminal.answer("What now?", DOWN)
        said = terminal.finish()
    assert "on WhatsApp" not in said
    assert "luck" in said and "not a pairing code" in said
    assert "\x1b[2Jluck" not in terminal.written and "elsewhere" not in terminal.written
    assert "WhatsApp is not paired" in user.run("status", "ada").out
    assert world.bot.ask(OWNER, "hello", expect="hello")

    with Terminal(user, "channels", "add", "ada", "whatsapp", lines=45) as terminal:
        terminal.shows(LINK)
        assert terminal.scan() in "".join(terminal.transcript.split())
        phone(user, f"scan {MINE}")
        assert f"paired with {MINE}" in terminal.finish()
    assert (row(user)["bot"], row(user)["connected"]) == (MINE, True)


def test_one_scan_outlives_a_kill_a_rebuild_a_rollback_and_stops_until_it_is_removed(world, user):
    assert "--qr-file" in world.onboard("ada", *BOTH, code=2).err
    assert user.states() == {}
    world.onboard("ada", *BOTH, "--no-start")
    assert "--qr-file" in user.run("start", "ada", code=2).err

    starting, first = showing(user, "start", "ada")
    phone(user, "expire")
    assert next_code(user) != first
    phone(user, f"stall {MINE}")
    keys = user.inside("ada", "until cat ~/.tiny/whatsapp/scanned; do sleep 0.05; done")
    starting.kill()
    user.finish(starting, None)

    for command in ("start ada", "rebuild ada", "rollback ada --yes", "channels stop ada whatsapp", "stop ada"):
        user.run(*command.split())
    user.run("start", "ada")
    user.run("channels", "start", "ada", "whatsapp")
    assert user.inside("ada", KEYS) == keys
    assert (row(user)["bot"], row(user)["connected"]) == (MINE, True)

    user.run("channels", "remove", "ada", "whatsapp")
    user.inside("ada", "test ! -e ~/.tiny/whatsapp")
    assert "--qr-file" in user.run("channels", "add", "ada", "whatsapp", code=2).err


def test_a_failure_keeps_what_worked_and_rotate_pairs_again(world, user):
    world.onboard()
    adding, _ = showing(user, "channels", "add", "ada", "whatsapp")
    phone(user, "flood")
    assert "more than 1 MiB" in user.finish(adding, 1).err
    user.run("stop", "ada")
    assert "not running" in user.run("channels", "rotate", "ada", "whatsapp", code=1).err
    assert "WhatsApp is not paired" in user.run("start", "ada", code=1).err
    assert world.bot.ask(OWNER, "hello", expect="hello")

    rebuilding, _ = showing(user, "rebuild", "ada")
    phone(user, f"scan {MINE}")
    user.finish(rebuilding)
    keys = user.inside("ada", KEYS)
    rotation, _ = showing(user, "channels", "rotate", "ada", "whatsapp")
    phone(user, "print pairing scanned *")
    assert "named no account" in user.finish(rotation, 1).err
    assert (user.inside("ada", KEYS), row(user)["connected"]) == (keys, True)

    rotation, _ = showing(user, "channels", "rotate", "ada", "whatsapp")
    phone(user, f"scan {OTHER}")
    user.finish(rotation)
    assert user.inside("ada", KEYS).startswith(OTHER)
    assert row(user)["bot"] == OTHER


def test_two_sandboxes_do_not_answer_for_one_account_and_the_scan_waits(world, user):
    for name, code in (("ada", 0), ("bob", 1)):
        onboarding, _ = showing(user, *world.onboarding(name, "--channel", "whatsapp"), **world.answers())
        phone(user, f"scan {MINE}", name)
        said = user.finish(onboarding, code).err
    assert "ada" in said
    user.run("channels", "stop", "ada", "whatsapp")
    user.run("onboard", "bob", "--resume")
    assert row(user, "bob")["connected"] is True


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("+1 (555) 010-0199, 0044 7700 900123", f"{MINE},{OTHER}"),
        ("\u202a+1\u00a0555\u2011010\u20110199\u202c +44 (0)7700 900123", f"{MINE},{OTHER}"),
        ("15550100199 447700900123;+1.555.010.0199", f"{MINE},{OTHER}"),
        ('["15550100199@s.whatsapp.net", "*"]', f"{MINE},*"),
        ("*", "*"),
    ],
)
def test_numbers_are_taken_as_people_write_them(written, stored):
    assert clean_value(channels.get_manifest("whatsapp").allowlist, written) == stored


@pytest.mark.parametrize("written", ["07700 900123", "(555) 010-0199", "+1555*", "@ada", "+1", "155501001991555@lid"])
def test_what_may_be_somebody_elses_number_is_refused(written):
    with pytest.raises(UsageError, match=r"Entry 2 .* country code"):
        clean_value(channels.get_manifest("whatsapp").allowlist, f"{MINE}, {written}")
