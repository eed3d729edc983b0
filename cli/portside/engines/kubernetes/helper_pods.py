"""Pods that last for one job. Each has a NetworkPolicy of its own, which is there before it is."""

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
# It ends by itself once nothing else has run in it for two minutes, so a killed command does not pin the volume.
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
    """Each pair is a NetworkPolicy and its pod. Gives the pods once all run."""
    remove_stale(objects)
    made: list[KubeObject] = []
    try:
        for wanted in [fence for fence, _ in pairs] + [pod for _, pod in pairs]:
            made.append(objects.apply(wanted))
        yield [_wait_running(objects, pod["metadata"]["name"]) for _, pod in pairs]
    finally:
        with contextlib.suppress(Failure):
            for each in reversed(made):
                objects.api.delete(each, grace=0)


@contextlib.contextmanager
def run_ephemeral(objects: SandboxResources, *, home: bool) -> Iterator[str]:
    blueprint, part = objects.builder, f"helper-{secrets.token_hex(3)}"
    # The volume is on one node at a time, and a crashing agent still holds it.
    agent = objects.get_pod("agent") if home else None
    pod = blueprint.helper_pod(part, idle_command(), home=home, node=agent["spec"].get("nodeName", "") if agent else "")
    with run_pods(objects, [(blueprint.helper_netpol(part), pod)]):
        yield pod["metadata"]["name"]


def remove_stale(objects: SandboxResources) -> None:
    """Remove what this Portside's killed commands left, probes included."""
    api, marks = objects.api, {OWNER: objects.builder.owner, ROLE: "helper"}
    # By then, no live command is still waiting for a pod to start.
    long_ago = api.now() - _ABANDONED_SECONDS
    fences = {fence["metadata"]["name"]: fence for fence in api.find("NetworkPolicy", marks)}
    for pod in api.find("Pod", marks):
        fence, phase = fences.pop(pod["metadata"]["name"], None), pod["status"].get("phase")
        if phase in ("Succeeded", "Failed") or (phase == "Pending" and health.get_timestamp(pod) < long_ago):
            for each in filter(None, (pod, fence)):
                api.delete(each, grace=0)
    for fence in fences.values():
        if health.get_timestamp(fence) < long_ago:
            api.delete(fence)


def _wait_running(objects: SandboxResources, name: str) -> KubeObject:
    reason = "it was deleted"
    for _ in poll_ticks(health.START_TIMEOUT):
        if not (pod := objects.get_by_name("Pod", name)):
            break
        seen = health.pod_status(objects, pod, "helper")
        if seen.agent == "running":
            return pod
        reason = health.describe_failure(seen)
        if seen.agent != "starting":
            break
    raise health.PodStuck(objects.api, name, reason)
