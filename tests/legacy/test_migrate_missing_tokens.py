"""Starting an import that knows only the hashes of its tokens."""

from tests.support.harness.nemoclaw import entry, plan, session, telegram_row, write
from tests.support.harness.terminal import CTRL_C, Terminal
from tests.support.harness.world import OWNER

TINY = {"agent": "tiny", "provider": "openai-api", "model": "gpt-5-mini"}


def imported(user, rows, last=None):
    user.run("doctor", "migrate", "--yes", "--from", write(user.folder / "old", rows, last))


def test_each_token_is_pasted_once_unless_it_is_rejected(world, user):
    imported(user, {"ada": telegram_row(world.bot.token, **TINY)})
    with Terminal(user, "start", "ada", **world.internet.environment) as terminal:
        terminal.answer("Telegram bot token", "99999:" + "A" * 35)
        terminal.shows("a different token from before")
        terminal.answer("Telegram bot token", world.bot.token)
        terminal.shows("the same token as before")
        terminal.asks("OpenAI key")
        terminal.type(CTRL_C)
        terminal.finish(130)
    user.run("start", "ada", **world.internet.environment, OPENAI_API_KEY=world.model.key)
    world.bot.ask(OWNER, "say: moved", expect="moved")
    assert not user.leaks()


def test_an_exported_token_outlasts_a_failed_check_of_the_model(world, user):
    imported(user, {"ada": telegram_row("1:revoked", allowed="", **TINY)})
    missing = user.run("rebuild", "ada", code=2).err
    assert "TELEGRAM_BOT_TOKEN" in missing
    assert "OPENAI_API_KEY" in missing
    wrong = world.answers() | {"PORTSIDE_MODEL_KEY": "sk-proj-" + "wrong1" * 8}
    user.run("rebuild", "ada", code=1, **wrong | {"TELEGRAM_BOT_TOKEN": "99999:" + "A" * 35})
    assert user.json("channels", "list", "ada")["channels"][0]["credentials"] == "missing"
    said = user.run("rebuild", "ada", code=1, **wrong).err
    assert "a different token from before" in said
    assert "nobody will be answered" in said
    user.run("rebuild", "ada", **world.internet.environment, PORTSIDE_MODEL_KEY=world.model.key)
    assert user.states() == {"ada": "running"}


def test_resume_completes_an_unfinished_session_with_its_settings(world, user):
    saved = plan(entry("telegram", allowedIds=OWNER, requireMention="0"), TELEGRAM_BOT_TOKEN=world.bot.token)
    imported(user, {}, session("ada", "failed", messagingPlan=saved, **TINY))
    assert user.states() == {"ada": "unfinished"}
    assert "TELEGRAM_BOT_TOKEN" in user.run("onboard", "ada", "--resume", code=2).err
    answers = world.answers() | {"TELEGRAM_ALLOWED_IDS": ""}
    assert "the same token as before" in user.run("onboard", "ada", "--resume", **answers).err
    (channel,) = user.json("channels", "list", "ada")["channels"]
    assert channel["settings"] == {"TELEGRAM_ALLOWED_IDS": str(OWNER), "TELEGRAM_REQUIRE_MENTION": "0"}
    assert channel["credentials"] == "checked"
    world.bot.ask(OWNER, "say: moved", expect="moved")
