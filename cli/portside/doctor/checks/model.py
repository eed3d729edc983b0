"""Whether the model can be reached, takes the key and suits the agent. No chat call is made, since that is billed."""

from collections.abc import Iterator
from dataclasses import dataclass

from portside import models
from portside.doctor.checks.patient import CALL_FAILURES, Patient
from portside.doctor.crew import Pending
from portside.doctor.findings import Finding
from portside.errors import BadInput, Rejected
from portside.flows import model_facts
from portside.models import discovery
from portside.models.fit import Served, Unfit, find_shortfall
from portside.models.listing import find_listed
from portside.models.probe import Probe
from portside.plan.model import ModelChoice
from portside.supervisor import observe, wiring

_SHORTFALL_IDS = {
    "context-too-small": "model.context-too-small",
    "no-tools": "model.no-tools",
    "not-pulled": "model.not-pulled",
}


@dataclass(frozen=True)
class Listing:
    models: list[str]
    # Whether listing them proved the key.
    proved: bool
    served: Served
    shortfall: Unfit | None


def ask_provider(patient: Patient) -> Listing | None:
    choice = patient.record.model
    if choice is None or _obstacle(patient) or not patient.may_call():
        return None
    provider, key = models.provider(choice.provider), patient.site.secret(patient.sandbox, choice.key)
    probe = discovery.locate(Probe(patient.http(), provider, choice.url or provider.url, key or ""))
    listed, needs = probe.models(), model_facts.needs_of(patient.sandbox, choice)
    try:
        served = discovery.inspect(probe, choice.model, needs, choice.facts, may_load=False)
        shortfall = find_shortfall(choice.model, served, needs)
    except Unfit as unfit:
        served, shortfall = Served(), unfit
    return Listing(listed, probe.listing_proves_key(listed), served, shortfall)


def _obstacle(patient: Patient) -> Finding | None:
    choice, command = patient.record.model, f"`portside model set {patient.name}`"
    if choice is None or not choice.model:
        return Finding("model.missing", "error", "No model is chosen.", f"Choose one with {command}.")
    try:
        provider = models.provider(choice.provider)
    except BadInput:
        message = f"Portside does not know the provider {choice.provider}."
        return Finding("model.missing", "error", message, f"Choose another with {command}.")
    if (choice.key or (provider.needs_key and not choice.url)) and not patient.has_secret(choice.key):
        return Finding("model.key-missing", "error", "The model's key is not in the store.", f"Give it to {command}.")
    return patient.denied("model", wiring.MODEL)


def check_model(patient: Patient, call: Pending[Listing | None] | None) -> Iterator[Finding]:
    choice, obstacle = patient.record.model, _obstacle(patient)
    if obstacle and patient.record.phase == "unfinished":
        yield Finding("model.unchecked", "unchecked", "Onboarding has not settled the model yet.")
        return
    if obstacle or choice is None:
        yield from filter(None, [obstacle])
        return
    provider, command = choice.url or models.provider(choice.provider).name, f"`portside model set {patient.name}`"
    error: Exception | None = None
    try:
        listing = call.get() if call else None
    except CALL_FAILURES as failure:
        listing, error = None, failure
    listed, proved = (listing.models, listing.proved) if listing else ([], False)
    if not proved and error is None and patient.report:
        contact = observe.last_contact(patient.sightings, wiring.MODEL)
        # What got through just now outweighs an older failure to, but says nothing of the key.
        if contact and (contact["status"] == 401 or (listing is None and contact["kind"] != "reply")):
            error = observe.trouble(contact, patient.name, wiring.MODEL)
    seen = observe.model_problem(patient.sandbox, patient.sightings)
    if isinstance(error, Rejected):
        yield Finding("model.key-rejected", "error", error.message, f"Give a new one to {command}.")
    elif error and not (seen and seen.id == "model.no-credit"):
        yield patient.no_answer("model", provider, error)
    elif listing and (finding := _check_server(patient.name, choice, listing)):
        yield finding
    elif seen:
        yield Finding(seen.id, "error", seen.message, seen.remedy)
    elif listing is None:
        yield patient.no_answer("model", provider, None)
    elif listing.served.facts.server and not listing.served.facts.context_window:
        message = f"{provider} has not loaded {choice.model}, so its context window is unknown."
        yield Finding("model.unchecked", "unchecked", message, f"`portside start {patient.name}` loads it.")
    # llama.cpp answers to any name, and Ollama and LM Studio have been asked for this one.
    elif listed and listing.served.facts.server in ("", "vllm") and not find_listed(choice.model, listed):
        message = f"{provider} does not list a model {choice.model}."
        yield Finding("model.not-listed", "warning", message, f"Check its spelling, or choose another with {command}.")
    elif proved:
        yield Finding(
            "model.ok", "ok", f"{provider} offers {choice.model}." if listed else f"{provider} takes the key."
        )
    else:
        yield Finding(
            "model.unchecked", "unchecked", f"{provider} answers. Only a billed question would prove the key."
        )


def _check_server(name: str, choice: ModelChoice, listing: Listing) -> Finding | None:
    if unfit := listing.shortfall:
        remedy = model_facts.remedy_for_sandbox(unfit, name)
        return Finding(_SHORTFALL_IDS[unfit.shortfall], "error", unfit.message, remedy)
    told, served = choice.window_in_use, listing.served.facts
    if served.server and told and served.context_window and served.context_window < told:
        message = f"The context window is now {served.context_window:,} tokens, and the agent expects {told:,}."
        return Finding("model.context-too-small", "error", message, f"`portside start {name}` tells the agent.")
    return None
