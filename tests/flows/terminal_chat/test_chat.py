"""`portside chat`, in one sandbox that has no channel. tests/contract has the part that depends on the engine."""

import pytest

from tests.support.harness.findings import diagnose
from tests.support.harness.terminal import CTRL_C, CTRL_D, DOWN, Terminal, pasted
from tests.support.harness.world import OWNER, World

pytestmark = pytest.mark.xdist_group("chat")
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b31m\u202eb"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("chat")) as world:
        # The bot's token is exported too, and the flag wins.
        assert "Say hello with `portside chat ada`" in world.onboard("ada", "--no-channel").out
        yield world


def test_a_sandbox_with_no_channel_is_sound(world, user):
    status = user.json("status", "ada", "--check")
    assert status["channels"] == [] and "portside chat ada" in status["detail"]
    assert {each["id"]: each["severity"] for each in diagnose(user, "ada")}["channel.none"] == "ok"
    assert world.telegram.requests == []


def test_stdout_holds_the_answer_alone_with_no_control_character(user):
    result = user.run("chat", "ada", input=HOSTILE)
    assert (result.out, result.err) == ("tiny 1.0: a]0;title[2J31mb\n", "")


def test_piped_text_is_decoded_as_a_file_is(user, tmp_path):
    (path := tmp_path / "notes.txt").write_bytes("café au lait\r\nthé\r\n".encode("utf-16"))
    with path.open() as file:
        assert user.finish(user.spawn("chat", "ada", "read", "this", stdin=file)).out == (
            "tiny 1.0: read this\n\ncafé au lait\nthé\n"
        )


@pytest.mark.parametrize(("piped", "cause"), [(" \n", "no message"), ("x" * (1 << 20) + "x", "portside cp")], ids=len)
def test_input_that_cannot_be_sent_is_refused(user, piped, cause):
    assert cause in user.run("chat", "ada", input=piped, code=2).err


def test_an_approval_is_denied_in_a_pipe_and_shown_whole(user):
    reply = user.json("chat", "ada", "approve: rm -r ~\rls")
    assert reply == {"sandbox": "ada", "reply": "you answered False", "denied": ["rm -r ~\\rls"]}


def test_a_failing_model_gets_its_cause_and_remedy(world, user):
    world.model.funded = False
    result = user.run("chat", "ada", "model: hi", code=1)
    world.model.funded = True
    assert result.out == "" and "no credit" in result.err and "portside model set ada" in result.err
    assert user.run("chat", "ada", "model: hi").out == "echo: hi\n"


def test_a_second_chat_waits_for_the_turn_which_ctrl_c_stops(user):
    with Terminal(user, "chat", "ada", "slow: one moment") as first:
        first.shows("slow tool one")
        second = user.spawn("chat", "ada", "hello")
        assert "another" in second.stderr.readline()
        first.type(CTRL_C)
        first.finish(130)
    assert user.finish(second).out == "tiny 1.0: hello\n"
    assert user.inside("ada", "cat ~/.tiny/stopped") == "one moment"


def test_a_terminal_offers_to_start_it_and_outlasts_a_crash(user):
    user.run("stop", "ada")
    assert "portside start ada" in user.run("chat", "ada", "hi", code=1).err
    with Terminal(user, "chat", "ada") as terminal:
        terminal.answer("ada is not running. Start it?")
        terminal.send_message(pasted("two\rlines"))
        terminal.send_message("ask: Which drink?")
        terminal.answer("Your choice", DOWN)
        terminal.send_message("crash: out of tea")
        terminal.send_message("later: it rains")
        terminal.shows("by the way, it rains")
        terminal.await_prompt()
        terminal.type(CTRL_D)
        said = terminal.finish()
    assert "tiny 1.0: two\nlines" in terminal.transcript
    assert "you answered coffee" in said and 'broke off. It says: "out of tea"' in said
    assert said.count("tiny 1.0: later") == 1


def test_it_survives_a_rebuild_and_takes_a_channel_later(world, user):
    user.run("chat", "ada", "quince")
    user.run("rebuild", "ada")
    user.run("channels", "add", "ada", "telegram", **world.answers())
    assert world.bot.ask(OWNER, "hi") == "tiny 1.0: hi"
    assert user.run("chat", "ada", "recall: quince").out == "recalled quince: yes\n"
