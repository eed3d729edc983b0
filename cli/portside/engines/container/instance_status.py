"""What the engine's account of two containers means for a sandbox."""

from portside.engines.base import InstanceStatus
from portside.engines.container.inventory import Container

# Podman has no state for a container between two starts, so one that has only just ended is given this long.
GRACE_SECONDS = 30


def _is_alive(container: Container, now: float) -> bool:
    """It runs, or its engine is about to run it again."""
    return container.status in ("running", "restarting") or (
        container.status in ("stopped", "exited") and not container.error and now - container.changed_at < GRACE_SECONDS
    )


def derive_status(agent: Container | None, proxy: Container | None, now: float) -> InstanceStatus:
    proxy_up = proxy is not None and proxy.running
    if agent is None or agent.status == "removing":
        return InstanceStatus("absent", proxy_up)
    restarts = agent.restarts
    if agent.running:
        return InstanceStatus("running", proxy_up, restarts)
    if _is_alive(agent, now):
        return InstanceStatus("restarting", proxy_up, restarts, agent.exit_code)
    if agent.error:
        return InstanceStatus("stuck", proxy_up, restarts, reason=f"its container cannot start: {agent.error[:400]}")
    if agent.status in ("created", "initialized", "stopping") and now - agent.changed_at < GRACE_SECONDS:
        return InstanceStatus("starting", proxy_up, restarts)
    if agent.status == "paused":
        return InstanceStatus("stuck", proxy_up, restarts, reason="its container is paused")
    return InstanceStatus(
        "stuck", proxy_up, restarts, agent.exit_code, "its container is stopped, and nothing restarts it"
    )
