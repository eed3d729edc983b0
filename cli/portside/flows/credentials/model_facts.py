"""Checks a chosen model with its provider, and keeps its facts up to date."""

import re
from dataclasses import replace

from portside import models
from portside.domain.credentials import format_model_command
from portside.domain.model import ModelChoice, ModelFacts
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import RateLimited, Unreachable, UsageError
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.credentials import model_access
from portside.flows.credentials.model_needs import get_requirements, require_enough_window
from portside.models import chat, discovery
from portside.models.fit import UnfitModel, find_shortfall
from portside.models.listing import find_listed
from portside.models.probe import ModelProbe
from portside.parsing.tokens import strip_invisible

_WINDOW_RANGE = range(1024, 100_000_001)


def parse_window(raw: str) -> int:
    """Read 32768, 32,768, 32k or 1m. `auto` is 0, which means the detected window."""
    if strip_invisible(raw).lower() == "auto":
        return 0
    found = re.fullmatch(r"(\d{1,9}|\d{1,3}(?:[,._ ]\d{3})+)|(\d{1,5}(?:\.\d+)?) ?([km])", strip_invisible(raw).lower())
    tokens = 0
    if found and found[1]:
        tokens = int(re.sub(r"\D", "", found[1]))
    elif found:
        # 32k is 32,768 and 200k is 200,000. 128k is used for both kinds, so it gets the smaller, which is safe.
        binary = found[2] in ("2", "4", "8", "16", "32", "64")
        tokens = round(float(found[2]) * (10**6 if found[3] == "m" else 1024 if binary else 1000))
    if tokens not in _WINDOW_RANGE:
        remedy = "Give from 1,024 to 100 million tokens, as 32768, 32,768 or 32k, or give `auto`."
        raise UsageError("That is not a context window.", remedy)
    return tokens


def connect(context: Context, sandbox: Sandbox, choice: ModelChoice, key: Secret) -> tuple[ModelChoice, ModelProbe]:
    """Fetch the list of models. Return the choice with the provider and address that were detected."""
    http = shell_env.make_http(context, sandbox)
    probe = ModelProbe(http, models.get_provider(choice.provider), models.get_url(choice), key)
    with context.prompter.working(f"Checking with {probe.provider.name}"):
        try:
            probe = model_access.open_probe(context.services, sandbox, choice, http) if probe.provider.login else probe
            probe = discovery.detect_api(probe)
            probe.list_models()
        except Unreachable as failure:
            if choice.provider == models.OLLAMA and not choice.url:
                raise failure.reword(remedy=f"{failure.remedy} `ollama serve` starts it.") from None
            raise
    return replace(choice, provider=probe.provider.id, url="" if probe.url == probe.provider.url else probe.url), probe


def verify_key(context: Context, sandbox: Sandbox, choice: ModelChoice, key: Secret) -> None:
    probe = connect(context, sandbox, choice, key)[1]
    probe.verify_key(choice.model, probe.list_models())


def verify(context: Context, sandbox: Sandbox, choice: ModelChoice, probe: ModelProbe) -> ModelChoice:
    """Fetch the model's facts, and make one chat call. Raise if the agent could not use it."""
    needs, name, answered_by = get_requirements(sandbox, choice), probe.provider.name, ""
    with context.prompter.working(f"Checking {choice.model} with {name}"):
        served = discovery.inspect_model(probe, choice.model, needs, ModelFacts())
        if shortfall := find_shortfall(choice.model, served, needs):
            raise shortfall
        try:
            reply = chat.verify(probe, choice.model, served.facts, needs)
            served, answered_by = replace(served, facts=reply.facts), reply.answered_by
        except RateLimited as limit:
            context.warn(limit.reword(remedy="The key was accepted, but the model has not answered."))
    if shortfall := find_shortfall(choice.model, served, needs):
        raise shortfall
    is_listed = answered_by or served.facts.server or find_listed(choice.model, probe.entries)
    if probe.list_models() and not is_listed:
        context.prompter.warn(f"{name} does not list a model {choice.model}.", "Check its spelling.")
    return fill_unknown(sandbox, replace(choice, facts=served.facts, verified=True), answered_by)


def refresh(context: Context, sandbox: Sandbox, choice: ModelChoice) -> tuple[ModelChoice, UnfitModel | None]:
    """Verify the key and fetch the facts again. Also return why the agent cannot use the model, if it cannot."""
    choice, probe = connect(context, sandbox, choice, context.services.get_credential(sandbox, choice.key_hash))
    needs = get_requirements(sandbox, choice)
    with context.prompter.working(f"Checking with {probe.provider.name}"):
        served = discovery.inspect_model(probe, choice.model, needs, choice.facts)
        probe.verify_key(choice.model, probe.list_models())
    earlier = choice.facts if choice.facts.server == served.facts.server else ModelFacts()
    choice = replace(choice, facts=served.facts.with_fallback(earlier), verified=True)
    return choice, find_shortfall(choice.model, served, needs)


def fill_unknown(sandbox: Sandbox, choice: ModelChoice, answered_by: str = "") -> ModelChoice:
    provider, needs = models.get_provider(choice.provider), get_requirements(sandbox, choice)
    facts = discovery.complete_facts(choice.facts, provider, models.get_url(choice), [answered_by, choice.model], needs)
    return replace(choice, facts=facts)


def ask_window(context: Context, sandbox: Sandbox, choice: ModelChoice) -> ModelChoice:
    """Ask for the context window if it is unknown. Without a terminal, only warn."""
    provider, prompter = models.get_provider(choice.provider), context.prompter
    if choice.context_window or choice.facts.context_window or (provider.in_catalogues and not choice.url):
        return choice
    unknown = f"The context window of {choice.model} is not known."
    if not prompter.interactive:
        command = f"{format_model_command(sandbox.name, choice)} --context-window TOKENS"
        prompter.warn(unknown, f"The agent will guess. Set it: {command}")
        return choice
    if not context.verify and provider.id == models.OLLAMA:
        # The first start asks the server.
        return choice
    prompter.say(f"{unknown} Its provider's documentation has it.")
    while answer := prompter.text("Context window in tokens, such as 128k (Enter lets the agent guess)").strip():
        try:
            answered = replace(choice, context_window=parse_window(answer))
            require_enough_window(sandbox, answered)
            return answered
        except UsageError as failure:
            context.warn(failure)
    return choice
