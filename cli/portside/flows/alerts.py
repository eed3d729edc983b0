"""The short-lived process in which a supervisor has its owner told: `SANDBOX_ID MATTERS`."""

import json
import sys
from contextlib import suppress

from portside import channels, models
from portside.errors import Failure, ProviderFailure, Rejected
from portside.flows.notices import deliver
from portside.flows.notices_choice import values_of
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
    elif (sandbox := store.by_id(sandbox_id)) and store.notices.choice(sandbox_id):
        if matter.kind == "agent":
            summary: Summary | None = _agent_down(sandbox, matter.cause)
        else:
            summary = _token_rejected(site, sandbox, matter, way_out(sandbox))
        if summary and store.notices.claim_alert(sandbox_id, matter.subject, matter.episode):
            deliver(site, store.runs.record(sandbox, "alert", "failed", summary), sandbox_id, way_out)


def _agent_down(sandbox: Sandbox, crashes: str) -> Summary:
    name = sandbox.name
    return Summary(
        f"The agent of {name} is down, and will not be restarted.",
        f"{crashes.capitalize()}." if crashes else "Its supervisor could not run it.",
        f"See `portside logs {name}`. `portside start {name}` tries again.",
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
