"""Proves a model with a tiny chat call, and learns what only a chat call can tell."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from portside import models
from portside.errors import ProviderFailure
from portside.models.fit import Needs
from portside.models.probe import Probe, reason_of
from portside.plan.model import ModelFacts
from portside.plan.model_faults import classify

# More than any agent asks for by itself.
_LARGE_OUTPUT = 100_000
_TOOL = {"type": "function", "function": {"name": "wait", "parameters": {"type": "object", "properties": {}}}}
_ABOUT_LIMITS = re.compile(r"max_?(completion_|output_|new_)?tokens|(output|completion) tokens", re.IGNORECASE)


@dataclass(frozen=True)
class Proof:
    facts: ModelFacts
    # The model that answered. Behind a deployment or a gateway, it may have another name than the one asked for.
    answered_by: str


def prove(probe: Probe, model: str, facts: ModelFacts, needs: Needs) -> Proof:
    if probe.provider.id == models.OLLAMA and needs.ollama_context_window:
        window = {"num_ctx": facts.context_window} if facts.server else {}
        question = {"messages": models.MESSAGES, "stream": False, "options": {"num_predict": 1, **window}}
        reply = probe.send("POST", "/api/chat", json={"model": model, **question}, timeout=probe.load_timeout)
        probe.require_answer(model, reply, "message")
        return Proof(facts, "")
    reply = probe.ask(model)
    probe.require_answer(model, reply, probe.api.answer_key)
    if facts.server == "vllm":
        # vLLM refuses tools unless it was started with a parser for them, and lists that nowhere.
        facts = replace(facts, tools="tool-call-parser" not in reason_of(probe.ask(model, tools=[_TOOL])))
    elif probe.provider.id == models.COMPATIBLE and not (facts.server or facts.max_output):
        with suppress(ProviderFailure):
            facts = facts.filled_from(_find_limit(probe, model))
    name = reply.json().get("model")
    return Proof(facts, name if isinstance(name, str) else "")


def _find_limit(probe: Probe, model: str) -> ModelFacts:
    """Allow a very long answer to the same short question. A server with a lower limit refuses, and names it."""
    reply = probe.ask(model, max_tokens=_LARGE_OUTPUT)
    reason = re.sub(r"(?<=\d),(?=\d{3}\b)", "", reason_of(reply)) if reply.status in (400, 422) else ""
    numbers = map(int, re.findall(r"(?<![\w.-])\d{3,5}(?![\w-])", reason))
    limit = next((number for number in numbers if number >= 512), None)
    if classify(reply.status, reply.body) == "overflow":
        return ModelFacts(context_window=limit)
    return ModelFacts(max_output=limit if _ABOUT_LIMITS.search(reason) else None)
