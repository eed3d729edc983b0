"""llama.cpp, vLLM and LM Studio, as stand-ins."""

import pytest

from tests.support.harness.findings import only
from tests.support.models.choose_model import choose, model_of
from tests.support.standins.model import Model
from tests.support.standins.model.servers import MODEL, LlamaCpp, LmStudio, Vllm


@pytest.mark.parametrize(
    ("kind", "name", "enlarge", "enable_tools"),
    [
        (LlamaCpp, "llama.cpp", f"llama-server -m /models/{MODEL}.gguf -c 65536", "--jinja"),
        (Vllm, "vllm", "vllm serve Qwen/Qwen3-8B --max-model-len 65536", "--enable-auto-tool-choice"),
    ],
)
def test_a_server_that_falls_short_is_refused_with_its_command(world, user, kind, name, enlarge, enable_tools):
    server = kind(4096)
    flags = ["--model-url", world.internet.serve_plain(server)]
    assert enlarge in choose(world, *flags, agent="hermes", code=2)
    server.context_window, server.calls_tools = 131072, False
    assert enable_tools in choose(world, *flags, agent="hermes", code=2)
    server.calls_tools = True
    choose(world, *flags, agent="hermes")
    facts = model_of(world).facts
    assert (facts.server, facts.context_window, facts.tools, facts.price) == (name, 131072, True, None)
    assert "131,072" in user.run("model", "set", "ada", "--context-window", "200k", code=2).err
    assert "64,000" in user.run("model", "set", "ada", "--context-window", "32k", code=2).err
    server.context_window = 65536
    assert "portside start ada" in only(user, "model.context-too-small")["remedy"]


def test_a_start_tells_the_agent_of_a_window_that_has_shrunk(world, user):
    server = Vllm(65536)
    choose(world, "--model-url", world.internet.serve_plain(server), "--context-window", "64k")
    server.context_window = 8192
    assert "--max-model-len 65536" in user.run("start", "ada").err
    assert user.inside("ada", "cat /etc/portside/tiny.json").count('"context_window": 8192') == 2


@pytest.mark.parametrize("loaded", [None, 4096])
def test_lm_studio_is_made_to_load_a_window_that_will_do(world, loaded):
    server = LmStudio(loaded)
    choose(world, "--model-url", world.internet.serve_plain(server), agent="hermes")
    assert model_of(world).facts.context_window == server.context_window == 65536


def test_lm_studio_is_left_alone_by_doctor_and_its_refusals_are_explained(world, user):
    server = LmStudio(100_000)
    choose(world, "--model-url", world.internet.serve_plain(server), agent="hermes")
    assert server.context_window == 100_000
    assert "lms get other" in user.run("model", "set", "ada", "--model", "other", code=2).err
    server.context_window, server.fits_in_memory = 4096, 8192
    assert f"lms load {MODEL} --context-length 65536" in only(user, "model.context-too-small")["remedy"]
    assert server.context_window == 4096
    assert "could not load" in user.run("model", "set", "ada", "--model", MODEL, code=2).err
    assert server.context_window == 4096


def test_ollamas_cloud_is_sent_no_window(world):
    flags = ["--provider", "ollama", "--model-url", "https://ollama.com", "--model", "stand-in-1"]
    choose(world, *flags, agent="openclaw", key=world.model.key)
    assert (model_of(world).facts.server, model_of(world).facts.context_window) == ("", 131072)
    assert not world.model.heard("num_ctx")


def test_openclaw_keeps_a_larger_window_that_ollama_already_gives(world):
    server = Model(key=None, hosts=())
    server.context_window = 100_000
    flags = ["--provider", "ollama", "--model-url", world.internet.serve_plain(server), "--model", "stand-in-1"]
    choose(world, *flags, agent="openclaw")
    assert model_of(world).facts.context_window == server.loaded["stand-in-1"] == 100_000
