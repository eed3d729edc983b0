"""A ChatGPT login through the installed command, with the tiny agent."""

import re

import pytest

from portside.domain.sandbox import EngineTarget
from portside.store import Store
from tests.support.harness import logins
from tests.support.harness.findings import diagnose, faults, only, save
from tests.support.harness.notices import notices
from tests.support.harness.terminal import CTRL_C, Terminal
from tests.support.harness.world import OWNER
from tests.support.standins.chatgpt import LOGIN_HOST
from tests.support.standins.service import wait_for

EXEC = logins.build_exec()


def answers(user):
    return "echo: hello" in user.run(*EXEC).out


def test_a_login_outlives_a_kill_and_one_command_renews_an_ended_one(world, user):
    chatgpt = logins.mount(world)
    said = logins.onboard(world).text
    (code,) = chatgpt.codes
    assert code in said and f"https://{LOGIN_HOST}/codex/device" in said
    assert answers(user)
    assert "stays closed" in user.run("network", "allow", "ada", LOGIN_HOST, code=2).err

    calls = []
    logins.kill_supervisor_during_refresh(user, chatgpt, lambda: calls.append(user.spawn(*EXEC)))
    user.finish(calls[0], code=None)
    user.run("start", "ada")
    assert answers(user) and len(chatgpt.sessions) == 1

    world.bot.ask(OWNER, "hello", expect="hello")
    chatgpt.revoke()
    assert not answers(user)
    renew = "portside model set ada --provider chatgpt"
    (alert,) = wait_for(lambda: notices(world.bot))
    assert "login has ended" in alert and renew in alert
    assert renew in only(user, "model.login-ended", "ada")["remedy"]
    assert "login has ended" in user.run("status", "ada").out
    user.run(*renew.split()[1:])
    assert answers(user) and faults(diagnose(user, "ada")) == []
    assert len(list(user.state.rglob("*.login"))) == 1
    assert (chatgpt.reuses, user.leaks()) == (0, [])


def test_a_login_as_a_fallback_says_what_it_renames_and_never_holds_up_a_start(world, user):
    chatgpt = logins.mount(world)
    add = ("model", "add", "--provider", "chatgpt", "--fallback")
    world.onboard("claw", "--no-start", agent="openclaw", bot=world.new_bot())
    assert "does not serve gpt-5.5x" in user.run(*add, "claw", "--model", "gpt-5.5x", code=2).err
    assert "is now `/model openai-api/gpt-5-mini`" in user.run(*add, "claw").err
    assert "is now `/model openai/gpt-5-mini`" in user.run("model", "remove", "claw", "chatgpt").err

    world.onboard("ada", "--no-start")
    user.run(*add, "ada")
    chatgpt.revoke()
    said = user.run("start", "ada").err
    assert "login has ended" in said and said.count("portside model add ada") == 1


def test_the_dialogue_fits_a_small_screen_and_a_resume_keeps_the_login(world, user):
    chatgpt = logins.mount(world)
    chatgpt.confirms_at_once = False
    flags = ("onboard", "ada", "--agent", "tiny", "--provider", "chatgpt", "--no-start")
    with Terminal(user, *flags, **world.answers()) as terminal:
        terminal.shows("/codex/device")
        assert terminal.scan() == f"https://{LOGIN_HOST}/codex/device"
        chatgpt.confirm(re.search(r"enter the code (\S+)", terminal.visible)[1])
        terminal.asks("Model")
        assert "codex-auto-review" not in terminal.visible
        terminal.type(CTRL_C)
        terminal.finish(130)
    user.run("onboard", "ada", "--resume", **world.answers())
    assert len(chatgpt.codes) == 1
    facts = Store(user.state).get("ada").record.model.facts
    assert (facts.context_window, facts.price) == (272_000, None)


def test_a_cluster_and_another_address_are_refused_before_any_login(world, user):
    chatgpt = logins.mount(world)
    world.save_only()
    change = ("model", "set", "ada", "--provider", "chatgpt")
    assert "own address" in user.run(*change, "--model-url", "https://models.example/v1", code=2).err
    save(user, Store(user.state).get("ada").choose_engine(EngineTarget("kubernetes")))
    assert "no storage that outlasts a pod" in user.run(*change, code=2).err
    assert chatgpt.requests == []


@pytest.mark.long_only
def test_no_rebuild_brings_back_a_spent_token_and_no_backup_holds_one(world, user):
    chatgpt = logins.mount(world)
    logins.onboard(world)

    def refreshes():
        chatgpt.expire_access_tokens()
        return answers(user)

    user.run("rebuild", "ada", "--agent-version", "2.0")
    assert refreshes()
    user.run("rollback", "ada", "--yes")
    assert refreshes()
    user.run("rebuild", "ada", "--agent-version", "3.0-broken", code=1)
    assert refreshes()
    user.run("stop", "ada")
    chatgpt.expire_access_tokens()
    assert "model.ok" in [finding["id"] for finding in diagnose(user, "ada")]
    assert (len(chatgpt.sessions), chatgpt.refreshes) == (1, 4)

    phrase = {"PORTSIDE_BACKUP_PASSPHRASE": "a long enough passphrase"}
    user.run("backup", "ada", "ada.backup", "--with-secrets", **phrase)
    user.run("destroy", "ada", "--yes")
    assert not list(user.state.rglob("*.login"))
    assert "new ChatGPT login" in user.run("restore", "ada.backup", **phrase, **world.internet.environment).err
    stored = b"".join(user.files().values())
    assert not [
        token for token in (*chatgpt.access_tokens, chatgpt.sessions[0].refresh_token) if token.encode() in stored
    ]
    user.run("start", "ada")
    assert answers(user) and len(chatgpt.sessions) == 2

    user.run("model", "set", "ada", "--provider", "openai", "--model", "gpt-5-mini", OPENAI_API_KEY=world.model.key)
    assert not list(user.state.rglob("*.login"))
    user.run("model", "set", "ada", "--provider", "chatgpt")
    assert refreshes() and chatgpt.reuses == 0
