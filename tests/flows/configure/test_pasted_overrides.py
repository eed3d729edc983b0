"""`config edit`, with text that was copied from a web page or a chat."""

import pytest

PASTED = {
    "hermes": {
        "```yaml\nagent:\n  max_turns: 30\n```\n": "a Markdown fence (```) at line 1",
        "agent:\n\tmax_turns: 30\n": "a tab at line 2",
        # This one is valid YAML, with other keys.
        "agent:\n\u00a0\u00a0max_turns: 30\n": "a no-break space at line 2",
    },
    "openclaw": {"{\n  \u201csession\u201d: {}\n}\n": "a curly quote at line 2"},
}


@pytest.mark.parametrize("agent", PASTED)
def test_a_refused_edit_names_what_the_paste_left(world, user, agent):
    world.save_only(agent=agent)
    for text, cause in PASTED[agent].items():
        (user.folder / "pasted").write_text(text)
        said = user.run("config", "edit", "ada", code=2, EDITOR="cp pasted").text
        assert cause in " ".join(said.split())
    assert not list(user.state.rglob("overrides.*"))
