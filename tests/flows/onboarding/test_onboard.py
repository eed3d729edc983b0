"""Onboarding without a terminal."""

import hashlib
from types import SimpleNamespace

import pytest

from portside.commands.ui.welcome import format_welcome
from portside.services import Services
from tests.support.harness.state import entry, stored_secrets
from tests.support.harness.world import OWNER
from tests.support.standins.teams import Teams


def test_answers_compile_to_a_plan_with_hashes_and_no_secret(world, user):
    result = world.save_only(" Ada", TELEGRAM_ALLOWED_IDS=" 42; 43,,42 ", TELEGRAM_BOT_TOKEN=f"'{world.bot.token}'\r\n")

    assert user.json("plan", "ada") == {
        "schemaVersion": 1,
        "sandboxName": "ada",
        "agent": "tiny",
        "workflow": "onboard",
        "channels": [
            {
                "channelId": "telegram",
                "authMode": "token-paste",
                "configured": True,
                "active": True,
                "disabled": False,
                "inputs": [{"inputId": "allowedIds", "sourceEnv": "TELEGRAM_ALLOWED_IDS", "value": "42,43"}],
            }
        ],
        "disabledChannels": [],
        "credentialBindings": [
            {
                "channelId": "telegram",
                "providerEnvKey": "TELEGRAM_BOT_TOKEN",
                "credentialAvailable": True,
                "credentialHash": hashlib.sha256(world.bot.token.encode()).hexdigest(),
            }
        ],
    }
    assert entry(user).session.plan == entry(user).registry_plan
    assert user.states() == {"ada": "unbuilt"}
    assert "not checked" in result.err
    assert user.json("channels", "list", "ada")["channels"][0]["credentials"] == "not checked"
    assert world.internet.asked == []
    assert user.leaks() == []


def test_no_start_needs_no_engine_or_agent_and_start_builds_it(world, user, tmp_path):
    world.onboard("ada", "--no-start", PATH="/nowhere", PORTSIDE_CACHE=tmp_path / "empty")
    assert not (tmp_path / "empty").exists()

    user.run("start", "ada")

    assert user.states() == {"ada": "running"}
    assert world.bot.ask(OWNER, "hi") == "tiny 1.0: hi"


def test_everything_missing_is_listed_at_once_and_nothing_is_saved(user):
    error = user.json("onboard", "ada", "--no-start", code=2)["error"]

    for needed in ("--provider", "PORTSIDE_MODEL_KEY", "TELEGRAM_BOT_TOKEN", "TELEGRAM_ALLOWED_IDS"):
        assert needed in error["message"]
    assert user.states() == {}


def test_a_missing_allowlist_leaves_no_token_behind(world, user):
    assert "TELEGRAM_ALLOWED_IDS" in world.save_only(code=2, TELEGRAM_ALLOWED_IDS="").err
    assert user.states() == {}
    assert stored_secrets(user) == set()


def test_an_env_file_and_the_providers_own_variable_are_enough(world, user, tmp_path):
    lines = [f"OPENAI_API_KEY={world.model.key}", f"TELEGRAM_BOT_TOKEN={world.bot.token}", "TELEGRAM_ALLOWED_IDS=42"]
    (tmp_path / "bot.env").write_text("\n".join(lines))

    done = user.json("onboard", "--no-start", "--env-file", "bot.env", **world.internet.environment)

    assert (done["sandbox"]["name"], done["sandbox"]["agent"]) == ("assistant", "openclaw")
    assert user.json("status", "assistant")["model"] == {
        "provider": "openai",
        "id": "gpt-5-mini",
        "url": "",
        "checked": True,
        "contextWindow": 400_000,
        "problem": "",
    }


@pytest.mark.parametrize("flags", [(), ("--fresh",)])
def test_a_finished_name_is_refused_and_nothing_changes(world, user, flags):
    world.save_only()
    before = entry(user), stored_secrets(user)

    assert "already a sandbox named ada" in world.onboard("ADA", *flags, bot=world.new_bot(), code=1).err
    assert (entry(user), stored_secrets(user)) == before


@pytest.mark.parametrize("name", ["", "a b", "../ada", "a" * 64, "-a", "\u212aelvin"])
def test_a_bad_name_is_refused(user, name):
    assert "not a valid sandbox name" in user.run("onboard", "--no-start", "--", name, code=2).err


@pytest.mark.parametrize("flag", ["--agent", "--engine", "--channel", "--provider"])
def test_an_unknown_choice_names_the_known_ones(user, flag):
    assert "Use one of" in user.json("onboard", "ada", "--no-start", flag, "nonesuch", code=2)["error"]["remedy"]


def test_a_webhook_is_deleted_only_with_consent(world, user):
    world.bot.webhook = "https://hooks.example/private-path"

    refusal = world.onboard("ada", "--no-start", code=2).err

    assert "hooks.example" in refusal
    assert "private-path" not in refusal
    assert world.bot.webhook
    user.run("onboard", "ada", "--resume", "--yes")
    assert not world.bot.webhook


def test_success_waits_for_the_channel(world, user):
    world.bot.revoke()

    result = world.onboard("ada", "--no-verify", code=1)

    assert "rejects the token" in result.err
    assert "ready" not in result.out
    assert user.states() == {"ada": "unfinished"}
    token = world.bot.reissue()
    user.run("channels", "rotate", "ada", "telegram", TELEGRAM_BOT_TOKEN=token)
    assert "ready" in user.run("onboard", "--resume").out


def test_a_failed_install_loses_no_answer(world, user, tmp_path):
    (tmp_path / "not-a-folder").touch()

    failed = world.onboard(code=1, PORTSIDE_CACHE=tmp_path / "not-a-folder")

    assert "portside onboard ada --resume" in failed.err
    assert entry(user).registry_plan.active
    assert user.supervisors() == []
    user.run("onboard", "ada", "--resume")
    assert world.bot.ask(OWNER, "hi") == "tiny 1.0: hi"


def test_the_welcome_names_no_hidden_id_and_mentions_the_public_address(world, user):
    world.onboard("ada", "--channel", "teams", "--no-start", **world.internet.mount(Teams()).answers)
    said = format_welcome(SimpleNamespace(services=Services.from_env(), verify=False), entry(user))
    assert "Say hello to your bot on Microsoft Teams.\nMicrosoft Teams reaches it only once your public" in said
