"""Pods that last for one job. Each has a NetworkPolicy of its own, which is there before it is."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

from portside.engines import layout
from portside.engines.kubernetes import health
from portside.engines.kubernetes.holdings import Holdings, polls
from portside.engines.kubernetes.objects import OWNER, ROLE, Object
from portside.errors import Failure

# A probe waits for three pods in turn.
_ABANDONED_SECONDS = 4 * health.START_SECONDS
# It ends by itself once nothing else has run in it for two minutes, so a killed command does not pin the volume.
_IDLE = """\
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
idle = 0
while idle < 120:
    time.sleep(1)
    idle = 0 if sum(map(str.isdigit, os.listdir("/proc"))) > 1 else idle + 1
"""


def python(program: str, *arguments: str) -> tuple[str, ...]:
    return (layout.GUEST_PYTHON, "-ISB", "-c", program, *arguments)


def idle(preamble: str = "") -> tuple[str, ...]:
    return python(preamble + _IDLE)


@contextlib.contextmanager
def launched(holdings: Holdings, pairs: Sequence[tuple[Object, Object]]) -> Iterator[list[Object]]:
    """Each pair is a NetworkPolicy and its pod. Gives the pods once all run."""
    sweep(holdings)
    made: list[Object] = []
    try:
        for wanted in [fence for fence, _ in pairs] + [pod for _, pod in pairs]:
            made.append(holdings.apply(wanted))
        yield [_await(holdings, pod["metadata"]["name"]) for _, pod in pairs]
    finally:
        with contextlib.suppress(Failure):
            for each in reversed(made):
                holdings.api.delete(each, grace=0)


@contextlib.contextmanager
def passing(holdings: Holdings, *, home: bool) -> Iterator[str]:
    blueprint, part = holdings.blueprint, f"helper-{secrets.token_hex(3)}"
    # The volume is on one node at a time, and a crashing agent still holds it.
    agent = holdings.pod("agent") if home else None
    pod = blueprint.helper(part, idle(), home=home, node=agent["spec"].get("nodeName", "") if agent else "")
    with launched(holdings, [(blueprint.helper_fence(part), pod)]):
        yield pod["metadata"]["name"]


def sweep(holdings: Holdings) -> None:
    """Remove what this Portside's killed commands left, probes included."""
    api, marks = holdings.api, {OWNER: holdings.blueprint.owner, ROLE: "helper"}
    # By then, no live command is still waiting for a pod to start.
    long_ago = api.now() - _ABANDONED_SECONDS
    fences = {fence["metadata"]["name"]: fence for fence in api.find("NetworkPolicy", marks)}
    for pod in api.find("Pod", marks):
        fence, phase = fences.pop(pod["metadata"]["name"], None), pod["status"].get("phase")
        if phase in ("Succeeded", "Failed") or (phase == "Pending" and health.time_of(pod) < long_ago):
            for each in filter(None, (pod, fence)):
                api.delete(each, grace=0)
    for fence in fences.values():
        if health.time_of(fence) < long_ago:
            api.delete(fence)


def _await(holdings: Holdings, name: str) -> Object:
    reason = "it was deleted"
    for _ in polls(health.START_SECONDS):
        if not (pod := holdings.named("Pod", name)):
            break
        seen = health.of_pod(holdings, pod, "helper")
        if seen.agent == "running":
            return pod
        reason = health.why_not(seen)
        if seen.agent != "starting":
            break
    raise health.Stuck(holdings.api, name, reason)
