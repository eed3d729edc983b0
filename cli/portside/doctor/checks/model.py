"""Whether the model can be reached, and takes the key. No question is put to it, since that would be billed."""

from collections.abc import Iterator

from portside import models
from portside.doctor.checks.patient import CALL_FAILURES, Patient
from portside.doctor.crew import Pending
from portside.doctor.findings import Finding
from portside.errors import BadInput, Rejected
from portside.models.probe import Probe
from portside.supervisor import observe, wiring

# Its models, and whether listing them proved the key.
Listing = tuple[list[str], bool]


def ask_provider(patient: Patient) -> Listing | None:
    choice = patient.record.model
    if choice is None or _obstacle(patient) or not patient.may_call():
        return None
    provider, key = models.provider(choice.provider), patient.site.secret(patient.sandbox, choice.key)
    probe = Probe(patient.http(), provider, choice.url or provider.url, key or "")
    listed = probe.models()
    return listed, probe.listing_proves_key(listed)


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
    listed, proved = listing or ([], False)
    if not proved and error is None and patient.report:
        contact = observe.last_contact(patient.sightings, wiring.MODEL)
        # What got through just now outweighs an older failure to, but says nothing of the key.
        if contact and (contact["status"] == 401 or (listing is None and contact["kind"] != "reply")):
            error = observe.trouble(contact, patient.name, wiring.MODEL)
    if isinstance(error, Rejected):
        yield Finding("model.key-rejected", "error", error.message, f"Give a new one to {command}.")
    elif error or listing is None:
        yield patient.no_answer("model", provider, error)
    elif listed and not {choice.model, f"{choice.model}:latest"} & set(listed):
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
