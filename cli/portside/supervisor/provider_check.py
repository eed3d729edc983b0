"""The short-lived process that tells a supervisor whether a channel's provider works: `SANDBOX_ID CHANNEL`."""

import sys

from portside import channels
from portside.errors import Failure, Rejected
from portside.net import Http
from portside.supervisor import surroundings, wiring
from portside.supervisor.site import Site
from portside.supervisor.watchdog import Provider


def check_provider(site: Site, sandbox_id: str, channel_id: str) -> Provider:
    try:
        sandbox = site.store.by_id(sandbox_id)
        if not (sandbox and (values := wiring.live_channels(site, sandbox).get(channel_id))):
            return "refusing"
        proof = channels.behaviour(channel_id).prove(Http(surroundings.uplink_of(site, sandbox)), values)
    except Rejected:
        return "refusing"
    except Failure:
        return "unreachable"
    return "refusing" if any(problem.severity == "error" for problem in proof.problems) else "working"


if __name__ == "__main__":
    print(check_provider(Site.here(), *sys.argv[1:]))
