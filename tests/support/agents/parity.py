"""Compares what an agent asks of its model provider when it runs bare, and when it runs in Portside."""

import json
import re
import time
from dataclasses import dataclass

from tests.support.harness.world import OWNER
from tests.support.standins.model import Model, media, new_key
from tests.support.standins.service import random_text, wait_for

THINKING = (
    "thinking",
    "think",
    "reasoning",
    "reasoning_effort",
    "verbosity",
    "output_config",
    "generationConfig.thinkingConfig",
)
LIMITS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "generationConfig.maxOutputTokens"),
    *("options.num_ctx", "options.num_predict", "truncate"),
)
# The calls that do work, as against those that ask what the server has.
WORK = re.compile(r"/(chat/completions|responses|messages|api/chat|audio/\w+|images/\w+)$|[gG]enerateContent$")
IMAGE = re.compile(r'data:image/|"(media_type|mime_?[tT]ype)": "image/|"images": \["')
AUDIO = re.compile(r'"input_audio"|"mime_?[tT]ype": "audio/')


@dataclass(frozen=True)
class Case:
    provider: str
    # The variable that the bare agent's docs name for the key, and how such a key begins.
    variable: str
    key_prefix: str | None
    model: str

    def mount(self, world):
        """Return a new stand-in for this provider, and its address if it is a local server."""
        model = world.internet.mount(Model(key=self.key_prefix and new_key(self.key_prefix), models=(self.model,)))
        for host in model.hosts:
            # This cuts the proxy's idle connections, which lead to the previous stand-in.
            world.internet.fault(host, None)
        world.canaries += [model.key] if model.key else []
        return model, world.internet.serve_plain(model) if self.provider in ("ollama", "compatible") else ""

    def flags(self, url):
        return ["--provider", self.provider, "--model", self.model, *(["--model-url", url] if url else [])]


CASES = (
    Case("openai", "OPENAI_API_KEY", "sk-proj-", "gpt-5.4-mini"),
    Case("anthropic", "ANTHROPIC_API_KEY", "sk-ant-api03-", "claude-sonnet-5"),
    Case("gemini", "GEMINI_API_KEY", "AIza", "gemini-2.5-flash"),
    Case("openrouter", "OPENROUTER_API_KEY", "sk-or-v1-", "anthropic/claude-sonnet-5"),
    Case("ollama", "OLLAMA_API_KEY", None, "qwen3-vl:8b"),
)


def converse(bot, model, counts=lambda call: True):
    """Send a text, a photo and a voice note. Return the calls that each one led to, by `STEP.ASPECT`."""
    steps = {
        "text": lambda caption: bot.say(OWNER, caption),
        "photo": lambda caption: bot.send_photo(OWNER, media.picture(), caption),
        "voice": lambda caption: bot.send_voice(OWNER, media.voice_note("a spoken word"), caption),
    }
    seen = {}
    for step, send in steps.items():
        word, start = random_text(8), len(model.requests)
        send(f"say: {word}")
        wait_for(lambda word=word: any(f"echo: {word}" in sent.text for sent in bot.sent), 90, lambda: bot.sent[-3:])
        # An agent may drop a message that comes while it winds up its turn, and may make one more call meanwhile.
        time.sleep(1)
        calls = [describe(each) for each in model.requests[start:] if WORK.search(each.path.partition("?")[0])]
        calls = list(filter(counts, calls))
        for aspect in ("endpoint", "model", "thinking", "limits", "media"):
            seen[f"{step}.{aspect}"] = sorted({json.dumps(call[aspect], sort_keys=True) for call in calls})
    seen["voice.heard"] = model.heard("a spoken word") and b"a spoken word" in last_turn(model).body
    return seen


def last_turn(model):
    """The latest request that offered tools, which an agent's side calls do not."""
    return next(
        each for each in reversed(model.requests) if each.body[:1] == b"{" and json.loads(each.body).get("tools")
    )


def describe(request):
    if request.body[:1] != b"{":
        named = re.search(rb'name="model"\r\n\r\n([^\r]*)', request.body)
        body, kinds = {"model": named and named[1].decode()}, ["audio"]
    else:
        body = json.loads(request.body)
        kinds = [kind for kind, pattern in (("image", IMAGE), ("audio", AUDIO)) if pattern.search(json.dumps(body))]
    role = "turn" if body.get("tools") else "aside"
    return {
        "endpoint": [role, request.host, request.path.partition("?")[0]],
        "model": [role, body.get("model")],
        "thinking": [role, _values_at(body, THINKING)],
        "limits": [role, _values_at(body, LIMITS)],
        "media": [role, kinds],
    }


def _values_at(body, paths):
    found = {}
    for path in paths:
        outer, _, inner = path.partition(".")
        if (value := (body.get(outer) or {}).get(inner) if inner else body.get(outer)) is not None:
            found[path] = value
    return found


def differences(bare, sandboxed):
    return {key: {"bare": bare[key], "portside": sandboxed[key]} for key in bare if bare[key] != sandboxed[key]}
