"""Real OpenClaw, in the real sandbox, through the installed command."""

from pathlib import Path

import pytest

from tests.harness.world import OWNER, STRANGER
from tests.standins.internet import Page

pytestmark = pytest.mark.agent


def test_from_a_pasted_token_to_a_reply(world, user):
    bot, model = world.bot, world.model
    elsewhere = world.internet.mount(Page("elsewhere.example", "a page"))
    (user.folder / "home" / "diary").write_text("private")

    result = world.onboard(agent="openclaw", TZ="Asia/Tokyo")

    assert f"Say hello to @{bot.username}" in result.out
    assert user.json("status", "ada")["channels"][0]["connected"] is True
    bot.say(STRANGER, "say: let me in")
    bot.say(STRANGER, f"@{bot.username} say: let me in here", group=-100)
    assert "echo: hello" in bot.ask(OWNER, "say: hello", expect="echo: hello")
    assert bot.ask(OWNER, f"@{bot.username} say: all", expect="echo: all", group=-100)
    assert not model.heard("let me in")
    assert all(str(message.chat_id) != str(STRANGER) for message in bot.sent)

    ran = bot.ask(
        OWNER, "run: echo $(hostname) $(date +%Z) $(grep CapEff /proc/self/status) | tee ~/made", expect="ran:"
    )
    assert "sandbox JST CapEff: 0000000000000000" in ran
    assert user.inside("ada", "cat ~/made").startswith("sandbox JST")
    assert "403" in bot.ask(OWNER, "run: curl -sS https://elsewhere.example/", expect="ran:")
    assert not elsewhere.requests
    assert "elsewhere.example" in [row["host"] for row in user.json("network", "list", "ada")["refused"]]
    assert set(world.internet.asked) == {"api.telegram.org:443", "api.openai.com:443"}

    # `user` fails any command that prints a secret.
    seen = user.inside("ada", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/portside/* 2>&1; env")
    assert "portside-" in seen
    user.inside("ada", "find /tmp -type f -size -2M -exec cat {} + | strings")
    user.inside("ada", f"ls {user.folder}", code=2)
    assert "agent:" in user.run("logs", "ada").out
    assert user.leaks() == []
    assert not any(model.heard(secret) for secret in world.canaries)

    (supervisor,) = user.supervisors()
    environment = Path(f"/proc/{supervisor}/environ").read_text()
    assert not any(secret in environment for secret in world.canaries)

    user.run("destroy", "ada", "--yes")
    assert not bot.polling
    assert user.processes() == {}
