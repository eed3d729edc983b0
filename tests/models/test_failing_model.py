"""A model that cannot answer is not green."""

import json

import pytest

from portside.domain.model_faults import classify, extract_error
from tests.support.harness.findings import diagnose, faults, only
from tests.support.models.choose_model import choose, plain_key
from tests.support.standins.model import Model, gemini, openai
from tests.support.standins.model.wire import Refusal

CHAT = json.dumps({"model": "stand-in-1", "messages": [{"role": "user", "content": "say: private words"}]})


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "gemini"])
def test_an_unfunded_key_is_named_at_onboarding(world, provider):
    world.model.funded = False
    said = choose(world, "--provider", provider, "--model", "stand-in-1", key=plain_key(world), code=1)
    assert "no credit" in said and "https://" in said


def test_a_passing_rate_limit_only_warns(world):
    world.model.failure = gemini.error(429, "You exceeded your current quota, please check your plan. limit: 10")
    said = choose(world, "--provider", "gemini", "--model", "stand-in-1", key=plain_key(world))
    assert "limiting requests" in said and "credit" not in said


@pytest.mark.parametrize(
    ("status", "words", "fault"),
    [
        (429, "Rate limit reached for gpt-5 on tokens per min. Limit: 30000", "rate-limited"),
        (429, "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0", "no-credit"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
        (400, "This model's maximum context length is 4096 tokens.", "overflow"),
        (400, "the input length exceeds the context length", "overflow"),
        (400, "request (9000 tokens) exceeds the available context size", "overflow"),
        (400, "The input token count (2000000) exceeds the maximum number of tokens allowed", "overflow"),
        (404, "model: claude-0", "unknown-model"),
        (404, "model 'qwen0' not found", "unknown-model"),
        (400, "a/b is not a valid model ID", "unknown-model"),
        (400, "Previous response with id 'r' not found.", "failing"),
        (529, "Overloaded", "failing"),
    ],
)
def test_each_providers_words_name_their_cause(status, words, fault):
    assert classify(status, json.dumps({"error": {"message": words}}).encode()) == fault


def test_an_error_is_found_in_a_stream_and_not_in_an_answer_about_errors():
    def stream(*events):
        return "".join(f"event: e\ndata: {json.dumps(event)}\n\n" for event in events).encode() + b"data: [DONE]\n\n"

    talk = {"choices": [{"delta": {"content": '{"error": "insufficient_quota"}'}}]}
    assert extract_error(stream(talk, {"type": "response.completed", "response": {"error": None}})) == b""
    error = {"code": "insufficient_quota"}
    for last in (
        {"error": error},
        {"type": "response.failed", "response": {"error": error}},
        {"type": "error", **error},
    ):
        assert classify(200, extract_error(stream(talk, last))) == "no-credit"


def test_status_doctor_and_logs_report_a_keyless_servers_chat_calls(world, user):
    server = Model(key=None, hosts=("models.example",))
    world.internet.mount(server)
    choose(world, "--model-url", "https://models.example/v1", "--model", "stand-in-1")
    user.run("start", "ada")

    def call(*paths):
        urls = " ".join(f"http://127.0.0.1:3128/via/model/v1/{path}" for path in paths or ["chat/completions"])
        user.inside("ada", f"curl -s -d '{CHAT}' {urls}")
        return user.json("status", "ada")["model"]["problem"]

    assert call("props", "api/show", "nothing") == ""
    server.funded, calls = False, server.calls
    assert "no credit" in call("chat/completions", "embeddings")
    assert "no credit" in user.run("status", "ada").out and "no credit" in user.run("logs", "ada").out
    only(user, "model.no-credit")
    assert server.calls == calls
    server.funded = True
    assert call() == ""

    server.failure = openai.error(500, "It broke on: private words")
    assert call() == ""
    assert "last 3 chat calls" in call(*["chat/completions"] * 2)
    only(user, "model.failing")
    server.failure = Refusal(200, {"error": {"code": "context_length_exceeded", "message": "private words"}})
    assert "context window" in call()
    assert not [path for path, content in user.files().items() if b"private words" in content]
    server.failure = None
    assert not user.json("model", "set", "ada", "--model", "stand-in-1")["changed"]
    assert faults(diagnose(user)) == []
