"""Chooses the model: provider, address, key and id."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from portside import models
from portside.domain.model import ModelChoice, ModelFacts
from portside.domain.sandbox import Sandbox
from portside.errors import (
    CredentialRejected,
    Failure,
    MissingInput,
    ProviderFailure,
    RateLimited,
    Unreachable,
    UsageError,
)
from portside.flows.core.context import Context
from portside.flows.core.inputs import clean_model_key, list_token_formats
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import channel_secrets, model_facts
from portside.models.address import clean_address, get_deployment
from portside.models.fit import UnfitModel
from portside.models.probe import NoCredit
from portside.parsing.tokens import looks_secret, strip_invisible
from portside.plan.types import hash_text

_OTHER = "\0other"


@dataclass(frozen=True)
class ModelFlags:
    provider: str | None = None
    model: str | None = None
    url: str | None = None
    context_window: str | None = None

    def __bool__(self) -> bool:
        return any((self.provider, self.model, self.url, self.context_window))


def apply_flags(context: Context, saved: ModelChoice | None, flags: ModelFlags) -> ModelChoice | None:
    """Each flag replaces one answer. A key never follows the model to another server."""
    provider_id = models.get_provider(flags.provider).id if flags.provider else ""
    if not provider_id and flags.url:
        keeps = saved and not models.get_provider(saved.provider).needs_key
        provider_id = saved.provider if saved and keeps else models.COMPATIBLE
    if not (provider_id or saved or context.prompter.interactive):
        exported = _find_env_providers(context)
        provider_id = exported[0] if len(exported) == 1 else ""
    choice = saved if not provider_id or (saved and saved.provider == provider_id) else ModelChoice(provider_id)
    if choice and flags.url:
        choice = _with_url(choice, flags.url)
    if choice and flags.model and (model := _clean_model(flags.model)) != choice.model:
        choice = with_model(choice, model)
    if flags.context_window is not None:
        window = model_facts.parse_window(flags.context_window)
        choice = choice and replace(choice, context_window=window)
    return choice


def with_model(choice: ModelChoice, model: str) -> ModelChoice:
    """What was known of the earlier model is dropped. A window that was given before any model stays."""
    window = 0 if choice.model else choice.context_window
    return replace(choice, model=model, verified=False, context_window=window, facts=ModelFacts())


def _with_url(choice: ModelChoice, raw_url: str) -> ModelChoice:
    provider = models.get_provider(choice.provider)
    url = clean_address(raw_url, provider.api)
    if url == (choice.url or provider.url):
        return choice
    same_server = urlsplit(url)[:2] == urlsplit(choice.url or provider.url)[:2]
    if deployment := get_deployment(url):
        # A deployment serves only Chat Completions.
        choice = replace(choice, provider=models.COMPATIBLE)
    choice = with_model(choice, deployment or choice.model)
    return replace(choice, url="" if url == provider.url else url, key_hash=choice.key_hash if same_server else "")


def _clean_model(raw: str) -> str:
    model = strip_invisible(raw)
    if not model or len(model) > 256 or not model.isprintable() or looks_secret(model, list_token_formats()):
        raise UsageError("That is not a model's id.", "Give it as the provider lists it, such as gpt-5-mini.")
    return model


def _find_env_providers(context: Context) -> list[str]:
    return [each.id for each in models.PROVIDERS.values() if each.needs_key and context.get_env(each.key_variable)]


def read_env_key(context: Context, choice: ModelChoice) -> str:
    provider = models.get_provider(choice.provider)
    variable = next(filter(context.get_env, (models.KEY_VARIABLE, provider.key_variable)), None)
    try:
        return (
            clean_model_key(provider, context.get_env(variable), official_url=_uses_official_url(choice))
            if variable
            else ""
        )
    except UsageError as refusal:
        raise UsageError(f"{variable}: {refusal.message}", refusal.remedy) from None


def _uses_official_url(choice: ModelChoice) -> bool:
    return models.get_provider(choice.provider).needs_key and not choice.url


def list_missing_inputs(context: Context, sandbox: Sandbox, choice: ModelChoice | None) -> list[str]:
    """What only a terminal could still supply."""
    if choice is None:
        key = (
            []
            if context.get_env(models.KEY_VARIABLE)
            else [f"{models.KEY_VARIABLE} (the model's key, if it takes one)"]
        )
        return [f"--provider ({', '.join(models.PROVIDERS)}), or --model-url", *key]
    provider = models.get_provider(choice.provider)
    has_key = context.services.get_secret(sandbox, choice.key_hash) or read_env_key(context, choice)
    wanted = {
        "--model-url": not (choice.url or provider.url),
        f"{provider.key_variable} or {models.KEY_VARIABLE} (the model's key)": (
            _uses_official_url(choice) or choice.key_hash
        )
        and not has_key,
        "--model": not (choice.model or provider.suggested or context.verify),
    }
    return [name for name, missing in wanted.items() if missing]


def choose_provider(context: Context, default: str | None = None) -> ModelChoice:
    exported = _find_env_providers(context)
    labels = {
        each.id: each.name + (f" (key found in {each.key_variable})" if each.id in exported else "")
        for each in models.PROVIDERS.values()
    }
    return ModelChoice(context.prompter.choose("Model provider", labels, default or next(iter(exported), None)))


def ask_address(context: Context, choice: ModelChoice) -> ModelChoice:
    provider = models.get_provider(choice.provider)
    if not provider.url:
        context.prompter.say("The address ends in /v1, such as http://localhost:8000/v1.")
    while True:
        try:
            moved = _with_url(choice, context.prompter.text(f"{provider.name} address", choice.url or provider.url))
            return replace(moved, context_window=choice.context_window)
        except UsageError as refusal:
            context.prompter.warn(refusal.message, refusal.remedy)


def ask_key(context: Context, choice: ModelChoice, *, optional: bool = False) -> str:
    provider, prompter = models.get_provider(choice.provider), context.prompter
    if _uses_official_url(choice):
        prompter.say(f"Make a key at {provider.key_page}")
    question = (f"{provider.name} key" if _uses_official_url(choice) else "Model key") + (
        " (Enter keeps it)" if optional else ""
    )
    while True:
        raw = prompter.secret(question)
        try:
            return (
                clean_model_key(provider, raw, official_url=_uses_official_url(choice))
                if raw.strip() or not optional
                else ""
            )
        except UsageError as refusal:
            prompter.warn(refusal.message, refusal.remedy)


def configure(
    change: SandboxTransaction,
    choice: ModelChoice | None,
    flags: ModelFlags,
    save: Callable[[ModelChoice], object] = lambda _: None,
) -> ModelChoice:
    """Ask for what is missing, and prove it. `save` is handed each answer as it comes."""
    context, prompter = change.context, change.context.prompter
    if not prompter.interactive and (needed := list_missing_inputs(context, change.sandbox, choice)):
        raise MissingInput(needed)
    if choice is None:
        choice = apply_flags(context, choose_provider(context), flags)
        assert choice
        save(choice := choice if _uses_official_url(choice) else ask_address(context, choice))
    elif not (choice.url or models.get_provider(choice.provider).url):
        save(choice := ask_address(context, choice))
    model_facts.require_enough_window(change.sandbox, choice)
    stored = context.services.get_secret(change.sandbox, choice.key_hash)
    key, lost = stored or read_env_key(context, choice), "" if stored else choice.key_hash
    wants_key = _uses_official_url(choice) or bool(choice.key_hash)
    tried = set()
    while True:
        key = key or (ask_key(context, choice) if wants_key else "")
        if lost:
            prompter.say(f"The model's key is {'the same as' if hash_text(key) == lost else 'different from'} before.")
            lost = ""
        save(choice := replace(choice, key_hash=change.put_secret(key) if key else ""))
        try:
            choice = _pick_and_verify(change, choice, key, save)
            break
        except CredentialRejected as refusal:
            save(choice := replace(choice, key_hash=""))
            tried.add(key)
            key = read_env_key(context, choice)
            key, wants_key = "" if key in tried else key, True
            if not (key or prompter.interactive):
                raise CredentialRejected(
                    refusal.message, f"{refusal.remedy} It goes in {models.KEY_VARIABLE}."
                ) from None
            prompter.warn(refusal.message, "Trying the one in the environment." if key else "")
        except (ProviderFailure, UsageError) as failure:
            if not prompter.interactive:
                raise
            prompter.warn(failure.message, failure.remedy)
            if not prompter.confirm("Try again?", True):
                raise
            if not (_uses_official_url(choice) or isinstance(failure, UnfitModel | NoCredit)):
                choice = ask_address(context, choice)
                key, wants_key = key if choice.key_hash else "", False
            if isinstance(failure, UsageError) and not get_deployment(choice.url):
                mended = isinstance(failure, UnfitModel) and prompter.confirm("With the same model?", True)
                choice = choice if mended else replace(with_model(choice, ""), context_window=0)
    choice = model_facts.ask_window(context, change.sandbox, choice)
    prompter.done(f"Model: {describe(choice)}")
    return choice


def _pick_and_verify(
    change: SandboxTransaction, choice: ModelChoice, key: str, save: Callable[[ModelChoice], object]
) -> ModelChoice:
    context, sandbox, probe = change.context, change.sandbox, None
    if context.verify:
        choice, probe = model_facts.connect(context, sandbox, choice, key)
    if not choice.model:
        listed = probe.list_models() if probe else []
        save(choice := with_model(choice, _pick_model(context, models.get_provider(choice.provider), listed)))
        saved = sandbox.record.model
        if saved and (saved.provider, saved.url, saved.model) == (choice.provider, choice.url, choice.model):
            choice = replace(choice, context_window=choice.context_window or saved.context_window)
    if probe is None:
        return model_facts.fill_unknown(sandbox, replace(choice, verified=False))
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
    while model == _OTHER:
        try:
            model = _clean_model(prompter.text("Model id", default))
        except UsageError as refusal:
            prompter.warn(refusal.message, refusal.remedy)
    return model


def preflight(change: SandboxTransaction, sandbox: Sandbox, *, strict: bool = True) -> Sandbox:
    """Before a build: supply what is missing, prove the key, and renew the facts. Unless strict, a failure warns."""
    context, choice = change.context, sandbox.record.model
    key = context.services.get_secret(sandbox, choice.key_hash) if choice else None
    placed = choice and (choice.url or models.get_provider(choice.provider).url)
    if (
        choice is None
        or not (choice.model and placed)
        or not (key or not (_uses_official_url(choice) or choice.key_hash))
    ):
        choice = configure(
            change,
            apply_flags(context, choice, ModelFlags()),
            ModelFlags(),
            save=lambda partial: change.commit(change.sandbox.with_record(model=partial)),
        )
        return sandbox.with_record(model=choice)
    failure: Failure | None = None
    if context.verify:
        try:
            choice, failure = model_facts.refresh(context, sandbox, choice, key or "")
        except (ProviderFailure, UsageError) as error:
            failure = error
    if failure:
        remedy = f"{failure.remedy} `portside model set {sandbox.name}` changes the model or its key."
        if isinstance(failure, UnfitModel):
            remedy = model_facts.format_remedy(failure, sandbox.name)
        # An outage of the server that the sandbox already uses says nothing against the change.
        down = isinstance(failure, Unreachable | RateLimited) and channel_secrets.has_same_proxy(
            change.sandbox, sandbox
        )
        if strict and not down:
            raise Failure(failure.message, remedy)
        context.prompter.warn(failure.message, remedy)
    return sandbox.with_record(model=model_facts.fill_unknown(sandbox, choice))


def describe(choice: ModelChoice) -> str:
    where = choice.url or models.get_provider(choice.provider).name
    return f"{choice.model} at {where}" + ("" if choice.verified else " (not checked)")
