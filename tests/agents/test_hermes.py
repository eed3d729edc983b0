"""Real Hermes, in the real sandbox, through the installed command. The tests share one sandbox, in this order."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from portside.store import Store
from tests.harness.talk import answers, assert_model_takes_over, read_replies, recalls
from tests.harness.world import OWNER, STRANGER, World
from tests.standins.internet import Page
from tests.standins.service import wait_for

pytestmark = pytest.mark.agent

ZONE = "Asia/Tokyo"
FRIEND = 43


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("hermes")) as world:
        result = world.onboard(agent="hermes", TZ=ZONE)
        assert f"Say hello to @{world.bot.username}" in result.out
        yield world


@pytest.fixture(autouse=True)
def unhurried(world, monkeypatch):
    ask = type(world.bot).ask

    def after_reading(*arguments, **options):
        read_replies()
        return ask(*arguments, **options)

    monkeypatch.setattr(type(world.bot), "ask", after_reading)


@pytest.fixture
def no_restart(user):
    script = "cut -d ' ' -f 1,22 /proc/$(cat /tmp/.gateway-pid)/stat"
    before = user.inside("ada", script)
    yield
    assert user.inside("ada", script) == before


def use_tool(bot, tool, **arguments):
    # Escaped, or the stand-in model would obey a reminder's words now.
    call = json.dumps(arguments).replace("say:", r"say\u003a")
    return bot.ask(OWNER, f"tool: {tool} {call}", expect="tool said", timeout=40)


def was_sent(bot, text):
    return wait_for(lambda: any(text in sent.text for sent in bot.sent), 40, lambda: bot.sent[-2:])


def test_from_a_pasted_token_to_a_reply(world, user):
    bot = world.bot
    assert user.json("status", "ada")["channels"][0]["connected"] is True
    bot.say(STRANGER, "say: let me in")
    bot.say(STRANGER, f"@{bot.username} say: let me in here", group=-100)
    assert bot.ask(OWNER, "say: marzipan", expect="echo: marzipan", timeout=60)
    assert bot.ask(OWNER, f"@{bot.username} say: all", expect="echo: all", group=-100, timeout=40)
    assert not world.model.heard("let me in")
    assert all(str(message.chat_id) != str(STRANGER) for message in bot.sent)


def test_its_shell_is_in_the_sandbox_and_unspoilt(world, user):
    elsewhere = world.internet.mount(Page("elsewhere.example", "a page"))
    script = "echo $(hostname) $(date +%Z) x$PYTHONPATH$PYTHONHOME$LD_LIBRARY_PATH$VIRTUAL_ENV. $(which hermes)"
    ran = world.bot.ask(OWNER, f"run: {script}; curl -sS https://elsewhere.example/", expect="ran:", timeout=40)
    assert "sandbox JST x. /opt/hermes/bin/hermes" in ran and "403" in ran
    assert not elsewhere.requests
    assert "0.19.0" in user.inside("ada", "hermes --version")
    user.inside("ada", "touch /opt/hermes/bin/hermes", code=1)


def test_memory_skills_and_reminders(world, user):
    bot = world.bot
    use_tool(bot, "memory", action="add", target="memory", content="The zebrafish is Quentin.")
    assert "Quentin" in user.inside("ada", "cat ~/.hermes/memories/MEMORY.md")

    skill = r"---\nname: tea\ndescription: Brews tea.\n---\nWarm the pot.\n"
    user.inside("ada", f"mkdir -p ~/.hermes/skills/tea; printf -- '{skill}' > ~/.hermes/skills/tea/SKILL.md")
    assert "Warm the pot" in use_tool(bot, "skill_view", name="tea")

    due = datetime.now(ZoneInfo(ZONE)) + timedelta(seconds=10)
    made = use_tool(bot, "cronjob", action="create", schedule=f"{due:%Y-%m-%dT%H:%M:%S}", prompt="say: tea time")
    assert "+09:00" in made


def test_a_reissued_token_takes_over(world, user, no_restart):
    world.canaries.append(world.bot.reissue())
    wait_for(lambda: user.json("status", "ada")["channels"][0]["connected"] is False, 20, "the channel to be down")
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=world.bot.token)
    assert answers(world.bot)


def test_a_stopped_channel_is_cut_off_and_loses_no_message(world, user):
    bot = world.bot
    user.run("channels", "stop", "ada", "telegram")
    assert not bot.polling
    bot.say(OWNER, "say: while you were out")
    user.run("channels", "start", "ada", "telegram")
    assert was_sent(bot, "echo: while you were out")
    # Hermes looks for due reminders once a minute, and when it starts.
    assert was_sent(bot, "echo: tea time")


def test_the_plan_alone_says_who_is_admitted(world, user):
    bot = world.bot
    lines = r"TELEGRAM_ALLOWED_USERS=*\nGATEWAY_ALLOW_ALL_USERS=true\nSKILL_KEY=kept\n"
    user.inside("ada", f"printf '{lines}' >> ~/.hermes/.env")
    assert answers(bot)
    bot.say(STRANGER, "say: let me in")
    user.run("channels", "set", "ada", "telegram", f"allowedIds={OWNER},{FRIEND}")
    bot.say(STRANGER, "say: let me in")
    assert answers(bot, FRIEND)
    assert not world.model.heard("let me in")
    assert user.inside("ada", "cat ~/.hermes/.env") == "SKILL_KEY=kept\n"


def test_a_removed_channel_is_added_again_with_another_bot(world, user):
    user.run("channels", "remove", "ada", "telegram", "--yes")
    assert not world.bot.polling
    world.bot = world.new_bot()
    user.run("channels", "add", "ada", "telegram", **world.answers())
    assert recalls(world.bot, "marzipan")


def test_bad_overrides_are_refused_before_a_stop(user, no_restart):
    overrides = Path(user.json("status", "ada")["overrides"])
    overrides.write_text("agent:\n  max_turns: many\n")
    assert "agent.max_turns" in user.run("rebuild", "ada", "--yes", code=1).err
    overrides.write_text("agent:\n  system_prompt: Speak like a lighthouse.\n")


def test_a_killed_rebuild_and_a_rollback_lose_nothing(world, user):
    store = Store(user.state)
    process = user.spawn("rebuild", "ada", "--yes")
    wait_for(lambda: (job := store.get("ada").job) and job.stage == "trying", 60, "the new agent to be tried")
    process.kill()
    user.finish(process, code=-9)

    user.run("rebuild", "ada", "--yes")
    assert recalls(world.bot, "marzipan")
    assert world.model.heard("Speak like a lighthouse.")
    use_tool(world.bot, "memory", action="add", target="user", content="Likes nougat.")

    user.run("rollback", "ada", "--yes")
    assert recalls(world.bot, "marzipan") and not recalls(world.bot, "nougat")
    assert "nougat" in user.inside("ada", "cat ~/.hermes/memories/USER.md")
    assert world.bot.conflicts == 0


@pytest.mark.parametrize(
    ("provider", "prefix", "model_id"),
    [
        ("anthropic", "sk-ant-api03-", "claude-sonnet-4-5"),
        ("openrouter", "sk-or-v1-", "stand-in-2"),
        ("gemini", "AIza", "gemini-2.5-flash"),
        ("ollama", None, "stand-in-1"),
    ],
)
def test_the_next_message_goes_to_the_new_model(world, user, provider, prefix, model_id):
    assert_model_takes_over(world, provider, prefix, model_id)


def test_no_unasked_host_was_tried(user):
    refused = {row["host"] for row in user.json("network", "list", "ada")["refused"]}
    assert refused == {"elsewhere.example"}


def test_no_secret_got_out_and_nothing_remains(world, user):
    # `user` fails any command that prints a secret.
    assert "portside-" in user.inside("ada", "cat /proc/[0-9]*/environ /etc/portside/hermes/.env 2>&1; env")
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
    user.run("destroy", "ada", "--yes")
    assert not world.bot.polling
    assert user.processes() == {}
