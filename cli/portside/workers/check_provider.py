"""The short-lived process that tells a supervisor whether a channel's provider works: `SANDBOX_ID CHANNEL`."""

import sys

from portside import channels
from portside.errors import CredentialRejected, Failure
from portside.launch import channel_setup, host_env
from portside.net.client import Http
from portside.services import Services
from portside.supervisor.daemon.watchdog import ProviderState


def check_provider(services: Services, sandbox_id: str, channel_id: str) -> ProviderState:
    try:
        sandbox = services.store.find_by_id(sandbox_id)
        if not (sandbox and (values := channel_setup.read_live_channels(services, sandbox).get(channel_id))):
            return "refusing"
        proof = channels.get_adapter(channel_id).verify(Http(host_env.get_proxy_settings(services, sandbox)), values)
    except CredentialRejected:
        return "refusing"
    except Failure:
        return "unreachable"
    return "refusing" if any(problem.severity == "error" for problem in proof.problems) else "working"


if __name__ == "__main__":
    print(check_provider(Services.from_env(), *sys.argv[1:]))
