"""Chooses the model: provider, address, key and id."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from portside import models
from portside.domain import model_list
from portside.domain.credentials import MODEL_KEY_VARIABLE, format_model_command
from portside.domain.logins import LoginEnded
from portside.domain.model import ModelChoice, ModelFacts
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import Failure, MissingInput, ProviderFailure, RateLimited, Unreachable, UsageError
from portside.flows.core.context import Context
from portside.flows.core.inputs import list_token_formats
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, channel_secrets, login, model_facts, model_needs
from portside.flows.credentials.kinds import KEY, describe_model_key
from portside.models import endpoints
from portside.models.address import clean_address, get_deployment
from portside.models.fit import UnfitModel
from portside.models.probe import ModelProbe, NoCredit
from portside.parsing.tokens import looks_secret, strip_invisible

_OTHER = "\0other"
_Save = Callable[[ModelChoice], object]


@dataclass(frozen=True)
class ModelFlags:
    provider: str | None = None
    model: str | None = None
    url: str | None = None
    context_window: str | None = None

    def __bool__(self) -> bool:
        return any((self.provider, self.model, self.url, self.context_window))


def apply_flags(context: Context, saved: ModelChoice | None, flags: ModelFlags) -> ModelChoice | None:
    """Return the choice with each flag's answer replaced. A move to another server drops the key."""
    provider_id = models.get_provider(flags.provider).id if flags.provider else ""
    if not provider_id and flags.url:
        keeps = saved and not models.get_provider(saved.provider).needs_key
        provider_id = saved.provider if saved and keeps else models.COMPATIBLE
    if not (provider_id or saved or context.prompter.interactive):
        exported = _find_env_providers(context)
        provider_id = exported[0] if len(exported) == 1 else ""
    choice = saved if not provider_id or (saved and saved.provider == provider_id) else ModelChoice(provider_id)
    if choice and flags.url:
        choice = with_url(choice, flags.url)
    if choice and flags.model and (model := clean_model(flags.model)) != choice.model:
        choice = with_model(choice, model)
    if flags.context_window is not None:
        window = model_facts.parse_window(flags.context_window)
        choice = choice and replace(choice, context_window=window)
    return choice


def with_model(choice: ModelChoice, model: str) -> ModelChoice:
    """Change the model, and drop the old model's facts. A context window that was given before any model stays."""
    window = 0 if choice.model else choice.context_window
    return replace(choice, model=model, verified=False, context_window=window, facts=ModelFacts())


def with_url(choice: ModelChoice, raw_url: str) -> ModelChoice:
    provider = models.get_provider(choice.provider)
    if provider.login and raw_url != provider.url:
        raise UsageError(f"A {provider.login.name} login works only at its own address.", "Omit --model-url.")
    url = clean_address(raw_url, provider.api)
    if url == models.get_url(choice):
        return choice
    same_server = urlsplit(url)[:2] == urlsplit(models.get_url(choice))[:2]
    if deployment := get_deployment(url):
        # A deployment serves only Chat Completions.
        choice = replace(choice, provider=models.COMPATIBLE)
    choice = with_model(choice, deployment or choice.model)
    return replace(choice, url="" if url == provider.url else url, key_hash=choice.key_hash if same_server else "")


def place_primary(sandbox: Sandbox, choice: ModelChoice) -> ModelChoice:
    """Return the primary at its endpoint among the further models. It takes the key there, unless it has one."""
    saved, further = sandbox.record.model, sandbox.record.further_models
    is_same = saved and (saved.provider, saved.url, saved.endpoint) == (choice.provider, choice.url, choice.endpoint)
    return choice if is_same and not endpoints.find_by_address(further, choice) else endpoints.place(choice, further)


def with_primary(sandbox: Sandbox, choice: ModelChoice) -> Sandbox:
    """Replace the primary. If it was a further model, it is that no longer."""
    choice = place_primary(sandbox, choice)
    further = [each for each in sandbox.record.further_models if each.reference != choice.reference]
    return model_list.with_models(sandbox, model_list.put(further, choice))


def clean_model(raw: str) -> str:
    model = strip_invisible(raw)
    if not model or len(model) > 256 or not model.isprintable() or looks_secret(model, list_token_formats()):
        raise UsageError("That is not a model's id.", "Give it as the provider lists it, such as gpt-5-mini.")
    return model


def _find_env_providers(context: Context) -> list[str]:
    """Return the providers whose key is exported. People export the others' for tools too, so featured ones win."""
    found = [each for each in models.PROVIDERS.values() if each.needs_key and context.get_env(each.key_variable)]
    return [each.id for each in found if each.featured] or [each.id for each in found]


def read_env_key(context: Context, choice: ModelChoice | None) -> Secret:
    return acquire.read_exported(context, describe_model_key(choice)) if choice else Secret()


def list_missing_inputs(context: Context, sandbox: Sandbox, choice: ModelChoice | None) -> list[str]:
    """Return the inputs that only a terminal could still supply."""
    if choice is None:
        hint = f"{MODEL_KEY_VARIABLE} (the model's key, if it needs one)"
        key = [] if context.get_env(MODEL_KEY_VARIABLE) else [hint]
        featured = ", ".join(each.id for each in models.PROVIDERS.values() if each.featured)
        return [f"--provider ({featured} and more), or --model-url", *key]
    spec = describe_model_key(choice)
    wanted = {
        "--model-url": not models.get_url(choice),
        spec.format_missing(): spec.required and not _find_key(context, sandbox, choice),
        "--model": not (choice.model or models.get_provider(choice.provider).suggested or context.verify),
    }
    return [name for name, missing in wanted.items() if missing]


def _find_key(context: Context, sandbox: Sandbox, choice: ModelChoice) -> Secret:
    return context.services.get_credential(sandbox, choice.key_hash) or read_env_key(context, choice)


def choose_provider(context: Context, default: str | None = None) -> ModelChoice:
    exported = _find_env_providers(context)
    labels = {
        each.id: each.name + (f" (key found in {each.key_variable})" if each.id in exported else "")
        for each in sorted(models.PROVIDERS.values(), key=lambda each: not each.featured)
    }
    return ModelChoice(context.prompter.choose("Model provider", labels, default or next(iter(exported), None)))


def ask_address(context: Context, choice: ModelChoice) -> ModelChoice:
    provider = models.get_provider(choice.provider)
    if not provider.url:
        context.prompter.say("The address ends in /v1, such as http://localhost:8000/v1.")
    question, default = f"{provider.name} address", models.get_url(choice)
    moved = context.ask_until_valid(lambda: with_url(choice, context.prompter.text(question, default)))
    return replace(moved, context_window=choice.context_window)


def configure(
    change: SandboxTransaction, choice: ModelChoice | None, flags: ModelFlags, *, commit: bool = False
) -> ModelChoice:
    """Ask for what is missing, and verify the model. With `commit`, each answer is committed as it comes."""
    context = change.context

    def save(draft: ModelChoice) -> None:
        if commit:
            change.commit(with_primary(change.sandbox, draft))

    choice = place_primary(change.sandbox, choice) if commit and choice else choice
    if not context.prompter.interactive and (needed := list_missing_inputs(context, change.sandbox, choice)):
        raise MissingInput(needed)
    if choice is None:
        choice = apply_flags(context, choose_provider(context), flags)
        assert choice
        save(choice := choice if models.is_hosted(choice) else ask_address(context, choice))
    elif not models.get_url(choice):
        save(choice := ask_address(context, choice))
    if commit:
        choice = place_primary(change.sandbox, choice)
    model_needs.require_enough_window(change.sandbox, choice)
    choice = model_facts.ask_window(context, change.sandbox, _ask_and_verify(change, choice, save))
    context.prompter.done(f"Model: {describe(choice)}")
    return choice


def _ask_and_verify(change: SandboxTransaction, choice: ModelChoice, save: _Save) -> ModelChoice:
    context, prompter = change.context, change.context.prompter
    # A lost key is left to `ask_until_verified`, which says whether the new one is the same.
    stored = context.services.get_credential(change.sandbox, choice.key_hash)
    key = stored if choice.key_hash else read_env_key(context, choice)
    answers = {KEY: key} if key else {}
    logs_in = models.get_provider(choice.provider).login

    def save_key() -> None:
        nonlocal choice
        if logs_in:
            save(choice := login.ensure(context, change.sandbox, choice))
            return
        save(choice := replace(choice, key_hash=change.put_secret(answers[KEY]) if answers else ""))

    def check() -> ModelChoice:
        save_key()
        return _pick_and_verify(change, choice, answers.get(KEY, Secret()), save)

    while True:
        try:
            specs = [] if logs_in else [describe_model_key(choice)]
            return acquire.ask_until_verified(context, specs, answers, check, save=save_key)
        except (ProviderFailure, UsageError) as failure:
            if not prompter.interactive:
                raise
            context.warn(failure)
            if not prompter.confirm("Try again?", True):
                raise
            if not (models.is_hosted(choice) or isinstance(failure, UnfitModel | NoCredit)):
                choice = ask_address(context, choice)
                if not choice.key_hash:
                    answers.clear()
            if isinstance(failure, UsageError) and not get_deployment(choice.url):
                keep = isinstance(failure, UnfitModel) and prompter.confirm("With the same model?", True)
                choice = choice if keep else replace(with_model(choice, ""), context_window=0)


def _pick_and_verify(change: SandboxTransaction, choice: ModelChoice, key: Secret, save: _Save) -> ModelChoice:
    context, sandbox, probe = change.context, change.sandbox, None
    if context.verify:
        choice, probe = model_facts.connect(context, sandbox, choice, key)
    if not choice.model:
        listed = probe.list_models() if probe else []
        save(choice := with_model(choice, _pick_model(context, models.get_provider(choice.provider), listed)))
        for saved in sandbox.record.models:
            if (saved.provider, saved.url, saved.model) == (choice.provider, choice.url, choice.model):
                choice = replace(choice, context_window=choice.context_window or saved.context_window)
    return verify(context, sandbox, choice, key, probe)


def verify(
    context: Context, sandbox: Sandbox, choice: ModelChoice, key: Secret, probe: ModelProbe | None = None
) -> ModelChoice:
    """Return the model with its facts, verified with its provider unless --no-verify was given."""
    if not context.verify:
        return model_facts.fill_unknown(sandbox, replace(choice, verified=False))
    if probe is None:
        choice, probe = model_facts.connect(context, sandbox, choice, key)
    return model_facts.verify(context, sandbox, choice, probe)


def _pick_model(context: Context, provider: models.ModelProvider, listed: list[str]) -> str:
    prompter = context.prompter
    suggested = [model for model in provider.suggested if model in listed or not listed]
    default = next(iter(suggested or (listed if len(listed) == 1 else [])), "")
    if not prompter.interactive:
        if not default:
            raise MissingInput(["--model" + (f" (such as {', '.join(listed[:3])})" if listed else "")])
        return default
    if context.verify and not listed:
        prompter.say("The server lists no chat model. Check that it has one, and give its id.")
    labels = {model: model for model in [*suggested, *sorted(listed)]} | {_OTHER: "another, by its id"}
    model = prompter.choose("Model", labels) if listed else _OTHER
    return (
        context.ask_until_valid(lambda: clean_model(prompter.text("Model id", default))) if model == _OTHER else model
    )


def preflight(change: SandboxTransaction, sandbox: Sandbox, *, strict: bool = True) -> Sandbox:
    """Choose the model if there is none, or else verify each key and refresh each model's facts.

    A failure only warns, unless `strict` is set and neither the primary nor a fallback works.
    """
    context, primary = change.context, sandbox.record.model
    if not (primary and models.is_chosen(primary)):
        flags = ModelFlags()
        return with_primary(sandbox, configure(change, apply_flags(context, primary, flags), flags, commit=True))
    failures: list[tuple[ModelChoice, Failure | None]] = []
    for index in range(len(sandbox.record.models)):
        sandbox, failure = _refresh(context, sandbox, sandbox.record.models[index])
        failures.append((sandbox.record.models[index], failure))
    has_fallback = any(choice.role == "fallback" and not failure for choice, failure in failures)
    for choice, failure in failures:
        if failure is None:
            continue
        changes = "the model or its key" if choice.role == "primary" else "its key"
        remedy = f"{failure.remedy} `{format_model_command(sandbox.name, choice)}` changes {changes}."
        if isinstance(failure, LoginEnded):
            remedy = failure.remedy
        if isinstance(failure, UnfitModel):
            remedy = model_needs.format_remedy(failure, sandbox.name, choice)
        # An outage of the server that the sandbox already uses is not the change's fault.
        down = isinstance(failure, Unreachable | RateLimited) and channel_secrets.has_same_proxy(
            change.sandbox, sandbox
        )
        if strict and choice.role == "primary" and not (down or has_fallback):
            raise Failure(failure.summary, remedy, detail=failure.detail)
        context.warn(failure.reword(remedy=remedy))
    return sandbox


def _refresh(context: Context, sandbox: Sandbox, saved: ModelChoice) -> tuple[Sandbox, Failure | None]:
    """Return the sandbox with the model's current facts, and why the agent cannot use that model, if it cannot."""
    failure: Failure | None
    try:
        choice, failure = model_facts.refresh(context, sandbox, saved) if context.verify else (saved, None)
    except (ProviderFailure, UsageError) as error:
        choice, failure = saved, error
    # The check may have found another API at the address, which then holds for every model there.
    choices = [
        replace(each, provider=choice.provider, url=choice.url) if each.endpoint == choice.endpoint else each
        for each in model_list.put(sandbox.record.models, model_facts.fill_unknown(sandbox, choice), saved)
    ]
    with suppress(UsageError):
        model_list.require_consistent(choices)
        sandbox = model_list.with_models(sandbox, choices)
    return sandbox, failure


def describe(choice: ModelChoice) -> str:
    where = choice.url or models.get_provider(choice.provider).name
    return f"{choice.model} at {where}" + ("" if choice.verified else " (not checked)")
