"""Runs pods that last for one job. Each has its own NetworkPolicy, which is created before the pod."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from portside.engines import image_layout
from portside.engines.kubernetes import health
from portside.engines.kubernetes.manifests import OWNER, ROLE, KubeObject
from portside.engines.kubernetes.resources import SandboxResources, poll_ticks
from portside.errors import Failure

# A probe waits for three pods in turn.
_ABANDONED_SECONDS = 4 * health.START_TIMEOUT
# The pod exits after two idle minutes, so that a killed command does not keep the volume attached.
_IDLE_SCRIPT = """\
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
idle = 0
while idle < 120:
    time.sleep(1)
    idle = 0 if sum(map(str.isdigit, os.listdir("/proc"))) > 1 else idle + 1
"""


def python_command(program: str, *arguments: str) -> tuple[str, ...]:
    return (image_layout.GUEST_PYTHON, "-ISB", "-c", program, *arguments)


def idle_command(preamble: str = "") -> tuple[str, ...]:
    return python_command(preamble + _IDLE_SCRIPT)


@contextlib.contextmanager
def run_pods(objects: SandboxResources, pairs: Sequence[tuple[KubeObject, KubeObject]]) -> Iterator[list[KubeObject]]:
    """Create each pair of a NetworkPolicy and its pod, yield the pods once all run, and then delete everything."""
    remove_stale(objects)
    created: list[KubeObject] = []
    try:
        for wanted in [policy for policy, _ in pairs] + [pod for _, pod in pairs]:
            created.append(objects.apply(wanted))
        yield [_wait_running(objects, pod["metadata"]["name"]) for _, pod in pairs]
    finally:
        with contextlib.suppress(Failure):
            for each in reversed(created):
                objects.api.delete(each, grace=0)


@contextlib.contextmanager
def run_ephemeral(objects: SandboxResources, *, home: bool) -> Iterator[str]:
    builder, part = objects.builder, f"helper-{secrets.token_hex(3)}"
    # The volume is on one node at a time, and a crashing agent still holds it.
    agent = objects.get_pod("agent") if home else None
    pod = builder.helper_pod(part, idle_command(), home=home, node=agent["spec"].get("nodeName", "") if agent else "")
    with run_pods(objects, [(builder.helper_netpol(part), pod)]):
        yield pod["metadata"]["name"]


def remove_stale(objects: SandboxResources) -> None:
    """Remove the helper and probe pods, and their policies, that killed commands of this home left behind."""
    api, labels = objects.api, {OWNER: objects.builder.owner, ROLE: "helper"}
    # No live command is still waiting for a pod that is older than this.
    cutoff = api.now() - _ABANDONED_SECONDS
    policies = {policy["metadata"]["name"]: policy for policy in api.find("NetworkPolicy", labels)}
    for pod in api.find("Pod", labels):
        policy, phase = policies.pop(pod["metadata"]["name"], None), pod["status"].get("phase")
        if phase in ("Succeeded", "Failed") or (phase == "Pending" and health.get_timestamp(pod) < cutoff):
            for each in filter(None, (pod, policy)):
                api.delete(each, grace=0)
    for policy in policies.values():
        if health.get_timestamp(policy) < cutoff:
            api.delete(policy)


def _wait_running(objects: SandboxResources, name: str) -> KubeObject:
    reason = "it was deleted"
    for _ in poll_ticks(health.START_TIMEOUT):
        if not (pod := objects.get_by_name("Pod", name)):
            break
        status = health.pod_status(objects, pod, "helper")
        if status.agent == "running":
            return pod
        reason = health.describe_failure(status)
        if status.agent != "starting":
            break
    raise health.PodStuck(objects.api, name, reason)
