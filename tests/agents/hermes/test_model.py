"""What Hermes makes of the model that Portside describes. These run its own modules, with no gateway."""

import json
import os
import time
from dataclasses import replace

import pytest
import yaml
from aiohttp import web

from portside.agents.hermes import AGENT, config
from portside.domain.model import ModelFacts
from portside.models import PROVIDERS
from portside.spec import ModelInputs
from tests.agents.hermes import test_guest
from tests.support.agents import bare_hermes
from tests.support.agents.hermes_inputs import make_inputs
from tests.support.standins.internet import Internet
from tests.support.standins.model import Model
from tests.support.standins.model.openai import error

ALIAS = "http://127.0.0.1:3128/via/model"
PREPARE = "run_path('guest/prepare_home.py')['prepare']()\n"

run = test_guest.run


def hosted(provider, model="newest-9", **facts):
    known = PROVIDERS[provider]
    return ModelInputs(provider, known.api, known.url, model, "held-key", True, 0, ModelFacts(**facts), known.url)


def served(url=f"{ALIAS}/v1", model="stand-in-1", upstream="http://127.0.0.1:8000/v1", **facts):
    return ModelInputs("compatible", "openai-chat", url, model, "held-key", False, 0, ModelFacts(**facts), upstream)


def rendered(model, overrides=None):
    return config.render(replace(make_inputs(overrides), model=model))


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path / "internet") as internet:
        yield internet


@pytest.mark.prepared
@pytest.mark.parametrize(
    ("model", "name", "url"),
    [
        (hosted("nvidia"), "nvidia", "https://integrate.api.nvidia.com/v1"),
        (replace(hosted("ollama"), url=ALIAS, upstream="https://ollama.com"), "ollama-cloud", "https://ollama.com/v1"),
        (served(server="lmstudio"), "lmstudio", f"{ALIAS}/v1"),
        (replace(hosted("anthropic"), url="https://llm.example", hosted=False), "custom", "https://llm.example"),
    ],
    ids=["nvidia", "ollama-cloud", "lmstudio", "gateway"],
)
def test_hermes_finds_its_provider_and_the_placeholder(run, tmp_path, model, name, url):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.env").write_text("NVIDIA_API_KEY=stale\nOLLAMA_API_KEY=stale\nLM_API_KEY=stale\n")
    script = """
from hermes_cli.runtime_provider import resolve_runtime_provider
found = resolve_runtime_provider()
print(found["provider"], found["base_url"], found["api_key"])
"""
    assert run(PREPARE + script, model=model) == f"{name} {url} held-key"


@pytest.mark.parametrize(
    ("chosen", "override", "fact", "window"),
    [(0, None, None, None), (0, None, 70_000, 70_000), (0, 80_000, 70_000, 80_000), (90_000, 80_000, 70_000, 90_000)],
)
def test_the_chosen_window_wins_then_the_override_then_the_fact(chosen, override, fact, window):
    model = replace(served(context_window=fact), context_window=chosen)
    assert (
        rendered(model, override and {"model": {"context_length": override}})["model"].get("context_length") == window
    )


def test_a_window_reaches_hermes_when_nothing_else_is_known():
    assert rendered(hosted("nvidia", context_window=262_144))["model"]["context_length"] == 262_144


@pytest.mark.prepared
def test_a_model_newer_than_hermes_is_known_without_models_dev(run, internet):
    script = """
run_path('guest/catalogue.py')['write_caches']()
from agent.image_routing import decide_image_input_mode
from agent.model_metadata import get_model_context_length
from agent.models_dev import get_model_info
print(get_model_context_length("newest-9", provider="gemini"), decide_image_input_mode("gemini", "newest-9", {}))
print(get_model_info("gemini", "newest-9").max_output, get_model_context_length("newest-9"))
"""
    model = hosted("gemini", context_window=777_000, max_output=8192)
    assert run(PREPARE + script, model=model, HTTPS_PROXY=internet.proxy_url) == "777000 native\n8192 777000"
    assert internet.asked == []
    assert rendered(model)["model"]["max_tokens"] == 8192


@pytest.mark.prepared
def test_the_cache_of_models_dev_is_renewed_before_it_expires(run, tmp_path):
    cache = tmp_path / "home/models_dev_cache.json"
    cache.parent.mkdir()
    cache.write_text("{}")
    os.utime(cache, (time.time() - 2000,) * 2)
    script = """
import time
pauses = iter([None])
time.sleep = lambda _: next(pauses, True) and __import__("sys").exit()
run_path('guest/catalogue.py')['keep_fresh']()
"""
    run(script, model=hosted("anthropic"))
    assert "newest-9" in json.loads(cache.read_text())["anthropic"]["models"]


def test_the_network_mode_does_not_restart_it():
    assert AGENT.render(replace(make_inputs(), open_network=True)) == AGENT.render(make_inputs())


def test_voice_and_pictures_need_the_providers_own_address_and_yield_to_overrides():
    assert not {"stt", "tts", "image_gen"} & rendered(replace(hosted("openai"), hosted=False)).keys()
    assert rendered(hosted("openai"), {"tts": {"provider": "elevenlabs"}})["tts"]["provider"] == "elevenlabs"


class Capped(Model):
    """Refuses an output limit above its own, in Azure's words, and cuts its first reply short."""

    cap = 6000

    def __init__(self):
        super().__init__(key=None)
        self.limits = []

    async def handle(self, request):
        if request.path != "/v1/chat/completions":
            return await super().handle(request)
        self.limits.append(limit := (await request.json()).get("max_tokens"))
        if limit and limit > self.cap:
            words = f"max_tokens is too large: {limit}. This model supports at most {self.cap} completion tokens."
            return web.json_response(error(400, words, "invalid_value").body, status=400)
        ending = "length" if len(self.limits) == 1 else "stop"
        choice = {"index": 0, "delta": {"role": "assistant", "content": f"{ending} "}, "finish_reason": ending}
        chunk = json.dumps({"id": "1", "object": "chat.completion.chunk", "choices": [choice]})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


@pytest.mark.prepared
@pytest.mark.parametrize(
    ("facts", "overrides", "limit"),
    [
        ({}, None, None),
        ({"max_output": 6000}, None, 6000),
        ({"max_output": 64_000}, None, None),
        ({}, {"model": {"max_tokens": 5000}}, 5000),
    ],
    ids=["unknown", "known", "the-whole-window", "overridden"],
)
def test_no_output_limit_is_above_the_servers(run, tmp_path, internet, facts, overrides, limit):
    server = Capped()
    script = """
run_path('guest/patch_loader.py')['patch_on_import'](run_path('guest/patch_output_limit.py')['PATCHES'])
run_path('guest/catalogue.py')['write_caches']()
from hermes_cli.runtime_provider import resolve_runtime_provider
from run_agent import AIAgent
found = resolve_runtime_provider()
route = {key: found[key] for key in ("provider", "base_url", "api_key", "api_mode")}
print(AIAgent(model="stand-in-1", enabled_toolsets=["todo"], quiet_mode=True, **route).chat("Go on."))
"""
    model = served(f"{internet.serve_plain(server)}/v1", context_window=64_000, **facts)
    variables = bare_hermes.variables_for(tmp_path, internet)
    assert run(PREPARE + script, overrides, model=model, **variables).endswith("stop")
    assert server.limits == [limit, limit]


REMEMBER = """
from cron.jobs import create_job
from gateway.config import GatewayConfig, Platform
from gateway.session import SessionSource, SessionStore
from hermes_cli.config import get_hermes_home, load_config
model = load_config()["model"]
create_job("plain", "every 1h")
create_job("pinned", "every 1h", provider=model["provider"], model="cheap")
create_job("elsewhere", "every 1h", provider="deepseek", model="theirs")
store = SessionStore(get_hermes_home() / "sessions", GatewayConfig())
key = store.get_or_create_session(SessionSource(Platform.TELEGRAM, "42")).session_key
store.set_model_override(key, {"provider": model["provider"], "model": "cheap", "base_url": model["base_url"]})
"""
RECALL = """
import json
from cron.jobs import load_jobs
from gateway.config import GatewayConfig
from gateway.session import SessionStore
from hermes_cli.config import get_hermes_home
(chat,) = SessionStore(get_hermes_home() / "sessions", GatewayConfig()).list_sessions()
pins = [chat.model_override or {}, *load_jobs()]
print(json.dumps([[pin.get("provider"), pin.get("model")] for pin in pins]))
"""
FOLLOWS, THEIRS = [None, None], ["deepseek", "theirs"]


@pytest.mark.prepared
@pytest.mark.parametrize(
    ("before", "after", "chat", "reminder"),
    [
        (hosted("openai"), replace(hosted("openai"), placeholder="new-key"), *[["openai-api", "cheap"]] * 2),
        (hosted("openai"), hosted("openai", "other"), FOLLOWS, ["openai-api", "cheap"]),
        (hosted("openai"), hosted("anthropic"), FOLLOWS, FOLLOWS),
        (served(), served(upstream="http://127.0.0.1:9000/v1"), FOLLOWS, FOLLOWS),
    ],
    ids=["key", "model", "provider", "server"],
)
def test_a_stored_choice_of_model_lasts_while_it_can_work(run, before, after, chat, reminder):
    run(PREPARE + REMEMBER, model=before)
    assert json.loads(run(PREPARE + RECALL, model=after)) == [chat, FOLLOWS, reminder, THEIRS]


@pytest.mark.prepared
def test_what_release_0_3_stored_moves_to_the_real_provider(run, tmp_path):
    run(PREPARE + REMEMBER, model=replace(hosted("openai"), hosted=False))
    assert yaml.safe_load((tmp_path / "home/config.yaml").read_text())["model"]["provider"] == "custom:portside"
    (tmp_path / "home/sessions/.model").unlink()
    kept = ["openai-api", "cheap"]
    assert json.loads(run(PREPARE + RECALL, model=hosted("openai"))) == [kept, FOLLOWS, kept, THEIRS]
    jobs = json.loads((tmp_path / "home/cron/jobs.json").read_text())["jobs"]
    assert not any(job["provider_snapshot"] or job["model_snapshot"] for job in jobs)


@pytest.mark.prepared
@pytest.mark.parametrize("text", ["", "[1]", '{"jobs": [1], "credential_pool": {"a": 1}}'])
def test_damaged_files_are_left_to_hermes(run, tmp_path, text):
    paths = [tmp_path / "home" / name for name in ("auth.json", "cron/jobs.json", "state.db", "sessions/.model")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    run(PREPARE)
    assert [path.read_text() for path in paths[:3]] == [text] * 3


@pytest.mark.prepared
def test_a_stored_choice_lasts_while_its_provider_is_any_of_the_sandboxs(run):
    run(PREPARE + REMEMBER, model=hosted("openai"))
    demoted, kept = replace(hosted("openai"), role="other"), ["openai-api", "cheap"]
    primary = replace(hosted("anthropic"), endpoint="anthropic")
    assert json.loads(run(PREPARE + RECALL, model=primary, further=(demoted,))) == [kept, FOLLOWS, kept, THEIRS]
    assert json.loads(run(PREPARE + RECALL, model=primary)) == [FOLLOWS, FOLLOWS, FOLLOWS, THEIRS]


@pytest.mark.prepared
def test_an_auxiliary_task_can_name_any_model_by_hermess_own_id(run, tmp_path, internet):
    moonshot = replace(hosted("moonshot"), endpoint="moonshot", native_id="kimi-coding", native_variable="KIMI_API_KEY")
    further = (replace(moonshot, placeholder="second-key"), replace(served(), endpoint="lab", placeholder="three"))
    script = """
from agent.auxiliary_client import resolve_provider_client
for name in ("kimi-coding", "custom:lab", "lab"):
    client, _ = resolve_provider_client(name, "m")
    print(client.base_url.host, client.api_key)
"""
    others, variables = [replace(each, role="other") for each in further], bare_hermes.variables_for(tmp_path, internet)
    found = run(PREPARE + script, model=hosted("openai"), further=others, **variables)
    assert found.splitlines() == ["api.moonshot.ai second-key", "127.0.0.1 three", "127.0.0.1 three"]


@pytest.mark.prepared
def test_hermes_walks_the_fallbacks_each_with_its_own_key_and_api(run, tmp_path, internet):
    servers = [Model(key=f"held-key-{number}", hosts=()) for number in range(3)]
    ids = ("stand-in-1", "stand-in-1", "gpt-5-mini")
    primary, *further = (
        replace(
            served(f"{internet.serve_plain(server)}/v1", model, context_window=64_000),
            placeholder=server.key,
            endpoint=f"lab-{number}" if number else "",
            role="fallback" if number else "primary",
        )
        for number, (server, model) in enumerate(zip(servers, ids, strict=True))
    )
    last = internet.mount(Model(key="held-key"))
    further.append(replace(hosted("anthropic", "claude-sonnet-4-5"), endpoint="anthropic", role="fallback"))
    for server in servers:
        server.failure = error(402, "Insufficient Balance")
    script = """
run_path('guest/catalogue.py')['write_caches']()
from hermes_cli.config import load_config
from hermes_cli.fallback_config import get_fallback_chain
from hermes_cli.runtime_provider import resolve_runtime_provider
from run_agent import AIAgent
found = resolve_runtime_provider()
route = {key: found[key] for key in ("provider", "base_url", "api_key", "api_mode")}
route["fallback_model"] = get_fallback_chain(load_config())
print(AIAgent(model="stand-in-1", enabled_toolsets=["todo"], quiet_mode=True, **route).chat("say: here"))
"""
    variables = bare_hermes.variables_for(tmp_path, internet)
    assert run(PREPARE + script, model=primary, further=further, **variables).endswith("echo: here")
    for server in servers:
        assert server.keys_seen == [server.key]
        assert [each.path for each in server.requests if b"say: here" in each.body] == ["/v1/chat/completions"]
    assert last.calls == 1
