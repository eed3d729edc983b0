"""Real OpenClaw keeps what it had through rebuilds that are killed, refused and rolled back, and through a backup.

This takes over five minutes. The ordinary suite shows the same with the tiny agent, in tests/flows/deploy.
"""

import json
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from portside import agents
from portside.agents.openclaw import runtime
from portside.store import Store
from tests.support.agents.backup_scenario import assert_no_turn_was_resumed, back_up_during_a_turn
from tests.support.agents.openclaw_extensions import EXTEND, use_tool, write_sources
from tests.support.harness.talk import recalls
from tests.support.harness.user import CACHE, User
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for

pytestmark = pytest.mark.agent

BROKEN = "2099.1.1"
ALLOWLIST = "openclaw approvals allowlist"
IDENTITY = """node -p '
const { DatabaseSync } = require("node:sqlite");
const database = new DatabaseSync(os.homedir() + "/.openclaw/state/openclaw.sqlite", { readOnly: true });
database.prepare("SELECT device_id FROM device_identities").get().device_id'"""
ZONE = ZoneInfo("Asia/Tokyo")


def cache_with_a_broken_version(cache):
    """Its entry point accepts any config, and then will not run."""
    entry = cache / f"openclaw-{BROKEN}" / Path(runtime.ENTRY).relative_to(runtime.FOLDER)
    entry.parent.mkdir(parents=True)
    entry.write_text('if (process.argv[2] !== "config") { console.error("cannot run"); process.exit(1); }')
    # Under the pinned number, it is spared the check of Portside's patches.
    entry.with_name("package.json").write_text(f'{{"version": "{runtime.PINNED_VERSION}"}}')
    for folder in agents.get("openclaw").get_mounts(CACHE, runtime.PINNED_VERSION, ()).values():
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


def assert_state_is_intact(bot):
    assert recalls(bot, "marzipan")
    ran = bot.ask(OWNER, "run: cat ~/.openclaw/workspace/note; curl -sS https://recipes.example/", expect="ran:")
    assert "almonds" in ran and "a recipe" in ran
    assert ran.startswith("(ada)")


def add_extensions(user):
    user.run("cp", write_sources(user.folder / "kit"), "ada:")
    user.inside("ada", "mkdir -p ~/.openclaw/workspace/skills && cp -r ~/kit/baking ~/.openclaw/workspace/skills")
    added = user.inside("ada", f"{EXTEND} plugin ~/kit/oven && {EXTEND} mcp pages node ~/kit/server.mjs")
    assert added.count("has reloaded") == 2


def assert_extensions_work(world):
    world.model.requests.clear()
    assert "220 degrees" in use_tool(world.bot, "oven_heat")
    assert "a recipe" in use_tool(world.bot, "pages__get", url="https://recipes.example/")
    assert world.model.heard("Knead for eleven minutes")


def set_reminder(bot, due):
    """By the clock on the wall, with no zone. Read as UTC, it would be hours away."""
    job = {
        "name": "tea",
        "schedule": {"kind": "cron", "expr": f"{due.second} {due.minute} {due.hour} * * *", "staggerMs": 0},
        "sessionTarget": "isolated",
        "payload": {"kind": "agentTurn", "message": "REMINDER"},
        "delivery": {"mode": "announce", "channel": "telegram", "to": str(OWNER)},
    }
    call = json.dumps({"id": "automations", "args": {"action": "add", "job": job}})
    # Escaped, or the stand-in model would obey it now.
    bot.ask(OWNER, "tool: tool_call " + call.replace("REMINDER", r"say\u003a tea time"), expect="tool said")


def reminded(bot):
    return any("echo: tea time" in sent.text for sent in bot.sent)


def assert_only_todays_approvals_and_no_private_key(user):
    approvals = user.inside("ada", "openclaw approvals get --json")
    assert "/usr/bin/uptime" in approvals and "/usr/bin/uname" not in approvals
    held = b"".join(path.read_bytes() for path in user.state.glob("sandboxes/*/snapshots/*/*"))
    assert b"/usr/bin/uname" in held and b"PRIVATE KEY" not in held


def assert_backup_comes_back_elsewhere(world, folder):
    archive = world.user.folder / "ada.backup"
    back_up_during_a_turn(world, archive)
    world.user.run("destroy", "ada", "--yes")
    with closing(User(folder, lambda: world.canaries)) as elsewhere:
        elsewhere.run("restore", archive, **world.answers())
        assert elsewhere.states() == {"ada": "unbuilt"}
        elsewhere.run("start", "ada", **world.internet.environment)
        assert_state_is_intact(world.bot)
        assert "220 degrees" in use_tool(world.bot, "oven_heat")
        assert_no_turn_was_resumed(world.model)


def assert_a_revoked_token_stops_nothing(world):
    user, bot = world.user, world.bot
    before = process_of_agent(user)
    world.canaries.append(bot.reissue())
    assert "Telegram" in user.run("rebuild", "ada", "--yes", code=1).err
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=bot.token)
    assert recalls(bot, "marzipan")
    assert process_of_agent(user) == before


def assert_a_broken_version_is_undone(world):
    failed = world.user.run("rebuild", "ada", "--yes", "--agent-version", BROKEN, code=1)
    assert "cannot run" in failed.err and "running as it was before" in failed.text
    assert world.user.json("status", "ada")["agentVersion"] == runtime.PINNED_VERSION
    assert_state_is_intact(world.bot)
    assert recalls(world.bot, "nougat")


@pytest.mark.long_only
@pytest.mark.timeout(900)
def test_state_survives_killed_rebuilds_a_rollback_and_a_restore(world, user, tmp_path, tmp_path_factory):
    bot = world.bot
    user.environment["PORTSIDE_CACHE"] = str(cache_with_a_broken_version(tmp_path / "links"))
    world.internet.mount(Page("recipes.example", "a recipe"))
    began = datetime.now(ZONE)
    assert f"Say hello to @{bot.username}" in world.onboard(agent="openclaw", TZ=ZONE.key).out
    first_build = datetime.now(ZONE) - began
    bot.ask(OWNER, "say: marzipan", expect="echo: marzipan")
    user.inside("ada", "echo almonds > ~/.openclaw/workspace/note")
    user.run("network", "allow", "ada", "recipes.example")
    add_extensions(user)
    user.inside("ada", f"{ALLOWLIST} add /usr/bin/uname")

    first = process_of_agent(user)
    overrides = Path(user.json("status", "ada")["overrides"])
    overrides.write_text(json.dumps({"tools": {"noSuchSetting": True}}))
    assert "noSuchSetting" in user.run("rebuild", "ada", "--yes", code=1).err
    assert process_of_agent(user) == first
    overrides.write_text(json.dumps({"channels": {"telegram": {"responsePrefix": "(ada)"}}}))

    # It must fall after the last boot, and each takes less than the first build. The checks that follow fill the rest.
    due = (datetime.now(ZONE) + 3 * first_build + timedelta(seconds=15)).replace(microsecond=0)
    set_reminder(bot, due)
    kill_rebuild(user, "stopping")
    wait_for(lambda: not bot.polling, 40, "the agent to be stopped")
    assert not reminded(bot)
    kill_rebuild(user, "trying")
    user.run("start", "ada")
    assert_state_is_intact(bot)
    bot.ask(OWNER, "say: nougat", expect="echo: nougat")
    assert_extensions_work(world)
    wait_for(lambda: reminded(bot), 180, "the reminder")
    # One that was missed would come two minutes after the start.
    assert due <= datetime.now(ZONE) < due + timedelta(seconds=60)

    assert_a_revoked_token_stops_nothing(world)
    assert_a_broken_version_is_undone(world)

    user.inside("ada", f"{ALLOWLIST} remove /usr/bin/uname && {ALLOWLIST} add /usr/bin/uptime")
    identity = user.inside("ada", IDENTITY)
    user.run("rollback", "ada", "--yes")
    assert_only_todays_approvals_and_no_private_key(user)
    assert user.inside("ada", IDENTITY) == identity
    assert not recalls(bot, "nougat")
    assert_state_is_intact(bot)

    assert_backup_comes_back_elsewhere(world, tmp_path_factory.mktemp("elsewhere"))
    assert bot.conflicts == 0
