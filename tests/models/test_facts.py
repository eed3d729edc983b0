"""Where a model's facts come from, and when they are kept or dropped."""

from dataclasses import replace

import pytest

from portside.domain.model import ModelFacts, Price
from portside.errors import UsageError
from portside.flows.credentials.model_facts import parse_window
from portside.models.listing import find_listed, read_facts
from tests.support.harness.findings import save
from tests.support.harness.state import entry
from tests.support.harness.terminal import Terminal
from tests.support.models.choose_model import choose, model_of, plain_key
from tests.support.standins.model.servers import MODEL, BareArray

GPT_5_MINI = ModelFacts(400_000, 128_000, images=True, reasoning=True, price=Price(0.25, 2, 0.025))


@pytest.mark.parametrize(
    ("provider", "model", "facts"),
    [
        ("anthropic", "stand-in-1", ModelFacts(200_000, 64_000, images=True, reasoning=True)),
        ("gemini", "stand-in-1", ModelFacts(200_000, 64_000, reasoning=True)),
        ("openrouter", "stand-in-1", ModelFacts(200_000, 64_000, True, True, True, Price(3, 15, 0.3))),
        ("openai", "gpt-5-mini", GPT_5_MINI),
        ("openai", "stand-in-1", ModelFacts()),
    ],
)
def test_facts_come_from_the_list_and_then_the_library(world, provider, model, facts):
    assert "Warning" not in choose(world, "--provider", provider, "--model", model, key=plain_key(world))
    assert model_of(world).facts == facts
    assert world.model.calls == 1


def test_the_library_serves_with_no_network(world):
    world.save_only()
    assert (model_of(world).facts, world.model.requests) == (GPT_5_MINI, [])


def test_an_unknown_window_warns_a_script_and_belongs_to_one_model(world, user):
    assert "--context-window" in choose(world, "--provider", "nvidia", "--model", "stand-in-1", key=plain_key(world))
    assert "--context-window" not in user.run("model", "set", "ada", "--context-window", "32k").err
    assert user.json("status", "ada")["model"]["contextWindow"] == 32768
    user.run("model", "set", "ada", "--model", "stand-in-2")
    assert user.json("status", "ada")["model"]["contextWindow"] is None


def test_a_terminal_is_asked_for_an_unknown_window(world, user):
    choose(world, "--provider", "nvidia", "--model", "gpt-5-mini", key=plain_key(world))
    with Terminal(user, "model", "set", "ada", "--model", "stand-in-1") as terminal:
        terminal.answer("Context window", "lots")
        terminal.answer("Context window", "65,536")
        assert "not a context window" in terminal.finish()
    assert (model_of(world).context_window, model_of(world).facts) == (65536, ModelFacts())


def test_a_start_learns_facts_with_no_billed_call_and_keeps_them_when_cut_off(world, user):
    choose(world, "--provider", "anthropic", "--model", "stand-in-1", key=plain_key(world))
    proved = model_of(world)
    save(user, entry(user).with_record(model=replace(proved, facts=ModelFacts())))
    user.run("start", "ada")
    assert (model_of(world), world.model.calls) == (proved, 1)
    world.internet.fault("api.anthropic.com", "503")
    user.run("start", "ada")
    assert model_of(world) == proved


def test_a_bare_array_at_an_address_with_no_scheme_or_v1(world):
    url = world.internet.serve_plain(BareArray(65536))
    assert "Warning" not in choose(world, "--model-url", url.removeprefix("http://"))
    choice = model_of(world)
    assert (choice.url, choice.model, choice.facts.context_window) == (f"{url}/v1", MODEL, 65536)


@pytest.mark.parametrize(
    ("model", "found"),
    [
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
        ("claude-haiku-4", None),
        ("qwen3", "qwen3:latest"),
        ("a/b:nitro", "a/b"),
        ("qwen3:8b", None),
    ],
)
def test_an_alias_finds_its_listed_id(model, found):
    assert find_listed(model, ["claude-haiku-4-5-20251001", "claude-sonnet-4-20250514", "qwen3:latest", "a/b"]) == found


def test_a_listed_value_that_makes_no_sense_is_unknown():
    listed = {"context_length": True, "max_input_tokens": 0, "max_tokens": "many", "capabilities": [], "thinking": 1}
    assert read_facts(listed | {"pricing": {"prompt": "-1", "completion": "-1"}}) == ModelFacts()


def test_a_window_as_people_write_it():
    assert {parse_window(each) for each in ("32768", "32,768", "32k", " 32K\n", "32 768", "32_768")} == {32768}
    assert [parse_window(each) for each in ("128k", "200k", "1M")] == [128_000, 200_000, 1_000_000]
    for raw in ("", "0", "32", "-32768", "32,76", "32kb", "9" * 5000):
        with pytest.raises(UsageError):
            parse_window(raw)
