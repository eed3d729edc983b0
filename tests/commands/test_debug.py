"""--verbose and the debug log."""

import subprocess
import sys

import pytest

from portside import __version__, debug
from portside.commands import BUG

CANARY = "canary-that-portside-never-saw"
CRASHING = f"""
import sys
from portside.commands import main
from portside.flows import reports

def crash(*_):
    try:
        int({CANARY!r})
    except ValueError as error:
        raise KeyError(str(error)) from error

reports.list_agents = crash
main()
"""


def crash(user, *flags):
    command = [sys.executable, "-c", CRASHING, "agents", "list", *flags]
    done = subprocess.run(command, env=user.environment, capture_output=True, text=True, umask=0)
    assert done.returncode == 1 and BUG in done.stderr and "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("words", ["--verbose agents list", "agents --verbose list", "agents list --verbose"])
def test_verbose_may_stand_anywhere_and_leaves_stdout_alone(user, words):
    done = user.run(*words.split())
    assert f"portside {__version__}, Python" in done.err and "Exit code 0" in done.err
    assert done.out.startswith("AGENT") and "Exit code" not in done.out


def test_the_variable_turns_verbose_on(user):
    assert "Exit code 0" in user.run("list", PORTSIDE_VERBOSE=1).err


@pytest.mark.parametrize("program", [["ls"], ["--", "ls"]])
def test_verbose_after_the_program_of_exec_is_left_to_that_program(user, program):
    assert "Exit code" not in user.run("exec", "ada", *program, "--verbose", code=2).err
    assert "Exit code 2" in user.run("exec", "--verbose", "ada", *program, code=2).err


def test_a_crash_names_a_private_log_that_has_its_frames_and_not_its_text(user):
    user.state.mkdir()
    printed, log = crash(user, "--verbose"), user.state / "debug.log"
    assert str(log) in printed and log.stat().st_mode & 0o777 == 0o600
    for text in (printed, log.read_text()):
        assert "Failed with KeyError" in text and "Caused by ValueError" in text and "in list_agents" in text
        assert CANARY not in text


def test_a_crash_creates_no_state_folder_and_survives_an_unwritable_log(user):
    assert "--verbose" in crash(user)
    assert not user.state.exists()
    (user.state / "debug.log").mkdir(parents=True)
    assert "--verbose" in crash(user)


def test_the_log_is_bounded_and_redacts_a_secret_that_is_learned_later(tmp_path, monkeypatch):
    from portside.redact import register_secret

    monkeypatch.setenv("PORTSIDE_HOME", str(tmp_path))
    for _ in range(6):
        with debug.recording():
            for number in range(1500):
                debug.log_change(f"{number} learned-later {'x' * 1000}")
            register_secret("learned-later")
    logs = [path.read_text() for path in tmp_path.glob("debug.log*")]
    assert len(logs) == 2 and all(len(text) <= 512 << 10 and "learned-later" not in text for text in logs)


def test_calls_and_commits_reach_stderr_and_the_log_and_no_secret_does(world, user):
    printed = world.onboard("ada", "--no-start", "--verbose").err
    for text in (printed, (user.state / "debug.log").read_text()):
        assert "api.telegram.org:443: 200 in" in text and "Saved ada at revision" in text and "Step: " in text
        assert not [word for word in (world.bot.token, world.model.key, "[secret]", "getMe") if word in text]


def test_only_a_change_writes_the_log_and_an_unwritable_log_does_not_fail_it(world, user):
    world.save_only()
    (log := user.state / "debug.log").unlink()
    for command in ("status ada", "list", "doctor ada --offline", "rebuild ada --dry-run", "network mode ada strict"):
        user.run(*command.split(), "--verbose", code=None)
    user.run("channels", "stop", "ada", "nonesuch", code=2)
    assert not log.exists()
    log.mkdir()
    assert user.run("network", "allow", "ada", "example.com").text == "Allowed.\n"
