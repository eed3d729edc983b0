"""Real Hermes, in the real sandbox, through the installed command. The tests share one sandbox, in this order."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from portside.store import Store
from tests.support.agents import hermes_extensions, hermes_model_switch
from tests.support.agents.backup_scenario import assert_no_turn_was_resumed, back_up_during_a_turn
from tests.support.agents.dashboard_scenario import assert_hermes_web_ui_works
from tests.support.agents.invite_scenario import assert_a_guest_joins_by_invite
from tests.support.harness.talk import answers, assert_model_takes_over, read_replies, recalls
from tests.support.harness.user import User
from tests.support.harness.world import OWNER, STRANGER, World
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for

pytestmark = pytest.mark.agent

ZONE = "Asia/Tokyo"
BACKUP = "ada.backup"
GITHUB_TOKEN = "ghp_" + "Xk4m9Qw2" * 4 + "Lp7z"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("hermes")) as world:
        world.bot.privacy_mode = False
        result = world.onboard(agent="hermes", TZ="JST-9")
        assert f"Say hello to @{world.bot.username}" in result.out
        yield world


@pytest.fixture(scope="module")
def models(world):
    """The models that the sandbox has had. The last is in use."""
    return [world.model]


@pytest.fixture(autouse=True)
def read_before_asking(world, monkeypatch):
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


def test_its_shell_is_in_the_sandbox_with_a_clean_environment(world, user):
    elsewhere = world.internet.mount(Page("elsewhere.example", "a page"))
    script = "echo $(hostname) $(date +%Z) x$PYTHONPATH$PYTHONHOME$LD_LIBRARY_PATH$VIRTUAL_ENV. $(which hermes)"
    ran = world.bot.ask(OWNER, f"run: {script}; curl -sS https://elsewhere.example/", expect="ran:", timeout=40)
    assert "sandbox JST x. /opt/hermes/bin/hermes" in ran and "403" in ran
    assert not elsewhere.requests
    assert "0.19.0" in user.inside("ada", "hermes --version")
    user.inside("ada", "touch /opt/hermes/bin/hermes", code=1)


def test_a_page_is_fetched_in_open_and_refused_in_strict(world, user, no_restart):
    site, urls = (
        world.internet.mount(hermes_extensions.Site()),
        ["https://news.example/", "https://news.example/inward"],
    )
    user.run("network", "mode", "ada", "open")
    # This gives the name a loopback address inside, which Hermes's guard must not take for a private one.
    user.run("network", "allow", "ada", "news.example:22")
    assert user.inside("ada", "getent hosts news.example").startswith("127.")
    fetched = use_tool(world.bot, "web_extract", urls=urls)
    assert "# High water" in fetched and "unseen" not in fetched
    assert world.model.heard("[at noon](https://news.example/more)")
    assert "leads to a private address" in fetched
    assert "web_search" not in world.model.tools

    user.run("network", "mode", "ada", "strict")
    site.requests.clear()
    assert "portside network allow" in use_tool(world.bot, "web_extract", urls=urls[:1])
    assert not site.requests


def test_it_saves_a_memory(world, user):
    use_tool(world.bot, "memory", action="add", target="memory", content="The zebrafish is Quentin.")
    assert "Quentin" in user.inside("ada", "cat ~/.hermes/memories/MEMORY.md")


def test_it_saves_settings_and_names_portsides_commands(world, user):
    bot = world.bot
    assert "Set agent.max_turns = 17" in user.inside("ada", "hermes config set agent.max_turns 17")
    assert bot.ask(OWNER, "/reasoning high --global", expect="saved to config")
    assert "Saved" not in bot.ask(OWNER, "/model gpt-5-mini --global", expect="portside model set ada")
    assert bot.ask(OWNER, "/update", expect="portside rebuild ada")
    assert "portside rebuild ada" in user.inside("ada", "hermes update 2>&1; true")
    assert world.model.heard("portside config edit ada")


def test_the_web_ui_loads_behind_its_token(world, user):
    assert_hermes_web_ui_works(world, user)


def test_a_stop_lets_a_turn_end_and_loses_no_reminder(world, user):
    due = datetime.now(ZoneInfo(ZONE)) + timedelta(seconds=5)
    made = use_tool(world.bot, "cronjob", action="create", schedule=f"{due:%Y-%m-%dT%H:%M:%S}", prompt="say: tea time")
    assert "+09:00" in made
    earlier = len(world.bot.sent)
    world.bot.say(OWNER, "run: touch /tmp/begun; sleep 4; echo rested")
    user.inside("ada", "timeout 30 sh -c 'until test -e /tmp/begun; do sleep 0.1; done'")
    user.run("stop", "ada")
    last = [sent.text for sent in world.bot.sent[earlier:] if "echo: tea time" not in sent.text][-1]
    assert "rested" in last and last.startswith("ran:")

    # Hermes looks for due reminders once a minute, and when it starts.
    wait_for(lambda: datetime.now(due.tzinfo) > due)
    user.run("start", "ada")
    assert was_sent(world.bot, "echo: tea time")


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


def test_the_plan_alone_says_who_is_admitted(world, user):
    bot = world.bot
    lines = r"TELEGRAM_ALLOWED_USERS=*\nGATEWAY_ALLOW_ALL_USERS=true\nHERMES_MANAGED_DIR=/tmp\nSKILL_KEY=kept\n"
    user.inside("ada", f"printf '{lines}' >> ~/.hermes/.env")
    approval = json.dumps({STRANGER: {"user_name": "x"}})
    user.inside("ada", f"echo '{approval}' > ~/.hermes/platforms/pairing/telegram-approved.json")
    # A turn has it read its .env again.
    assert answers(bot)
    bot.say(STRANGER, f"@{bot.username} say: let me in", group=-100)
    bot.say(STRANGER, "say: let me in")
    assert answers(bot)
    # The new allowlist restarts it.
    assert_a_guest_joins_by_invite(world, user)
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
    edit = user.folder / "edit.yaml"
    edit.write_text("agent:\n  max_turns: many\n")
    refusal = user.run("config", "edit", "ada", EDITOR=f"cp {edit}", code=1)
    assert "agent.max_turns: must be a number" in refusal.err
    assert not overrides.exists() or "many" not in overrides.read_text()
    user.run("config", "edit", "ada", "--discard")

    overrides.write_text(edit.read_text())
    assert "agent.max_turns" in user.run("rebuild", "ada", "--yes", code=1).err
    overrides.write_text("agent:\n  system_prompt: Speak like a lighthouse.\n")


def test_a_version_that_a_patch_does_not_fit_is_refused_before_a_stop(user, no_restart, tmp_path):
    cache = hermes_extensions.cache_with_renamed_approvals(tmp_path / "links", "0.99.0")
    refusal = user.run("rebuild", "ada", "--yes", "--agent-version", "0.99.0", PORTSIDE_CACHE=str(cache), code=1)
    assert '"no pairing approvals" does not apply' in refusal.err


def test_conversations_settings_and_memory_survive_a_killed_rebuild_and_a_rollback(world, user):
    hermes_extensions.install(user)
    store = Store(user.state)
    process = user.spawn("rebuild", "ada", "--yes")
    wait_for(lambda: (job := store.get("ada").job) and job.stage == "trying", 60, "the new agent to be tried")
    process.kill()
    user.finish(process, code=-9)

    user.run("start", "ada")
    assert recalls(world.bot, "marzipan")
    assert world.model.heard("Speak like a lighthouse.")
    saved = user.inside("ada", "hermes config get agent.max_turns; hermes config get agent.reasoning_effort")
    assert saved.split() == ["17", "high"]
    use_tool(world.bot, "memory", action="add", target="user", content="Likes nougat.")

    user.run("rollback", "ada", "--yes")
    assert recalls(world.bot, "marzipan") and not recalls(world.bot, "nougat")
    assert "nougat" in user.inside("ada", "cat ~/.hermes/memories/USER.md")
    assert world.bot.conflicts == 0


def test_a_skill_a_plugin_and_an_mcp_server_outlive_the_rebuild(world):
    assert "Warm the pot" in use_tool(world.bot, "skill_view", name="tea")
    assert world.bot.ask(OWNER, "/kettle", expect="The kettle is on")
    assert "jars: http://127.0.0.1:3128" in use_tool(world.bot, "mcp__pantry__look", names=["HTTPS_PROXY"])


@pytest.mark.long_only
def test_no_credit_or_a_hung_turn_locks_no_model_out(world):
    hermes_model_switch.assert_no_lockout(world)


@pytest.mark.parametrize(
    ("provider", "prefix", "model_id"),
    [
        ("openrouter", "sk-or-v1-", "stand-in-2"),
        ("gemini", "AIza", "gemini-2.5-flash"),
        ("ollama", None, "stand-in-1"),
    ],
)
def test_the_next_message_goes_to_the_new_model(world, user, models, provider, prefix, model_id):
    models.append(assert_model_takes_over(world, provider, prefix, model_id))


def test_no_unexpected_host_was_tried(user):
    refused = {row["host"] for row in user.json("network", "list", "ada")["refused"]}
    # The hung turn gets time to end at the switch to Anthropic, and may try its provider again.
    assert refused - {"api.openai.com"} == {"elsewhere.example", "news.example"}


def test_no_secret_leaked_and_destroy_leaves_no_process(world, user):
    # `user` fails any command that prints a secret.
    assert "portside-" in user.inside("ada", "cat /proc/[0-9]*/environ /etc/portside/hermes/.env 2>&1; env")
    assert user.leaks() == []
    assert not any(world.model.heard(secret) for secret in world.canaries)
    back_up_during_a_turn(world, user.folder / BACKUP)
    user.run("destroy", "ada", "--yes")
    assert not world.bot.polling
    assert user.processes() == {}


@pytest.fixture(scope="module")
def moved(world, tmp_path_factory):
    """The backup in an empty home. It gets its keys and its folder before it starts, to spare two restarts."""
    user, variables = User(tmp_path_factory.mktemp("moved"), lambda: world.canaries), world.answers()
    del variables["PORTSIDE_MODEL_KEY"]
    keys = {"TAVILY_API_KEY": hermes_extensions.Tavily.key, "GITHUB_TOKEN": GITHUB_TOKEN}
    world.canaries += keys.values()
    (user.folder / "notes").mkdir()
    (user.folder / "notes/list.txt").write_text("lamp oil\n")
    try:
        user.run("restore", world.user.folder / BACKUP, **variables)
        assert user.states() == {"ada": "unbuilt"}
        user.run("secrets", "add", "ada", "GITHUB_TOKEN", **keys)
        place = ["--host", "api.tavily.com", "--header", "Authorization"]
        user.run("secrets", "add", "ada", "TAVILY_API_KEY", *place, **keys)
        user.run("network", "allow", "ada", "other.example")
        user.run("share", "ada", user.folder / "notes")
        user.run("start", "ada", **variables)
        yield user
    finally:
        user.close()


def test_a_restored_backup_has_its_conversation_and_memory(world, moved, models):
    assert recalls(world.bot, "marzipan")
    assert_no_turn_was_resumed(models[-1])
    assert "Quentin" in moved.inside("ada", "cat ~/.hermes/memories/MEMORY.md")


def test_a_tool_key_is_real_at_its_host_and_a_placeholder_elsewhere(world, moved):
    world.internet.mount(hermes_extensions.Tavily())
    assert "All about tides" in use_tool(world.bot, "web_search", query="tides")

    github, other = (world.internet.mount(Page(host, "ok")) for host in ("api.github.com", "other.example"))
    script = 'curl -sS -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/user https://other.example/'
    ran = world.bot.ask(OWNER, f"run: {script}; git config --name-only --get-regexp helper", expect="ran:", timeout=40)
    assert "credential." in ran
    assert [request.headers["Authorization"] for request in github.requests] == [f"Bearer {GITHUB_TOKEN}"]
    placeholder = other.requests[0].headers["Authorization"].removeprefix("Bearer ")
    assert re.fullmatch("portside-[0-9a-f]+", placeholder)

    seen = use_tool(world.bot, "mcp__pantry__look", names=["GITHUB_TOKEN", "SSL_CERT_FILE"])
    assert f"{placeholder} /etc/portside/ca-bundle.pem" in seen
    assert moved.leaks() == [] and not any(world.model.heard(secret) for secret in world.canaries)


def test_its_file_tools_read_a_shared_folder_and_cannot_write_there(world, moved):
    assert "lamp oil" in use_tool(world.bot, "read_file", path="/shared/notes/list.txt")
    assert "Read-only" in use_tool(world.bot, "write_file", path="/shared/notes/list.txt", content="rum")
    assert (moved.folder / "notes/list.txt").read_text() == "lamp oil\n"
