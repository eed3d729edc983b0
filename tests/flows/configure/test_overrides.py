"""`config edit`, with shell scripts for editors."""

import json
import shlex
from pathlib import Path

import pytest

from portside import agents
from portside.flows.configure.overrides import _build_template
from tests.support.harness.terminal import Terminal
from tests.support.harness.user import PLUGINS, PORTSIDE

# Its validator lets through what it then cannot start with.
CARELESS = """
from dataclasses import replace
from tiny_agent import Tiny

class Careless(Tiny):
    id = "careless"
    validate_command = ("true",)

    def render(self, setup):
        return replace(super().render(setup), hot_reloaded=frozenset())

    def list_ignored_overrides(self, overrides):
        return [key for key in overrides if key == "channels"]

AGENT = Careless()
"""


def editor(script):
    return shlex.join(["sh", "-c", script, "editor"])


def writing(text, before="true"):
    return editor(f'cp "$1" opened; {before}; printf %s {shlex.quote(text)} > "$1"')


def in_force(user):
    return json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["overrides"]


def saved(user):
    path = Path(user.json("status", "ada")["overrides"])
    return path.read_text() if path.exists() else None


def test_a_good_edit_applies_live_and_a_bad_one_is_kept(world, user):
    world.onboard()
    refused = user.run("config", "edit", "ada", code=1, EDITOR=writing('{"invalid": 1}'))
    assert "invalid: no such setting" in refused.err
    assert (in_force(user), saved(user)) == ({}, None)

    mending = editor('echo chatter; sed -i s/invalid/colour/ "$1"')
    assert user.json("config", "edit", "ada", VISUAL=mending, EDITOR="false")["message"] == "Applied."
    assert (in_force(user), saved(user)) == ({"colour": 1}, '{"colour": 1}\n')
    assert not user.json("config", "edit", "ada", EDITOR="true")["changed"]


def test_an_edit_that_the_agent_cannot_bear_is_taken_back(world, user):
    plugins = user.folder / "plugins"
    (info := plugins / "careless-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: careless\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[portside.agents]\ncareless = careless\n")
    (plugins / "careless.py").write_text(CARELESS)
    user.environment["PYTHONPATH"] = f"{PLUGINS}:{plugins}"
    world.onboard(agent="careless")
    world.canaries.append(token := "ghp_" + "a1B2" * 9)
    text = json.dumps({"invalid": 1, "channels": {}, "apiKey": token})
    told = user.run("config", "edit", "ada", code=1, EDITOR=writing(text)).err
    assert "since Portside decides them: channels." in told
    assert "the agent can read them: apiKey." in told
    assert "taken back" in told
    assert (in_force(user), saved(user)) == ({}, None)


def test_a_change_made_meanwhile_is_noticed_and_an_edit_can_be_dropped(world, user):
    world.save_only()
    theirs = writing('{"theirs": 1}')
    meanwhile = f"EDITOR={shlex.quote(theirs)} {PORTSIDE} config edit ada"
    told = user.run("config", "edit", "ada", code=1, EDITOR=writing('{"mine": 1}', meanwhile))
    assert "changed after your edit began" in told.err
    assert saved(user) == '{"theirs": 1}\n'

    user.run("config", "edit", "ada", code=130, EDITOR=editor('cp "$1" opened; echo later > "$1"; kill -HUP $PPID'))
    assert (user.folder / "opened").read_text() == '{"mine": 1}'
    user.run("config", "edit", "ada", code=1, EDITOR=editor('cp "$1" opened; exit 3'))
    assert (user.folder / "opened").read_text() == "later\n"

    assert user.json("config", "edit", "ada", "--discard")["changed"]
    assert "Saved for when ada is built" in user.run("config", "edit", "ada", EDITOR=writing("")).out
    assert ((user.folder / "opened").read_text(), saved(user)) == ('{"theirs": 1}\n', None)
    assert "no terminal" in user.run("config", "edit", "ada", code=2).err
    assert "not found" in user.run("config", "edit", "ada", code=2, EDITOR="no-such-editor").err


def test_a_terminal_offers_to_open_a_bad_edit_again(world, user):
    world.save_only()
    twice = editor('if grep -q oops "$1"; then echo \'{"a": 1}\' > "$1"; else echo oops > "$1"; fi')
    with Terminal(user, "config", "edit", "ada", EDITOR=twice) as terminal:
        terminal.answer("Open your edit again?")
        assert "Your edit cannot be read" in terminal.finish()
    assert saved(user) == '{"a": 1}\n'


@pytest.mark.parametrize(("agent_id", "mark"), [("openclaw", "// "), ("hermes", "# ")])
def test_the_template_is_in_the_agents_format_and_sets_nothing(agent_id, mark):
    agent = agents.get(agent_id)
    assert _build_template(agent).startswith(mark)
    assert agent.read_overrides(_build_template(agent)) == {}
