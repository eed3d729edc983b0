"""A real Ollama, at its default settings."""

import json
import re
import subprocess
from dataclasses import replace

import pytest

from portside.domain.model import ModelChoice
from tests.support.harness.findings import diagnose, faults, only, save
from tests.support.harness.ollama import MODEL, MODEL_WITHOUT_TOOLS, MOST_CONTEXT, Ollama
from tests.support.harness.state import entry
from tests.support.harness.world import OWNER
from tests.support.models.choose_model import choose, model_of
from tests.support.standins.service import wait_for


@pytest.fixture
def ollama(tmp_path):
    with Ollama(tmp_path / "ollama") as server:
        yield server


def run_remedy(said):
    subprocess.run(re.search("`(curl .*)`", said)[1], shell=True, check=True, env={"PATH": "/usr/bin:/bin"})


def assert_a_whole_turn(world, ollama):
    """The model answers in noise, so Ollama's log has to show that it read the prompt, and all of it."""
    world.user.run("start", "ada")
    before = len(ollama.log)
    reply = world.bot.ask(OWNER, "Hello.", expect="", timeout=400)
    wait_for(lambda: re.search(r'\| 200 \|.* POST +"(/api/chat|/v1/chat/completions)"', ollama.log[before:]), 400)
    print(reply, ollama.log[before:])
    assert "truncating input" not in ollama.log and "| 400 |" not in ollama.log
    assert world.user.json("status", "ada")["model"]["problem"] == ""


@pytest.mark.long
def test_openclaw_gets_the_native_api_and_a_window_of_its_own(world, user, ollama, long):
    assert "Warning" not in choose(world, "--model-url", f"{ollama.url}/v1", "--model", MODEL, agent="openclaw")
    choice = model_of(world)
    assert (choice.provider, choice.url, choice.facts.server) == ("ollama", ollama.url, "ollama")
    assert (choice.facts.context_window, choice.facts.tools, choice.facts.images) == (32768, True, False)
    assert " 32768 " in ollama.run("ps")
    if long:
        assert_a_whole_turn(world, ollama)
        user.run("stop", "ada")
    assert "ollama pull absent" in user.run("model", "set", "ada", "--model", "absent", code=2).err
    assert f"{MOST_CONTEXT:,} at most" in user.run("model", "set", "ada", "--context-window", "128k", code=2).err
    assert faults(diagnose(user)) == []
    ollama.run("rm", MODEL)
    only(user, "model.not-pulled")


@pytest.mark.long
def test_hermes_is_refused_with_a_command_that_works(world, user, ollama, long):
    flags = ["--provider", "ollama", "--model-url", ollama.url, "--model"]
    assert "cannot call tools" in choose(world, *flags, MODEL_WITHOUT_TOOLS, agent="hermes", code=2)
    # Another client's window shows in /api/ps, and is not what Hermes would get.
    other = json.dumps({"model": MODEL, "options": {"num_ctx": MOST_CONTEXT}})
    subprocess.run(["curl", "-sf", f"{ollama.url}/api/generate", "-d", other], check=True, env={"PATH": "/usr/bin"})
    said = choose(world, *flags, MODEL, agent="hermes", code=2)
    assert "4,096 tokens" in said
    run_remedy(said)
    user.run("onboard", "ada", "--resume", **world.answers() | {"PORTSIDE_MODEL_KEY": ""})
    assert model_of(world).facts.context_window == MOST_CONTEXT
    if long:
        assert_a_whole_turn(world, ollama)
        user.run("stop", "ada")
    save(user, entry(user).with_record(model=replace(model_of(world), model=MODEL_WITHOUT_TOOLS)))
    only(user, "model.no-tools")


def test_a_restart_with_a_smaller_window_is_caught(world, user, tmp_path):
    with Ollama(tmp_path / "ollama", OLLAMA_CONTEXT_LENGTH="16384") as ollama:
        world.save_only()
        # As 0.3.0 stored it.
        save(user, entry(user).with_record(model=ModelChoice("compatible", MODEL, f"{ollama.url}/v1", verified=True)))
        user.run("start", "ada", **world.internet.environment)
        assert (model_of(world).provider, model_of(world).facts.context_window) == ("ollama", 16384)
    ollama.variables = {"OLLAMA_CONTEXT_LENGTH": "2048"}
    with ollama:
        assert "2,048" in only(user, "model.context-too-small")["message"]
        url = "http://127.0.0.1:3128/via/model/v1/chat/completions"
        for text, problem in (("Hello.", False), ("The quick brown fox jumps. " * 1000, True), ("Hello.", True)):
            body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": text}]})
            assert "choices" in user.inside("ada", f"curl -s -d '{body}' {url}")
            assert ("cut the prompt" in user.json("status", "ada")["model"]["problem"]) == problem
        assert "truncating input prompt" in ollama.log
