"""Real OpenClaw keeps what it had through rebuilds that are killed, refused and rolled back."""

import json
from pathlib import Path

import pytest

from portside.agents.openclaw import runtime
from portside.store import Store
from tests.harness.talk import recalls
from tests.harness.user import CACHE
from tests.harness.world import OWNER
from tests.standins.internet import Page
from tests.standins.service import wait_for

pytestmark = pytest.mark.agent

BROKEN = "2099.1.1"


def cache_with_a_broken_version(cache):
    """Its entry point accepts any config, and then will not run."""
    entry = cache / f"openclaw-{BROKEN}" / Path(runtime.ENTRY).relative_to(runtime.FOLDER)
    entry.parent.mkdir(parents=True)
    entry.write_text('if (process.argv[2] !== "config") { console.error("cannot run"); process.exit(1); }')
    for folder in runtime.mounts(CACHE, runtime.PINNED).values():
        (cache / folder.name).symlink_to(folder)
    return cache


def kill_rebuild(user, stage):
    store = Store(user.state)

    def reached():
        job = store.get("ada").job
        return job is not None and job.stage == stage

    process = user.spawn("rebuild", "ada", "--yes")
    wait_for(lambda: reached() or process.poll() is not None, 200, f"the stage {stage}")
    process.kill()
    user.finish(process, code=-9)
    assert reached()


def process_of_agent(user):
    return user.inside("ada", "cut -d ' ' -f 1,22 /proc/$(pgrep -o openclaw)/stat")


def assert_whole(bot):
    assert recalls(bot, "marzipan")
    ran = bot.ask(OWNER, "run: cat ~/.openclaw/workspace/note; curl -sS https://recipes.example/", expect="ran:")
    assert "almonds" in ran and "a recipe" in ran
    assert ran.startswith("(ada)")


@pytest.mark.timeout(600)
def test_nothing_is_lost(world, user, tmp_path):
    bot = world.bot
    user.environment["PORTSIDE_CACHE"] = str(cache_with_a_broken_version(tmp_path / "links"))
    world.internet.mount(Page("recipes.example", "a recipe"))
    world.onboard(agent="openclaw")
    bot.ask(OWNER, "say: marzipan", expect="echo: marzipan")
    user.inside("ada", "echo almonds > ~/.openclaw/workspace/note")
    user.run("network", "allow", "ada", "recipes.example")

    first = process_of_agent(user)
    overrides = Path(user.json("status", "ada")["overrides"])
    overrides.write_text(json.dumps({"tools": {"noSuchSetting": True}}))
    assert "noSuchSetting" in user.run("rebuild", "ada", "--yes", code=1).err
    assert process_of_agent(user) == first
    overrides.write_text(json.dumps({"channels": {"telegram": {"responsePrefix": "(ada)"}}}))

    kill_rebuild(user, "stopping")
    wait_for(lambda: not bot.polling, 40, "the agent to be held down")
    kill_rebuild(user, "trying")
    user.run("start", "ada")
    assert_whole(bot)
    bot.ask(OWNER, "say: nougat", expect="echo: nougat")

    second = process_of_agent(user)
    world.canaries.append(bot.reissue())
    assert "Telegram" in user.run("rebuild", "ada", "--yes", code=1).err
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=bot.token)
    assert recalls(bot, "marzipan")
    assert process_of_agent(user) == second

    failed = user.run("rebuild", "ada", "--yes", "--agent-version", BROKEN, code=1)
    assert "cannot run" in failed.err and "running as it was before" in failed.text
    assert user.json("status", "ada")["agentVersion"] == runtime.PINNED
    assert_whole(bot)
    assert recalls(bot, "nougat")

    user.run("rollback", "ada", "--yes")
    assert not recalls(bot, "nougat")
    assert_whole(bot)
    assert bot.conflicts == 0
