"""Checks that the model is reachable, accepts the key and suits the agent. It makes no billed chat call."""

from collections.abc import Iterator
from dataclasses import dataclass

from portside import models
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, report_failure
from portside.doctor.pool import PoolTask
from portside.domain.credentials import MODEL
from portside.domain.model import ModelChoice
from portside.errors import CredentialRejected, UsageError
from portside.flows.credentials import model_facts
from portside.models import discovery
from portside.models.fit import ServedModel, UnfitModel, find_shortfall
from portside.models.listing import find_listed
from portside.models.probe import ModelProbe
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


def query_provider(target: CheckContext) -> ModelListing | None:
    choice = target.record.model
    if choice is None or _find_blocker(target) or not target.can_connect():
        return None
    provider, key = (
        models.get_provider(choice.provider),
        target.services.get_credential(target.sandbox, choice.key_hash),
    )
    probe = discovery.detect_api(ModelProbe(target.build_http(), provider, choice.url or provider.url, key))
    listed, needs = probe.list_models(), model_facts.get_requirements(target.sandbox, choice)
    try:
        served = discovery.inspect_model(probe, choice.model, needs, choice.facts, may_load=False)
        shortfall = find_shortfall(choice.model, served, needs)
    except UnfitModel as unfit:
        served, shortfall = ServedModel(), unfit
    return ModelListing(listed, probe.listing_verifies_key(listed), served, shortfall)


def _find_blocker(target: CheckContext) -> Finding | None:
    choice, command = target.record.model, f"`portside model set {target.name}`"
    if choice is None or not choice.model:
        return Finding("model.missing", "error", "No model is chosen.", f"Choose one with {command}.")
    try:
        provider = models.get_provider(choice.provider)
    except UsageError:
        message = f"Portside does not know the provider {choice.provider}."
        return Finding("model.missing", "error", message, f"Choose another with {command}.")
    if (choice.key_hash or (provider.needs_key and not choice.url)) and not target.has_secret(choice.key_hash):
        return Finding("model.key-missing", "error", "The model's key is not in the store.", f"Add it with {command}.")
    return target.check_denied("model", MODEL.id)


def check_model(target: CheckContext, call: PoolTask[ModelListing | None] | None) -> Iterator[Finding]:
    choice, blocker = target.record.model, _find_blocker(target)
    if blocker and target.sandbox.is_onboarding:
        yield Finding("model.unchecked", "unchecked", "Onboarding has not set up the model yet.")
        return
    if blocker or choice is None:
        yield from filter(None, [blocker])
        return
    provider, command = choice.url or models.get_provider(choice.provider).name, f"`portside model set {target.name}`"
    listing, error = target.await_call(call)
    listed, verified = (listing.models, listing.key_verified) if listing else ([], False)
    if not verified and error is None and target.status:
        event = observe.find_last_event(target.events, MODEL.id)
        # A listing that just succeeded outweighs the proxy's older network error, but not a rejected key.
        if event and (event.status == 401 or (listing is None and event.kind != "reply")):
            error = observe.explain_event(event, target.name, MODEL.id)
    problem = observe.find_model_problem(target.sandbox, target.events)
    if isinstance(error, CredentialRejected):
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
        return report_failure(_SHORTFALL_IDS[unfit.shortfall], unfit, model_facts.format_remedy(unfit, name))
    expected, served = choice.effective_window, listing.served.facts
    if served.server and expected and served.context_window and served.context_window < expected:
        message = f"The context window is now {served.context_window:,} tokens, and the agent expects {expected:,}."
        return Finding("model.context-too-small", "error", message, f"`portside start {name}` updates the agent.")
    return None
