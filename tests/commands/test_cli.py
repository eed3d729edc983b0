import pkgutil
import re
import subprocess
import sys
from importlib import import_module

import click
import pytest

from portside import __version__, commands

LIBRARIES = """
import sys
before = set(sys.modules)
from portside.commands import run
run(sys.argv[1:])
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(loaded - set(sys.stdlib_module_names) - {"portside"}), file=sys.stderr)
"""


@pytest.mark.parametrize("command", ["--help", "onboard --help", "status ada", "plan ada", "channels list ada", "list"])
def test_help_and_reports_import_no_library_but_click(world, user, command):
    if "--help" not in command:
        world.save_only(agent="openclaw")
    done = subprocess.run(
        [sys.executable, "-c", LIBRARIES, *command.split()], env=user.environment, capture_output=True
    )
    assert done.stderr.split() == [b"click"]


@pytest.mark.parametrize("typed", ["onb", "status a", "channels stop ada t", "onboard --engine d", "doctor m"])
def test_completion_loads_neither_plans_nor_flows(world, user, typed):
    world.save_only()
    line = {"COMP_WORDS": f"portside {typed}", "COMP_CWORD": len(typed.split())}
    done = user.run(_PORTSIDE_COMPLETE="bash_complete", PYTHONPROFILEIMPORTTIME=1, **line)
    assert done.out.startswith(f"plain,{typed.split()[-1]}")
    assert "portside.errors" in done.err
    assert not re.findall(r"portside\.(?:plan|flows)|dataclasses", done.err)


def test_help_fits_one_screen_and_lists_every_command(user):
    modules = [import_module(f"portside.commands.{each.name}") for each in pkgutil.iter_modules(commands.__path__)]
    defined = {item for module in modules for item in vars(module).values() if isinstance(item, click.Command)}
    defined -= {below for command in defined for below in getattr(command, "commands", {}).values()}
    text = user.run("--help", COLUMNS=80).out
    listed = [name for line in text.partition("Commands:\n")[2].splitlines() for name in line[30:].split(", ")]
    assert sorted(listed) == sorted(command.name for command in defined)
    assert len(text.splitlines()) < 24 and max(map(len, text.splitlines())) < 80


def test_a_mistyped_command_gets_a_suggestion(user):
    assert "'status'" in user.run("stauts", code=2).err


def test_stopping_a_channel_loads_no_network_library(world, user):
    world.save_only(agent="openclaw")
    command = [sys.executable, "-c", LIBRARIES, "channels", "stop", "ada", "telegram"]
    loaded = subprocess.run(command, env=user.environment, capture_output=True, text=True).stderr.split()
    assert "sqlite_utils" in loaded
    assert not {"aiohttp", "cryptography", "rich"} & set(loaded)


def test_version(user):
    assert user.run("--version").out == f"portside {__version__}\n"


def test_bash_completes_commands_names_and_channels(world, user):
    world.save_only()
    script = user.run("completion", "bash").out

    def completions(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
        command = f'{script}\n{words}; _portside_completion {user.program[0]}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", command], env=user.environment, text=True).split()

    assert completions("portside onb") == ["onboard"]
    assert completions("portside status a") == ["ada"]
    assert completions("portside channels stop ada tel") == ["telegram"]


def test_a_failure_under_json_is_one_document(user):
    assert "no sandbox named ada" in user.json("status", "ada", code=2)["error"]["message"]
    assert "--help" in user.json("status", code=2)["error"]["remedy"]
    assert "--nonesuch" in user.json("list", "--nonesuch", code=2)["error"]["message"]


def test_a_token_put_on_the_command_line_is_not_echoed(world, user):
    token = world.bot.token
    for arguments in ([token], ["onboard", token], ["onboard", "ada", token], ["onboard", f"--token={token}"]):
        assert "Error" in user.run(*arguments, code=2).err
    assert "model's id" in world.onboard("ada", "--no-start", "--model", world.model.key, code=2).err


def test_destroy_without_a_terminal_takes_yes(world, user):
    world.save_only()
    assert "--yes" in user.run("destroy", "ada", code=2).err
    assert user.json("destroy", "ada", "--yes")["sandbox"] is None
    assert user.states() == {}


def test_a_short_key_given_as_an_argument_is_not_repeated(capsys):
    assert commands.run(["secrets", "add", "ada", "MY_KEY", "Zq8plainvalue77K"]) == 2
    error = capsys.readouterr().err
    assert "extra argument" in error and "Zq8" not in error
