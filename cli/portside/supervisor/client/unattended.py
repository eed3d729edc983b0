"""Gets the status of a sandbox that its engine runs with no supervisor, as after a reboot."""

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
        status = engine.get_status(sandbox.instance)
        connection = engine.connect_proxy_control(sandbox.instance) if status and status.proxy_up else None
    except Failure as failure:
        return SupervisorStatus(agent="unknown", reason=describe_error(failure))
    events: list[ProxyEvent] = []
    if connection:
        with suppress(OSError), closing(ProxyControlClient(connection)) as client:
            events = client.list_events()
    if status is None or status.agent == "absent":
        return None
    if status.agent == "stuck":
        return SupervisorStatus(agent="failed", reason=status.reason, events=events)
    if status.agent == "restarting":
        reason = describe_exit(status.exit_code)
        return SupervisorStatus(agent="restarting", crashes=status.restarts, reason=reason, events=events)
    return SupervisorStatus(agent="running", events=events)
