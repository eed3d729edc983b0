"""Addresses and keys as people give them."""

import pytest

from portside.errors import UsageError
from portside.models.address import clean_address
from tests.support.harness.findings import diagnose, faults
from tests.support.harness.world import OWNER
from tests.support.models.choose_model import choose, model_of
from tests.support.standins.model import new_key
from tests.support.standins.model.servers import Azure

AZURE = f"https://{Azure.HOST}/openai"
DEPLOYMENT = f"{AZURE}/deployments/prod?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("api", "raw", "stored"),
    [
        ("openai-chat", "https://a.test/v1/chat/completions/", "https://a.test/v1"),
        ("openai-chat", "a.test/v1/models", "https://a.test/v1"),
        ("openai-chat", "localhost:8000/v1", "http://localhost:8000/v1"),
        ("openai-chat", "gpu-box:8000", "http://gpu-box:8000"),
        ("openai-chat", "[::1]:8000/v1", "http://[::1]:8000/v1"),
        ("openai-responses", "https://a.test/v1/responses", "https://a.test/v1"),
        ("anthropic", "https://a.test/claude/v1/messages", "https://a.test/claude"),
        ("gemini", "https://a.test/v1beta/models/m:streamGenerateContent?alt=sse", "https://a.test/v1beta"),
        ("ollama", "192.168.1.5:11434/api/chat", "http://192.168.1.5:11434"),
        ("ollama", "http://box:11434/v1/chat/completions", "http://box:11434"),
        ("openai-chat", f"{AZURE}/deployments/prod/chat/completions?api-version=2024-10-21", DEPLOYMENT),
        ("openai-chat", f"{AZURE}/deployments/prod", DEPLOYMENT),
        ("openai-chat", f"https://{Azure.HOST}/", f"{AZURE}/v1"),
        ("openai-chat", f"{AZURE}/responses?api-version=2025-04-01-preview", f"{AZURE}/v1"),
    ],
)
def test_an_address_is_stored_in_one_form(api, raw, stored):
    assert clean_address(raw, api) == stored == clean_address(stored, api)


@pytest.mark.parametrize(
    "raw", [f"{DEPLOYMENT}&api-key=hunter2", "https://a.test?key=hunter2", "hunter2", "u:hunter2@a.test"]
)
def test_a_refused_address_is_not_repeated(raw):
    with pytest.raises(UsageError) as refusal:
        clean_address(raw)
    assert "hunter2" not in refusal.value.text


def test_azure_gets_its_query_and_its_key_header(world, user):
    azure = world.internet.mount(Azure(new_key("")))
    world.canaries.append(azure.key)
    assert "Warning" not in choose(world, "--model-url", DEPLOYMENT, key=azure.key)
    choice = model_of(world)
    assert (choice.model, choice.facts.context_window, choice.facts.max_output) == ("prod", 400_000, 32768)
    user.run("start", "ada")
    assert model_of(world).facts == choice.facts
    assert world.bot.ask(OWNER, "model: one", expect="echo: one")
    assert faults(diagnose(user)) == []
    user.run("model", "set", "ada", "--model-url", f"{AZURE}/v1/")
    assert world.bot.ask(OWNER, "model: two", expect="echo: two")
    assert azure.requests[-1].path == "/openai/v1/chat/completions"
    assert "has no model typo" in user.run("model", "set", "ada", "--model", "typo", code=2).err
    assert not user.leaks()


def test_a_claude_subscription_token_is_refused_as_such(world):
    said = choose(world, "--provider", "anthropic", key=new_key("sk-ant-oat01-"), code=2)
    assert "subscription token" in said and "API key" in said
    assert not world.model.requests


def test_a_providers_own_address_becomes_that_provider(world, user):
    url = "https://api.openai.com/v1/chat/completions"
    choose(world, "--model-url", url, "--model", "gpt-5-mini", "--context-window", "32k", key=world.model.key)
    assert (model_of(world).provider, model_of(world).url, model_of(world).effective_window) == ("openai", "", 32768)

    user.run("model", "set", "ada", "--context-window", "auto")
    assert model_of(world).effective_window == 400_000
    assert "Did you mean gpt-5-mini?" in user.run("model", "set", "ada", "--model", "gpt-5-mnii", code=2).err
