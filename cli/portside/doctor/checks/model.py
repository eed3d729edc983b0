"""Checks that each model is reachable, accepts the key and suits the agent. It makes no billed chat call."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from portside import models
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, report_failure
from portside.doctor.pool import PoolTask
from portside.domain.credentials import format_model_command, get_model_owner
from portside.domain.logins import LoginEnded
from portside.domain.model import ModelChoice
from portside.errors import CredentialRejected, UsageError
from portside.flows.credentials import model_access, model_needs
from portside.models import discovery
from portside.models.fit import ServedModel, UnfitModel, find_shortfall
from portside.models.listing import find_listed
from portside.supervisor.client import observe

_SHORTFALL_IDS = {
    "context-too-small": "model.context-too-small",
    "no-tools": "model.no-tools",
    "not-pulled": "model.not-pulled",
}


@dataclass(frozen=True)
class ModelListing:
    models: list[str]
    # Whether the listing required a valid key.
    key_verified: bool
    served: ServedModel
    shortfall: UnfitModel | None


def query_provider(target: CheckContext, choice: ModelChoice) -> ModelListing | None:
    if _find_blocker(target, choice) or not target.can_connect():
        return None
    probe = discovery.detect_api(model_access.open_probe(target.services, target.sandbox, choice, target.build_http()))
    listed, needs = probe.list_models(), model_needs.get_requirements(target.sandbox, choice)
    try:
        served = discovery.inspect_model(probe, choice.model, needs, choice.facts, may_load=False)
        shortfall = find_shortfall(choice.model, served, needs)
    except UnfitModel as unfit:
        served, shortfall = ServedModel(), unfit
    return ModelListing(listed, probe.listing_verifies_key(listed), served, shortfall)


def _find_blocker(target: CheckContext, choice: ModelChoice | None) -> Finding | None:
    if choice is None or not choice.model:
        remedy = f"Choose one with `portside model set {target.name}`."
        return Finding("model.missing", "error", "No model is chosen.", remedy)
    command = f"`{format_model_command(target.name, choice)}`"
    try:
        provider = models.get_provider(choice.provider)
    except UsageError:
        message = f"Portside does not know the provider {choice.provider}."
        return Finding("model.missing", "error", message, f"Choose another with {command}.")
    if provider.login:
        from portside.launch import logins

        if model_access.has_ended(target.services, target.sandbox, choice):
            remedy = logins.format_remedy(target.name, choice)
            return report_failure("model.login-ended", LoginEnded(provider.login), remedy)
    elif (choice.key_hash or (provider.needs_key and not choice.url)) and not target.has_secret(choice.key_hash):
        return Finding("model.key-missing", "error", "The model's key is not in the store.", f"Add it with {command}.")
    return target.check_denied("model", get_model_owner(choice).id)


def check_models(target: CheckContext, calls: Mapping[ModelChoice, PoolTask[ModelListing | None]]) -> Iterator[Finding]:
    """Check every model. The bot answers without a further model, so a fault of one is a warning."""
    primary, further = target.record.model, target.record.further_models
    if not (primary and further):
        yield from _check_model(target, primary, calls.get(primary) if primary else None)
        return
    found = {choice: list(_check_model(target, choice, calls.get(choice))) for choice in (primary, *further)}
    problem = observe.find_model_problem(target.sandbox, target.events)
    fallbacks = [each for each in further if each.role == "fallback" and not any(f.is_fault for f in found[each])]
    for choice, findings in found.items():
        for finding in findings:
            summary = f"{choice.reference} ({choice.role}): {finding.summary}"
            if choice == primary and finding.severity == "error" and fallbacks:
                if not (problem and problem.fallback):
                    summary += f" The agent turns to the fallback {fallbacks[0].reference}."
                elif finding.summary != problem.summary:
                    summary += f" The fallback {problem.fallback} answers instead."
            # A start asks for a missing key, whichever model it is for.
            is_minor = choice != primary and finding.severity == "error" and finding.id != "model.key-missing"
            yield replace(finding, summary=summary, severity="warning" if is_minor else finding.severity)


def _check_model(
    target: CheckContext, choice: ModelChoice | None, call: PoolTask[ModelListing | None] | None
) -> Iterator[Finding]:
    blocker = _find_blocker(target, choice)
    if blocker and target.sandbox.is_onboarding:
        yield Finding("model.unchecked", "unchecked", "Onboarding has not set up the model yet.")
        return
    if blocker or choice is None:
        yield from filter(None, [blocker])
        return
    provider, owner = choice.url or models.get_provider(choice.provider).name, get_model_owner(choice).id
    command = f"`{format_model_command(target.name, choice)}`"
    listing, error = target.await_call(call)
    listed, verified = (listing.models, listing.key_verified) if listing else ([], False)
    if not verified and error is None and target.status:
        event = observe.find_last_event(target.events, owner)
        # A listing that just succeeded outweighs the proxy's older network error, but not a rejected key.
        if event and (event.status == 401 or (listing is None and event.kind != "reply")):
            error = observe.explain_event(event, target.name, owner)
    problem = observe.find_model_problem(target.sandbox, target.events, choice)
    if isinstance(error, LoginEnded):
        yield report_failure("model.login-ended", error)
    elif isinstance(error, CredentialRejected):
        yield report_failure("model.key-rejected", error, f"Enter a new key with {command}.")
    elif error and not (problem and problem.id == "model.no-credit"):
        yield target.report_no_answer("model", provider, error)
    elif listing and (finding := _check_server(target.name, choice, listing)):
        yield finding
    elif problem:
        yield Finding(problem.id, "error", problem.summary, problem.remedy)
    elif listing is None:
        yield target.report_no_answer("model", provider, None)
    elif listing.served.facts.server and not listing.served.facts.context_window:
        message = f"{provider} has not loaded {choice.model}, so its context window is unknown."
        yield Finding("model.unchecked", "unchecked", message, f"`portside start {target.name}` loads it.")
    # llama.cpp answers to any name, and Ollama and LM Studio have been asked for this one.
    elif listed and listing.served.facts.server in ("", "vllm") and not find_listed(choice.model, listed):
        message = f"{provider} does not list a model {choice.model}."
        yield Finding("model.not-listed", "warning", message, f"Check its spelling, or choose another with {command}.")
    elif verified:
        message = f"{provider} offers {choice.model}." if listed else f"{provider} accepted the key."
        yield Finding("model.ok", "ok", message)
    else:
        yield Finding("model.unchecked", "unchecked", f"{provider} answers. Only a billed call would verify the key.")


def _check_server(name: str, choice: ModelChoice, listing: ModelListing) -> Finding | None:
    if unfit := listing.shortfall:
        return report_failure(_SHORTFALL_IDS[unfit.shortfall], unfit, model_needs.format_remedy(unfit, name, choice))
    expected, served = choice.effective_window, listing.served.facts
    if served.server and expected and served.context_window and served.context_window < expected:
        message = f"The context window is now {served.context_window:,} tokens, and the agent expects {expected:,}."
        return Finding("model.context-too-small", "error", message, f"`portside start {name}` updates the agent.")
    return None
