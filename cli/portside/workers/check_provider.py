"""Prints whether a channel's provider works, for a supervisor's watchdog."""

from portside import channels
from portside.errors import CredentialRejected, Failure
from portside.launch import channel_values, host_env
from portside.net.client import Http
from portside.services import Services
from portside.supervisor.daemon.watchdog import ProviderState


def _check(services: Services, sandbox_id: str, channel_id: str) -> ProviderState:
    try:
        sandbox = services.store.find_by_id(sandbox_id)
        if not (sandbox and (values := channel_values.read_live_channels(services, sandbox).get(channel_id))):
            return "refusing"
        values = channel_values.reveal_values(channels.get_manifest(channel_id), values)
        result = channels.get_adapter(channel_id).verify(Http(host_env.get_proxy_settings(services, sandbox)), values)
    except CredentialRejected:
        return "refusing"
    except Failure:
        return "unreachable"
    return "refusing" if any(problem.severity == "error" for problem in result.problems) else "working"


def main(sandbox_id: str, channel_id: str) -> None:
    print(_check(Services.from_env(), sandbox_id, channel_id))
