"""`model set`, `add` and `remove`: change the sandbox's models, their roles and their keys."""

import time
from collections.abc import Sequence
from dataclasses import replace

from portside import agents, models
from portside.domain import model_list
from portside.domain.budget import require_prices
from portside.domain.credentials import MODEL_KEY_VARIABLE, get_endpoint_variable
from portside.domain.model import ModelChoice, ModelRole
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import MissingInput, UsageError
from portside.flows.configure import model_report
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, kinds, login, model
from portside.flows.credentials.model import ModelFlags
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.launch import model_setup
from portside.models import endpoints
from portside.parsing.hosts import matches_host
from portside.parsing.tokens import strip_invisible
from portside.plan.types import hash_text
from portside.supervisor import protocol
from portside.supervisor.client import observe


def set_model(context: Context, name: str, flags: ModelFlags) -> bool:
    """Change the primary. If the new one is a further model already, the two change places."""
    with transaction(context, name) as change:
        record = change.sandbox.record
        saved, further = record.model, record.further_models
        choice = _read_flags(context, record.models, _find_named(record.models, flags) or saved, flags)
        asks_again = not flags and choice and context.prompter.interactive
        if choice and asks_again:
            choice = login.ask_to_keep(context, _choose_again(context, choice, record.models))
        if choice:
            choice = replace(choice, role="primary")
            # The primary's own key may move with it, to a new address or a gateway.
            _hide_foreign_keys(change, choice, record.models if endpoints.find_by_address(further, choice) else further)
            key = _ask_key(change.context, choice) if asks_again else model.read_env_key(change.context, choice)
            if not (flags or key or asks_again):
                needed = f"--provider, --model, --model-url or --context-window, or a new key in {MODEL_KEY_VARIABLE}"
                raise MissingInput([needed])
            choice = replace(choice, key_hash=change.put_secret(key)) if key else choice
        choice = model.configure(change, choice, flags)
        if saved and (promoted := _find_same(further, choice)):
            further = tuple(replace(saved, role=promoted.role) if each == promoted else each for each in further)
            context.prompter.say(f"{saved.reference} stays, as {_describe_role(promoted.role)}.")
        elif promoted := _find_same(further, choice):
            # An import may have brought further models and no primary.
            further = tuple(each for each in further if each != promoted)
        stays = saved and endpoints.find_by_address([saved], choice) and saved.provider == choice.provider
        choice = endpoints.join(choice, saved) if saved and stays else endpoints.place(choice, further)
        return _apply(change, model_list.put(further, choice), choice)


def add_model(
    context: Context, name: str, flags: ModelFlags, *, fallback: bool = False, server_name: str = ""
) -> tuple[ModelChoice, bool]:
    """Add a model, or change the key, window or role of one that is there. Return it, and whether anything changed."""
    with transaction(context, name) as change:
        change.sandbox.require_finished()
        saved = change.sandbox.record.models
        if not (saved and models.is_chosen(saved[0])):
            raise UsageError(f"{name} has no primary model yet.", f"Choose one with `portside model set {name}`.")
        choice = _choose_further(context, saved, flags)
        server_name = server_name and endpoints.clean_name(server_name, choice, saved)
        choice = endpoints.place(choice, saved, server_name)
        if not (choice.model or context.prompter.interactive):
            # With no model named, a script means the one that the sandbox has at that provider.
            here = endpoints.find_by_address(saved, choice)
            choice = replace(here, context_window=choice.context_window or here.context_window) if here else choice
        _hide_foreign_keys(change, choice, saved)
        if _find_same(saved, choice):
            key = model.read_env_key(change.context, choice) or _ask_key(change.context, choice)
            choice = replace(choice, key_hash=change.put_secret(key)) if key else choice
        choice = endpoints.place(model.configure(change, choice, flags), saved, server_name)
        old = _find_same(saved, choice)
        if old and old.role == "primary" and fallback:
            raise UsageError(f"{old.reference} is the primary, so it cannot be a fallback.", _swap_remedy(name))
        if not (flags or old or fallback) and context.prompter.interactive:
            fallback = context.prompter.confirm(f"Answer from it when {saved[0].reference} fails?", True)
        choice = replace(choice, role="fallback" if fallback else old.role if old else "other")
        return choice, _apply(change, model_list.put(saved, choice, old), choice)


def remove_model(context: Context, name: str, reference: str) -> tuple[list[ModelChoice], bool]:
    """Remove a model, or all at one endpoint. Return them, and whether the endpoint's key went too."""
    with transaction(context, name) as change:
        saved = change.sandbox.record.models
        server, slash, model_id = strip_invisible(reference).partition("/")
        removed = [
            each for each in saved if each.endpoint_name == server.lower() and (not slash or each.model == model_id)
        ]
        if not removed:
            # The text is not repeated, since it may be a key that was pasted in the wrong place.
            listed = ", ".join(each.reference for each in saved)
            raise UsageError(
                f"{name} has no such model.", f"Give PROVIDER or PROVIDER/MODEL. It has: {listed or 'none'}."
            )
        if removed[0].role == "primary":
            remedy = f"To remove another model there, name it, as in {removed[-1].reference}. " if removed[1:] else ""
            raise UsageError(f"{removed[0].reference} is the primary model of {name}.", remedy + _swap_remedy(name))
        kept = [each for each in saved if each not in removed]
        before = change.sandbox
        change.commit_and_reload(model_list.with_models(before, kept))
        _warn_of_new_names(context, before, change.sandbox)
        return removed, bool(removed[0].key_hash) and not endpoints.find_by_name(kept, server)


def _swap_remedy(name: str) -> str:
    return f"Make another model the primary first, with `portside model set {name} --provider ID --model ID`."


def _describe_role(role: ModelRole) -> str:
    return "a fallback" if role == "fallback" else "one of the other models"


def _find_same(saved: Sequence[ModelChoice], choice: ModelChoice) -> ModelChoice | None:
    return endpoints.find_by_address([each for each in saved if each.model == choice.model], choice)


def _find_named(saved: Sequence[ModelChoice], flags: ModelFlags) -> ModelChoice | None:
    """Return the model at the endpoint that --provider names, or else the one that --model alone names."""
    if flags.provider:
        return endpoints.find_by_name(saved, flags.provider)
    model_id = "" if flags.url else strip_invisible(flags.model or "")
    return next((each for each in saved if each.model == model_id), None)


def _read_flags(
    context: Context, saved: Sequence[ModelChoice], base: ModelChoice | None, flags: ModelFlags
) -> ModelChoice | None:
    """Apply the flags to `base`. The result has the key and the facts that the sandbox holds for it already."""
    if flags.provider and (named := endpoints.find_by_name(saved, flags.provider)):
        flags = replace(flags, provider=named.provider)
    choice = model.apply_flags(context, base, flags)
    if choice is None or not (sibling := endpoints.find_by_address(saved, choice)):
        return choice
    choice = endpoints.join(replace(choice, key_hash=""), sibling)
    same = _find_same(saved, choice)
    if same and flags.context_window is not None:
        return replace(same, context_window=choice.context_window)
    return same or choice


def _choose_further(context: Context, saved: Sequence[ModelChoice], flags: ModelFlags) -> ModelChoice:
    if not (flags.provider or flags.url):
        if not context.prompter.interactive:
            raise MissingInput(["--provider, or --model-url"])
        chosen = model.choose_provider(context)
        chosen = chosen if models.is_hosted(chosen) else model.ask_address(context, chosen)
        flags = replace(flags, provider=chosen.provider, url=models.get_url(chosen))
    named = endpoints.find_by_name(saved, flags.provider or "")
    choice = _read_flags(context, saved, named and endpoints.join(ModelChoice(named.provider), named), flags)
    assert choice
    if not models.get_url(choice) and context.prompter.interactive:
        choice = model.ask_address(context, choice)
    return replace(choice, role="other")


def _choose_again(context: Context, primary: ModelChoice, saved: Sequence[ModelChoice]) -> ModelChoice:
    chosen = model.choose_provider(context, primary.provider)
    choice = model.with_model(primary, "") if chosen.provider == primary.provider else chosen
    if not models.is_hosted(choice):
        choice = model.ask_address(context, choice)
    sibling = endpoints.find_by_address(saved, choice)
    return endpoints.join(replace(choice, key_hash=""), sibling) if sibling else choice


def _ask_key(context: Context, choice: ModelChoice) -> Secret:
    spec = replace(kinds.describe_model_key(choice), skip_hint="Enter keeps it")
    return acquire.ask(context, spec) if choice.key_hash and spec.variables else Secret()


def _hide_foreign_keys(change: SandboxTransaction, choice: ModelChoice, others: Sequence[ModelChoice]) -> None:
    """Leave out each variable that holds another server's key, unless its name says that it is this server's."""
    context = change.context
    foreign = {each.key_hash: each for each in others if each.key_hash != choice.key_hash}
    usual = models.get_provider(choice.provider).key_variable
    for variable in kinds.describe_model_key(choice).variables:
        holder = foreign.get(hash_text(strip_invisible(context.get_env(variable))))
        if not holder or variable == get_endpoint_variable(choice):
            continue
        if variable != usual or holder.provider == choice.provider:
            context = replace(context, env={**context.env, variable: ""})
            if not choice.key_hash:
                context.prompter.say(f"{variable} holds the key of {holder.endpoint_name}, so it is not used.")
    change.context = context


def _apply(change: SandboxTransaction, choices: list[ModelChoice], choice: ModelChoice) -> bool:
    """Save the models, of which `choice` was just set, and return whether anything changed."""
    context, sandbox = change.context, change.sandbox
    saved = next((each for each in sandbox.record.models if each.reference == choice.reference), None)
    same = saved and saved.verified and replace(choice, verified=True, set_at=saved.set_at) == saved
    changed = not same or change.secret_restored
    if not (changed or (context.verify and _is_failing(context, sandbox, choice))):
        return False
    now, new_key = time.time(), not (saved and saved.key_hash == choice.key_hash)
    if choice != saved or context.verify:
        # The failures that the proxy saw at a sibling may have been the old key's.
        choices = [
            replace(each, set_at=now)
            if each == choice or (new_key and saved and each.endpoint == choice.endpoint)
            else each
            for each in choices
        ]
    target = model_list.with_models(shell_env.capture_env(change, sandbox), choices)
    refuse_unusable(target, choice)
    applied = apply_with_rollback(change, target.with_step("model"))
    _warn_of_new_names(context, sandbox, target)
    return applied and changed


def _warn_of_new_names(context: Context, before: Sandbox, after: Sandbox) -> None:
    """Warn of each model that the agent now knows by another name, as an OpenAI key's beside a ChatGPT login."""
    was, now = (
        {(row["name"], row["id"]): row["chatCommand"] for row in model_report.build_report(each)["models"]}
        for each in (before, after)
    )
    for (name, model_id), command in now.items():
        if was.get((name, model_id), command) != command:
            remedy = "Change any override or reminder that names it. Voice, pictures and search follow the old name."
            context.prompter.warn(f"In a chat, {name}/{model_id} is now `{command}`.", remedy)


def refuse_unusable(sandbox: Sandbox, choice: ModelChoice) -> None:
    require_prices(sandbox.name, sandbox.record.budget, [choice])
    host = model_setup.build_host_rule(choice).host
    denied = next((each for each in sandbox.record.denied_hosts if matches_host(each, host)), None)
    if denied and choice.role != "primary":
        remedy = f"Open it first with `portside network allow {sandbox.name} '{denied}'`."
        raise UsageError(f"{host} is denied, so the agent could not use that model.", remedy)
    agent = agents.find(sandbox.agent)
    for each in sandbox.record.further_models:
        if (
            agent
            and each.role == "fallback"
            and (reason := agent.explain_no_fallback(model_setup.build_inputs(sandbox, each)))
        ):
            raise UsageError(
                f"{each.reference} cannot be a fallback: {reason}.",
                "It can be the primary, or be added without --fallback.",
            )


def _is_failing(context: Context, sandbox: Sandbox, choice: ModelChoice) -> bool:
    events = protocol.read_events(context.services.folder(sandbox), observe.get_state(context.services, sandbox)[1])
    saved = next(each for each in sandbox.record.models if each.reference == choice.reference)
    return observe.find_model_problem(sandbox, events, saved) is not None
