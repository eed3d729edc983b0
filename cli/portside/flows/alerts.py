"""The short-lived process in which a supervisor has its owner told: `SANDBOX_ID MATTERS`."""

import json
import sys
from contextlib import suppress

from portside import channels, models
from portside.errors import Failure, ProviderFailure, Rejected
from portside.flows.notices import deliver, send_unrecorded
from portside.flows.notices_choice import recipients, values_of
from portside.net import Http
from portside.plan.runs import Summary
from portside.plan.sandbox import Sandbox
from portside.supervisor import surroundings
from portside.supervisor.alerts import Matter, tokens_of
from portside.supervisor.site import Site
from portside.supervisor.wiring import MODEL


def settle(site: Site, sandbox_id: str, matter: Matter) -> None:
    def way_out(sandbox: Sandbox) -> Http:
        return Http(surroundings.uplink_of(site, sandbox))

    store = site.store
    if matter.kind == "over":
        store.notices.end_alert(sandbox_id, matter.subject)
    elif matter.kind == "run":
        deliver(site, matter.subject, sandbox_id, way_out)
    elif (sandbox := store.by_id(sandbox_id)) and recipients(site, sandbox, "alert"):
        if matter.kind == "disk":
            send_unrecorded(site, sandbox, _disk_full(sandbox), way_out)
            return
        if matter.kind == "token":
            summary = _token_rejected(site, sandbox, matter, way_out(sandbox))
        else:
            describe = {"agent": _agent_down, "hang": _agent_hung, "login": _login_ended, "model": _model_failing}
            summary = describe[matter.kind](sandbox, matter)
        if summary and store.notices.claim_alert(sandbox_id, matter.subject, matter.episode):
            deliver(site, store.runs.record(sandbox, "alert", "failed", summary), sandbox_id, way_out)


def _agent_down(sandbox: Sandbox, matter: Matter) -> Summary:
    name, crashes = sandbox.name, matter.cause
    return Summary(
        f"The agent of {name} is down. Portside keeps trying to start it.",
        f"{crashes.capitalize()}." if crashes else "Its supervisor could not run it.",
        f"See `portside logs {name}`. `portside start {name}` tries at once.",
    )


def _agent_hung(sandbox: Sandbox, _: Matter) -> Summary:
    return Summary(
        f"The agent of {sandbox.name} was restarted.",
        "It had stopped answering.",
        f"If a message stays unanswered, send it again. If this recurs, see `portside logs {sandbox.name}`.",
    )


def _login_ended(sandbox: Sandbox, matter: Matter) -> Summary:
    manifest = channels.manifest(matter.episode)
    return Summary(
        f"The agent of {sandbox.name} is cut off from {manifest.name}.",
        f"{manifest.name} has ended its pairing.",
        f"Scan again with `portside channels rotate {sandbox.name} {manifest.id}`.",
    )


def _model_failing(sandbox: Sandbox, matter: Matter) -> Summary:
    return Summary(f"The agent of {sandbox.name} cannot use its model.", matter.cause, matter.remedy)


def _disk_full(sandbox: Sandbox) -> Summary:
    return Summary(
        f"The disk that holds {sandbox.name} is full.",
        "Nothing new can be saved, so the agent may forget messages or stop.",
        "Free some space on that machine. `portside doctor` names the folder.",
    )


def _token_rejected(site: Site, sandbox: Sandbox, matter: Matter, http: Http) -> Summary | None:
    """None if the token has been replaced meanwhile, or is good after all."""
    name, owner = sandbox.name, matter.subject
    if tokens_of(sandbox).get(owner) != matter.episode:
        return None
    if owner == MODEL:
        assert sandbox.record.model
        return Summary(
            f"The agent of {name} cannot use its model.",
            f"The provider ({models.provider(sandbox.record.model.provider).name}) rejects the key.",
            f"Give a new one with `portside model set {name}`.",
        )
    # Providers also answer 401 to a single call that wants more than a token, so only a refused proof counts.
    try:
        channels.behaviour(owner).prove(http, values_of(site, sandbox, owner))
    except Rejected:
        provider = channels.manifest(owner).name
        return Summary(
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
            settle(Site.here(), sys.argv[1], Matter(*fields))
