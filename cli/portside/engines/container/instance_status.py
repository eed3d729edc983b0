"""Derives a sandbox's status from the states of its two containers."""

from portside.engines.base import InstanceStatus
from portside.engines.container.inventory import Container

# Podman has no state for a container between two starts, so one that has only just ended is given this long.
GRACE_SECONDS = 30


def derive_status(agent: Container | None, proxy: Container | None, now: float) -> InstanceStatus:
    proxy_up = proxy is not None and proxy.running
    if agent is None or agent.status == "removing":
        return InstanceStatus("absent", proxy_up)
    restarts = agent.restarts
    if agent.running:
        return InstanceStatus("running", proxy_up, restarts)
    is_recent = now - agent.changed_at < GRACE_SECONDS
    if agent.status == "restarting" or (agent.status in ("stopped", "exited") and is_recent and not agent.error):
        return InstanceStatus("restarting", proxy_up, restarts, agent.exit_code)
    if agent.error:
        return InstanceStatus("stuck", proxy_up, restarts, reason=f"its container cannot start: {agent.error[:400]}")
    if agent.status in ("created", "initialized", "stopping") and is_recent:
        return InstanceStatus("starting", proxy_up, restarts)
    if agent.status == "paused":
        return InstanceStatus("stuck", proxy_up, restarts, reason="its container is paused")
    reason = "its container is stopped, and nothing restarts it"
    return InstanceStatus("stuck", proxy_up, restarts, agent.exit_code, reason)
