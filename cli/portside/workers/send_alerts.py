"""The short-lived process in which a supervisor has its owner told: `SANDBOX_ID MATTERS`."""

import json
import sys
from contextlib import suppress

from portside import channels, models
from portside.domain.runs import RunSummary
from portside.domain.sandbox import Sandbox
from portside.errors import CredentialRejected, Failure, ProviderFailure
from portside.flows.notifications.send import deliver, send_unrecorded
from portside.flows.notifications.subscriptions import list_recipients, load_values
from portside.launch import host_env
from portside.launch.channel_setup import MODEL_OWNER
from portside.net.client import Http
from portside.services import Services
from portside.supervisor.daemon.alerts import AlertEvent, hash_credentials


def send_alert(services: Services, sandbox_id: str, event: AlertEvent) -> None:
    def way_out(sandbox: Sandbox) -> Http:
        return Http(host_env.get_proxy_settings(services, sandbox))

    store = services.store
    if event.kind == "over":
        store.notices.clear_alert(sandbox_id, event.subject)
    elif event.kind == "run":
        deliver(services, event.subject, sandbox_id, way_out)
    elif (sandbox := store.find_by_id(sandbox_id)) and list_recipients(services, sandbox, "alert"):
        if event.kind == "disk":
            send_unrecorded(services, sandbox, _describe_full_disk(sandbox), way_out)
            return
        if event.kind == "token":
            summary = _confirm_rejection(services, sandbox, event, way_out(sandbox))
        else:
            describe = {
                "agent": _describe_down,
                "hang": _describe_hang,
                "login": _describe_logout,
                "model": _describe_model_error,
            }
            summary = describe[event.kind](sandbox, event)
        if summary and store.notices.claim_alert(sandbox_id, event.subject, event.dedupe_key):
            deliver(services, store.runs.record(sandbox, "alert", "failed", summary), sandbox_id, way_out)


def _describe_down(sandbox: Sandbox, event: AlertEvent) -> RunSummary:
    name, crashes = sandbox.name, event.cause
    return RunSummary(
        f"The agent of {name} is down. Portside keeps trying to start it.",
        f"{crashes.capitalize()}." if crashes else "Its supervisor could not run it.",
        f"See `portside logs {name}`. `portside start {name}` tries at once.",
    )


def _describe_hang(sandbox: Sandbox, _: AlertEvent) -> RunSummary:
    return RunSummary(
        f"The agent of {sandbox.name} was restarted.",
        "It had stopped answering.",
        f"If a message stays unanswered, send it again. If this recurs, see `portside logs {sandbox.name}`.",
    )


def _describe_logout(sandbox: Sandbox, event: AlertEvent) -> RunSummary:
    manifest = channels.get_manifest(event.dedupe_key)
    return RunSummary(
        f"The agent of {sandbox.name} is cut off from {manifest.name}.",
        f"{manifest.name} has ended its pairing.",
        f"Scan again with `portside channels rotate {sandbox.name} {manifest.id}`.",
    )


def _describe_model_error(sandbox: Sandbox, event: AlertEvent) -> RunSummary:
    return RunSummary(f"The agent of {sandbox.name} cannot use its model.", event.cause, event.remedy)


def _describe_full_disk(sandbox: Sandbox) -> RunSummary:
    return RunSummary(
        f"The disk that holds {sandbox.name} is full.",
        "Nothing new can be saved, so the agent may forget messages or stop.",
        "Free some space on that machine. `portside doctor` names the folder.",
    )


def _confirm_rejection(services: Services, sandbox: Sandbox, event: AlertEvent, http: Http) -> RunSummary | None:
    """None if the token has been replaced meanwhile, or is good after all."""
    name, owner = sandbox.name, event.subject
    if hash_credentials(sandbox).get(owner) != event.dedupe_key:
        return None
    if owner == MODEL_OWNER:
        assert sandbox.record.model
        return RunSummary(
            f"The agent of {name} cannot use its model.",
            f"The provider ({models.get_provider(sandbox.record.model.provider).name}) rejects the key.",
            f"Give a new one with `portside model set {name}`.",
        )
    # Providers also answer 401 to a single call that wants more than a token, so only a refused proof counts.
    try:
        channels.get_adapter(owner).verify(http, load_values(services, sandbox, owner))
    except CredentialRejected:
        provider = channels.get_manifest(owner).name
        return RunSummary(
            f"The agent of {name} is cut off from {provider}.",
            f"{provider} rejects the token.",
            f"Give a new one with `portside channels rotate {name} {owner}`.",
        )
    except ProviderFailure:
        # Its supervisor asks again later.
        pass
    return None


if __name__ == "__main__":
    for fields in json.loads(sys.argv[2]):
        with suppress(Failure, OSError):
            send_alert(Services.from_env(), sys.argv[1], AlertEvent(*fields))
