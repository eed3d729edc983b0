"""`apply` on sandboxes that run, with the tiny agent. One test has a real agent."""

import json
import sys

import pytest
import yaml

from tests.support import fleet
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import ENGINE
from tests.support.harness.world import OWNER
from tests.support.standins.mcp import McpService

FRIEND = 43


def entry(agent="tiny", allowed=(OWNER,), **rest):
    channels = {"telegram": {"allowedIds": list(allowed)}}
    return {"agent": agent, "engine": ENGINE, "models": [fleet.MODEL], "channels": channels, **rest}


def tokens(world, **bots):
    named = {f"{name.upper()}__TELEGRAM_BOT_TOKEN": bot.token for name, bot in bots.items()}
    return world.internet.environment | {"OPENAI_API_KEY": world.model.key} | named


def count_starts(user, name):
    return user.run("logs", name).out.count("booted")


def test_one_sandbox_fails_and_works_on_while_the_other_changes_with_one_restart(world, user):
    bots = {"ada": world.bot, "bob": world.new_bot()}
    path = fleet.write(user, {"ada": entry(), "bob": entry()})
    assert "Add --yes" in user.run("apply", path, code=2, **tokens(world, **bots)).err
    user.run("apply", path, "--yes", **tokens(world, **bots))
    assert user.json("apply", path) == {"changes": []}
    (user.folder / "notes").mkdir()
    (user.folder / "notes" / "a.txt").write_text("shared")
    before, starts = user.run("describe", "ada").out, count_starts(user, "bob")
    more = {"shares": [{"path": "notes"}], "limits": {"processes": 999}, "overrides": {"a": 1}, "budget": {"daily": 5}}
    fleet.write(
        user, {"ada": entry(overrides={"invalid": 1}, packages=[]), "bob": entry(allowed=(OWNER, FRIEND), **more)}
    )
    report = user.json("apply", path, "--yes", code=1)
    assert [each["sandbox"] for each in report["failures"]] == ["ada"]
    assert {"sandbox": "bob", "setting": "budget.daily", "from": None, "to": 5} in report["changes"]
    assert user.run("describe", "ada").out == before
    bots["ada"].ask(OWNER, "still", expect="still")
    bots["bob"].ask(FRIEND, "hello", expect="hello")
    assert count_starts(user, "bob") == starts + 1 > 1
    assert "left alone: bob" in user.run("apply", fleet.write(user, {"ada": entry()})).out
    assert user.leaks() == []


def test_a_command_runs_only_after_consent_and_only_when_its_secret_is_needed(world, user):
    (user.folder / "token").write_text(world.bot.token)
    script = "import sys; open('ran', 'a').write('x'); t = open('token').read(); print(t); print(t, file=sys.stderr)"
    commands = {"ADA__TELEGRAM_BOT_TOKEN": {"command": [sys.executable, "-c", script]}}
    path, ran = fleet.write(user, {"ada": entry()}, secrets=commands), user.folder / "ran"
    assert "open(" in user.run("apply", path, "--dry-run", "--yes", **tokens(world)).out
    with Terminal(user, "apply", path, "--no-start", **tokens(world)) as terminal:
        terminal.answer("Make these changes?", "y")
        terminal.answer("Run that command?", "n")
        terminal.finish(code=1)
    assert not ran.exists() and user.states() == {}
    user.run("apply", path, "--yes", "--no-start", **tokens(world))
    user.run("apply", fleet.write(user, {"ada": entry(allowed=(FRIEND,))}, secrets=commands), "--yes")
    assert ran.read_text() == "x"


def test_a_group_that_the_bot_cannot_hear_is_warned_about_when_its_rule_is_new(world, user):
    def apply(groups, **rest):
        channels = {"telegram": {"allowedIds": [OWNER], "groups": groups}}
        path = fleet.write(user, {"ada": entry(channels=channels, **rest)})
        return user.run("apply", path, "--yes", "--no-start", **tokens(world, ada=world.bot))

    deaf = {"members": "*", "mention": False}
    assert "misses most messages in the group -1001" in apply({-1001: deaf}).err
    assert "privacy mode" not in apply({-1001: deaf}, limits={"processes": 999}).err
    result = apply({-1001: deaf, -1002: deaf})
    assert "misses most messages in the group -1002" in result.err and 'members: ["*"]' in result.out


def test_a_new_secret_is_a_change_and_a_hidden_one_survives(world, user):
    world.canaries.append("hunter2")
    overrides = {"db": {"password": "hunter2"}, "size": 1}
    flags = ("--yes", "--no-start")
    user.run("apply", fleet.write(user, {"ada": entry(overrides=overrides)}), *flags, **tokens(world, ada=world.bot))
    described = yaml.safe_load(user.run("describe").out)["sandboxes"]
    described["ada"]["overrides"]["size"] = 2
    path, other = fleet.write(user, described), world.new_bot()
    result = user.run("apply", path, "--json", *flags, **tokens(world, ada=other))
    assert [tuple(each.values())[1:] for each in json.loads(result.out)["changes"]] == [
        ("overrides.size", 1, 2),
        ("channels.telegram.botToken", "(stored secret)", "(from ADA__TELEGRAM_BOT_TOKEN)"),
    ]
    assert "another bot" in result.err
    assert json.loads(next(user.state.glob("sandboxes/*/overrides.json")).read_text()) == overrides | {"size": 2}
    # The usual variable is another command's, so it replaces nothing.
    assert user.json("apply", path, TELEGRAM_BOT_TOKEN=world.bot.token, **tokens(world, ada=other)) == {"changes": []}
    described["ada"]["agent"] = "hermes"
    assert "keeps its agent" in user.run("apply", fleet.write(user, described), "--yes", code=2).err


@pytest.mark.long_only
def test_a_restored_sandbox_gets_its_secrets_from_commands_and_then_a_rotated_one(world, user):
    (user.folder / "token").write_text(world.bot.token)
    (user.folder / "key").write_text(world.model.key)
    commands = {
        "ADA__TELEGRAM_BOT_TOKEN": {"command": ["cat", "token"]},
        "ADA__OPENAI_API_KEY": {"command": ["cat", "key"]},
    }
    path, env = fleet.write(user, {"ada": entry()}, secrets=commands), world.internet.environment
    user.run("apply", path, "--yes", **env)
    user.run("backup", "ada", "ada.backup")
    user.run("destroy", "ada", "--yes")
    user.run("restore", "ada.backup")
    assert "portside start ada" in user.run("apply", path, "--yes", **env).out
    user.run("start", "ada", **env)
    world.bot.ask(OWNER, "restored", expect="restored")
    (user.folder / "token").write_text((other := world.new_bot()).token)
    user.run("apply", path, "--yes", "--refresh-secrets", **env)
    other.ask(OWNER, "rotated", expect="rotated")
    fleet.write(user, {"ada": entry(overrides={"invalid": 1})})
    assert "Correct `overrides`" in user.run("apply", path, "--yes", code=1).err


@pytest.mark.long_only
def test_a_bot_moves_between_sandboxes_and_a_failed_first_start_is_tried_again(world, user):
    user.run("apply", fleet.write(user, {"bob": entry()}), "--yes", **tokens(world, bob=world.bot))
    bare = entry(channels={})
    path = fleet.write(user, {"ada": entry(overrides={"invalid": 1})})
    assert "already active" in user.run("apply", path, "--yes", code=2, **tokens(world, ada=world.bot)).err
    fleet.write(user, {"ada": entry(overrides={"invalid": 1}), "bob": bare})
    assert "Failed: ada" in user.run("apply", path, "--yes", code=1, **tokens(world, ada=world.bot)).out
    user.run("apply", fleet.write(user, {"ada": entry(), "bob": bare}), "--yes")
    world.bot.ask(OWNER, "moved", expect="moved")
    assert user.json("plan", "bob")["channels"] == []


@pytest.mark.long_only
def test_what_the_single_commands_made_is_described_and_a_refused_mcp_key_is_taken_back(world, user):
    notes = world.internet.mount(McpService())
    world.canaries.append(notes.key)
    world.onboard()
    user.run("mcp", "add", "ada", "notes", "--url", "https://notes.example/events", "--key", "KEY", KEY=notes.key)
    user.run("secrets", "add", "ada", "GH_TOKEN", "--read-only", GH_TOKEN=f"ghp_{'a1B' * 12}")
    user.run("groups", "allow", "ada", "telegram", "-1001234567890", "--no-mention")
    user.run("channels", "stop", "ada", "telegram")
    described = yaml.safe_load(before := user.run("describe").out)["sandboxes"]
    assert user.json("apply", fleet.write(user, described)) == {"changes": []}
    del described["ada"]["channels"]["telegram"]["stopped"]
    described["ada"]["mcp"]["more"] = {"url": "https://notes.example/mcp", "keys": ["MORE_KEY"], "header": "X-Api-Key"}
    path = fleet.write(user, described)
    assert "taken back" in user.run("apply", path, "--yes", code=1, MORE_KEY="wrong-key").err
    assert user.run("describe").out == before
    user.run("apply", path, "--yes", MORE_KEY=notes.key)
    world.bot.ask(OWNER, "back", expect="back")
    assert user.json("apply", path) == {"changes": []}


@pytest.mark.long_only
def test_a_removed_channel_keeps_its_files_until_the_change_has_held(world, user):
    notes = world.internet.mount(McpService())
    user.run("apply", fleet.write(user, {"ada": entry()}), "--yes", **tokens(world, ada=world.bot))
    state = "~/.tiny/telegram"
    user.inside("ada", f"mkdir -p {state} && echo paired > {state}/keys")
    path = fleet.write(
        user, {"ada": entry(channels={}, mcp={"a": {"url": "https://notes.example/mcp", "keys": "KEY"}})}
    )
    user.run("apply", path, "--yes", code=1, KEY="wrong-key")
    assert user.inside("ada", f"cat {state}/keys") == "paired\n"
    starts = count_starts(user, "ada")
    user.run("apply", path, "--yes", KEY=notes.key)
    user.inside("ada", f"test ! -e {state}/keys")
    assert count_starts(user, "ada") <= starts + 1


@pytest.mark.agent
@pytest.mark.long_only
@pytest.mark.parametrize(
    ("agent", "overrides"),
    [("openclaw", {"agents": {"defaults": {"timeoutSeconds": 500}}}), ("hermes", {"agent": {"max_turns": 40}})],
)
def test_a_real_agent_answers_once_created_and_once_changed(world, user, agent, overrides):
    user.run("apply", fleet.write(user, {"ada": entry(agent)}), "--yes", **tokens(world, ada=world.bot))
    world.bot.ask(OWNER, "say: created", expect="echo: created")
    changed = entry(agent, (OWNER, FRIEND), overrides=overrides, toolKeys={"GITHUB_TOKEN": None}, budget={"daily": 5})
    path = fleet.write(user, {"ada": changed})
    user.run("apply", path, "--yes", GITHUB_TOKEN=f"ghp_{'a1B' * 12}")
    world.bot.ask(FRIEND, "say: changed", expect="echo: changed")
    assert user.json("apply", path) == {"changes": []}
