"""How a pod is doing, and why it does not start."""

from dataclasses import replace
from datetime import datetime

from portside.engines.base import Observation
from portside.engines.kubernetes.api import Api
from portside.engines.kubernetes.holdings import Holdings, polls
from portside.engines.kubernetes.objects import Object
from portside.errors import Failure
from portside.redact import redact

# Long enough to pull a large image.
START_SECONDS = 600
# A scheduler's or a provisioner's first complaint often passes.
_PATIENCE = 20
_SLOW_PATIENCE = 300
_HOPELESS = {
    "ImagePullBackOff": "its image cannot be pulled",
    "ErrImageNeverPull": "its image cannot be pulled",
    "InvalidImageName": "its image cannot be pulled",
    "CreateContainerConfigError": "its container cannot be made",
    "CreateContainerError": "its container cannot be made",
}
_NODE_IS_COMING = {"TriggeredScaleUp", "Nominated"}


class Stuck(Failure):
    def __init__(self, api: Api, pod: str, reason: str) -> None:
        super().__init__(
            f"The pod {pod} does not start:\n  {reason}",
            f"Correct that, then try again. `{api.kubectl('get', 'events')}` may say more.",
        )


def status_of(pod: Object | None, container: str) -> Object:
    statuses = (pod or {}).get("status", {}).get("containerStatuses", [])
    return next((each for each in statuses if each["name"] == container), {})


def is_running(pod: Object | None, container: str) -> bool:
    return "running" in status_of(pod, container).get("state", {})


def of_set(holdings: Holdings, role: str, container: str) -> Observation:
    if pod := holdings.pod(role):
        return of_pod(holdings, pod, container)
    if not (owner := holdings.get("StatefulSet", role)):
        return Observation("absent")
    refusals = [event for event in _events(holdings.api, owner) if event.get("reason") == "FailedCreate"]
    # Between two pods there is none, and an old refusal says nothing about the next.
    if refusals and holdings.api.now() - time_of(last := refusals[-1]) < _SLOW_PATIENCE:
        return _held_up("the cluster refuses its pod", last.get("message", ""), stuck=last.get("count", 1) > 3)
    return Observation("starting")


def of_pod(holdings: Holdings, pod: Object, container: str) -> Observation:
    status = status_of(pod, container)
    state, restarts = status.get("state", {}), status.get("restartCount", 0)
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated") or {}
    past = Observation("running", restarts=restarts, exit_code=ended.get("exitCode"))
    waiting = state.get("waiting", {})
    conditions = {each["type"]: each for each in pod.get("status", {}).get("conditions", [])}
    if pod["metadata"].get("deletionTimestamp"):
        return Observation("starting", reason="its last pod is ending")
    if "running" in state:
        # A node that has gone silent leaves its containers' last states behind.
        if conditions.get("ContainersReady", {}).get("status") == "True" != conditions.get("Ready", {}).get("status"):
            return replace(past, agent="stuck", reason="its node does not answer")
        return past
    if headline := _HOPELESS.get(waiting.get("reason", "")):
        return _held_up(headline, f"{waiting['reason']}: {waiting.get('message', '')}", stuck=True)
    if ended:
        reason = "it ran out of memory" if ended.get("reason") == "OOMKilled" else _plain(ended.get("message", ""))
        return replace(past, agent="restarting", restarts=restarts + 1, reason=reason)
    if pod.get("status", {}).get("phase") == "Failed":
        return _held_up("its node ended it", pod["status"].get("message", ""), stuck=True)
    return _pending(holdings, pod, conditions.get("PodScheduled", {}))


def _pending(holdings: Holdings, pod: Object, scheduled: Object) -> Observation:
    api = holdings.api
    age = api.now() - time_of(pod)
    if age < _PATIENCE / 2:
        return Observation("starting")
    events = _events(api, pod)
    if any(event.get("reason") in _NODE_IS_COMING for event in events) and scheduled.get("status") != "True":
        return _held_up("it waits for a new node", scheduled.get("message", ""), stuck=age > _SLOW_PATIENCE)
    has_claim = any("persistentVolumeClaim" in volume for volume in pod["spec"].get("volumes", []))
    claim = holdings.get("PersistentVolumeClaim", "home") if has_claim else None
    unscheduled = scheduled.get("message", "") if scheduled.get("status") == "False" else ""
    if claim and claim["status"].get("phase") != "Bound" and (not unscheduled or "olume" in unscheduled):
        last = (_events(api, claim) or [{}])[-1]
        failed = last.get("reason") in ("ProvisioningFailed", "FailedBinding")
        patience = _PATIENCE if failed else _SLOW_PATIENCE
        return _held_up("its volume claim is not bound", last.get("message") or unscheduled, stuck=age > patience)
    if unscheduled:
        return _held_up("no node can take it", unscheduled, stuck=age > _PATIENCE)
    if events and events[-1].get("type") == "Warning":
        return _held_up("its node cannot start it", events[-1].get("message", ""), stuck=age > _SLOW_PATIENCE)
    pulling = events and events[-1].get("reason") == "Pulling"
    return Observation("starting", reason="its image is being pulled" if pulling else "")


def await_running(holdings: Holdings, role: str, container: str) -> None:
    seen = Observation("starting")
    for _ in polls(START_SECONDS):
        seen = of_set(holdings, role, container)
        if seen.agent == "running":
            return
        # Once is forgiven, since the kubelet tries again at once.
        if seen.agent in ("stuck", "absent") or seen.restarts > 1:
            break
    raise Stuck(holdings.api, holdings.blueprint.pod_name(role), why_not(seen))


def why_not(seen: Observation) -> str:
    if seen.agent == "restarting":
        return f"it ended with code {seen.exit_code}" + (f": {seen.reason}" if seen.reason else "")
    return seen.reason or ("it was deleted" if seen.agent == "absent" else f"it took over {START_SECONDS} seconds")


def _held_up(headline: str, words: str, *, stuck: bool) -> Observation:
    return Observation("stuck" if stuck else "starting", reason=f"{headline}: {_plain(words)}" if words else headline)


def _plain(words: str) -> str:
    return " ".join(redact(words).split())[:400]


def _events(api: Api, about: Object) -> list[Object]:
    return sorted(api.find("Event", {}, f"involvedObject.uid={about['metadata']['uid']}"), key=time_of)


def time_of(found: Object) -> float:
    # The scheduler writes the newer kind of event, whose repeats are a series.
    last = found.get("lastTimestamp") or (found.get("series") or {}).get("lastObservedTime")
    return datetime.fromisoformat(last or found["metadata"]["creationTimestamp"]).timestamp()
