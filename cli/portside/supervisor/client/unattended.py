"""The report of a sandbox whose engine runs it while no supervisor does, as after a reboot."""

from contextlib import closing, suppress

from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.egress.control_client import ProxyControlClient
from portside.errors import Failure
from portside.services import Services
from portside.supervisor.protocol import SupervisorStatus, describe_error, describe_exit


def query_engine(services: Services, sandbox: Sandbox) -> SupervisorStatus | None:
    try:
        engine = services.engine(sandbox)
        seen = engine.get_status(sandbox.instance)
        connection = engine.connect_proxy_control(sandbox.instance) if seen and seen.proxy_up else None
    except Failure as failure:
        return SupervisorStatus(agent="unknown", reason=describe_error(failure))
    events: list[ProxyEvent] = []
    if connection:
        with suppress(OSError), closing(ProxyControlClient(connection)) as line:
            events = line.list_events()
    if seen is None or seen.agent == "absent":
        return None
    if seen.agent == "stuck":
        return SupervisorStatus(agent="failed", reason=seen.reason, events=events)
    if seen.agent == "restarting":
        reason = describe_exit(seen.exit_code)
        return SupervisorStatus(agent="restarting", crashes=seen.restarts, reason=reason, events=events)
    return SupervisorStatus(agent="running", events=events)
