"""Real OpenClaw, in the real sandbox, through the installed command. The tests share one boot, in this order."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.harness.talk import answers, assert_model_takes_over
from tests.harness.world import OWNER, STRANGER, World
from tests.standins.internet import Page
from tests.standins.service import wait_for

pytestmark = pytest.mark.agent

ZONE = "Asia/Tokyo"
FRIEND = 43
WORKSPACE = "/home/agent/.openclaw/workspace"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("openclaw")) as world:
        result = world.onboard(agent="openclaw", TZ=ZONE)
        assert f"Say hello to @{world.bot.username}" in result.out
        yield world


@pytest.fixture
def no_restart(user):
    script = "cut -d ' ' -f 1,22 /proc/$(pgrep -o openclaw)/stat"
    before = user.inside("ada", script)
    yield
    assert user.inside("ada", script) == before


def use_tool(bot, name, **arguments):
    return bot.ask(OWNER, f"tool: tool_call {json.dumps({'id': name, 'args': arguments})}", expect="tool said")


def test_from_a_pasted_token_to_a_reply(world, user):
    bot, model = world.bot, world.model
    elsewhere = world.internet.mount(Page("elsewhere.example", "a page"))
    (user.folder / "home" / "diary").write_text("private")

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


def test_memory_search_needs_no_embeddings(world, user):
    user.inside("ada", f"mkdir -p {WORKSPACE}/memory; echo 'The zebrafish is Quentin.' > {WORKSPACE}/memory/pets.md")
    assert "Quentin" in use_tool(world.bot, "memory_search", query="zebrafish")


def test_skills_and_programs_are_there(world):
    ran = world.bot.ask(OWNER, "run: openclaw --version && node -p 6*7 && npm config get prefix", expect="ran:")
    assert "OpenClaw 2026" in ran and "42" in ran and "/home/agent/.local" in ran
    assert world.model.heard("skill-creator")


def test_a_reminder_fires_in_the_hosts_zone(world):
    due = datetime.now(ZoneInfo(ZONE)) + timedelta(seconds=15)
    job = {
        "name": "tea",
        "schedule": {"kind": "cron", "expr": f"{due.second} {due.minute} {due.hour} * * *", "staggerMs": 0},
        "sessionTarget": "isolated",
        "payload": {"kind": "agentTurn", "message": "REMINDER"},
        "delivery": {"mode": "announce", "channel": "telegram", "to": str(OWNER)},
    }
    call = json.dumps({"id": "automations", "args": {"action": "add", "job": job}})
    # Escaped, or the stand-in model would obey it now.
    world.bot.ask(OWNER, "tool: tool_call " + call.replace("REMINDER", r"say\u003a tea time"), expect="tool said")
    wait_for(lambda: any("echo: tea time" in sent.text for sent in world.bot.sent), 45, lambda: world.bot.sent[-2:])


def test_files_go_both_ways(world, user):
    bot = world.bot
    bot.send_file(OWNER, "list.txt", b"oat milk", caption="say: got it")
    wait_for(lambda: any("echo: got it" in sent.text for sent in bot.sent), 40, "a reply to the file")
    assert "oat milk" in user.inside("ada", "find ~/.openclaw -path '*inbound*' -name '*.txt' -exec cat {} +")

    user.inside("ada", f"printf 'all is well' > {WORKSPACE}/report.txt")
    bot.say(
        OWNER, f'tool: tool_call {{"id": "message", "args": {{"action": "send", "media": "{WORKSPACE}/report.txt"}}}}'
    )
    assert [file.data for file in wait_for(lambda: bot.files, 40, lambda: bot.sent[-2:])] == [b"all is well"]


@pytest.mark.parametrize(
    ("provider", "prefix", "model_id"),
    [
        ("anthropic", "sk-ant-api03-", "claude-sonnet-4-5"),
        ("nvidia", "nvapi-", "stand-in-1"),
        ("openrouter", "sk-or-v1-", "stand-in-2"),
        ("gemini", "AIza", "gemini-2.5-flash"),
        ("ollama", None, "stand-in-1"),
        ("compatible", "local-", "stand-in-2"),
    ],
)
def test_the_next_message_goes_to_the_new_model(world, user, no_restart, provider, prefix, model_id):
    assert_model_takes_over(world, provider, prefix, model_id)


def test_a_channel_stops_and_starts(world, user, no_restart):
    user.run("channels", "stop", "ada", "telegram")
    wait_for(lambda: not world.bot.polling, 5, "the poll to end")
    wait_for(lambda: "botToken" not in user.inside("ada", "cat /etc/portside/openclaw.json"), 5)
    user.run("channels", "start", "ada", "telegram")
    assert answers(world.bot)


def test_the_allowlist_changes_at_once(world, user, no_restart):
    bot = world.bot
    user.run("channels", "set", "ada", "telegram", f"allowedIds={OWNER},{FRIEND}")
    assert answers(bot, FRIEND)
    assert bot.ask(FRIEND, "/runs", expect="onboard succeeded", timeout=20)

    user.run("channels", "set", "ada", "telegram", f"allowedIds={OWNER}")
    heard = len(bot.sent)
    bot.say(FRIEND, "say: still here")
    bot.say(FRIEND, "/runs")
    assert answers(bot) and answers(bot)
    assert FRIEND not in [sent.chat_id for sent in bot.sent[heard:]]


def test_a_reissued_token_takes_over(world, user, no_restart):
    world.canaries.append(world.bot.reissue())
    wait_for(lambda: user.json("status", "ada")["channels"][0]["connected"] is False, 20, "the channel to be down")
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=world.bot.token)
    assert answers(world.bot)


def test_another_bot_with_lower_update_ids_is_heard(world, user):
    old, world.bot = world.bot, world.new_bot()
    user.run("channels", "rotate", "ada", "telegram", "--yes", TELEGRAM_BOT_TOKEN=world.bot.token)
    assert answers(world.bot)
    assert not old.polling


def test_a_removed_channel_is_added_again(world, user):
    user.run("channels", "remove", "ada", "telegram", "--yes")
    wait_for(lambda: not world.bot.polling, 5, "the poll to end")
    user.run("channels", "add", "ada", "telegram", **world.answers())
    assert answers(world.bot)


def test_no_telemetry_or_update_host_was_tried(user):
    refused = {row["host"] for row in user.json("network", "list", "ada")["refused"]}
    # OpenClaw has no switch for fetching its plugin catalogue.
    assert refused - {"clawhub.ai"} == {"elsewhere.example"}


def test_no_secret_got_out_and_nothing_remains(world, user):
    bot, model = world.bot, world.model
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
