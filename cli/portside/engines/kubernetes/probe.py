"""Tests whether the cluster would stop an agent from bypassing its proxy."""

import contextlib
from collections.abc import Mapping

from portside.engines.kubernetes import helper_pods, quotas
from portside.engines.kubernetes.exec import open_exec
from portside.engines.kubernetes.manifests import OWNER, KubeObject
from portside.engines.kubernetes.resources import SandboxResources, poll_ticks
from portside.errors import Failure
from portside.spec import PROXY_PORT

# A sandbox's record stores this text once the user accepts the gap, so it must not change.
UNENFORCED = "the cluster does not enforce NetworkPolicy: a pod got through the fence that an agent would have"
# The seconds that a policy may need to take effect once the pods run, and that a route may need to come up.
_POLICY_TIMEOUT = 5
_ROUTE_TIMEOUT = 20
_LISTEN_SCRIPT = f"""\
import socket, threading
both = socket.has_dualstack_ipv6()
family = socket.AF_INET6 if both else socket.AF_INET
server = socket.create_server(("", {PROXY_PORT}), family=family, dualstack_ipv6=both)
def serve():
    while True:
        server.accept()[0].close()
threading.Thread(target=serve, daemon=True).start()
"""
# One lost packet does not prove a block, so the script needs three failures in a row.
_CONNECT_SCRIPT = f"""\
import socket, sys, time
for _ in range(3):
    try:
        socket.create_connection((sys.argv[1], {PROXY_PORT}), 1).close()
    except OSError:
        time.sleep(0.2)
    else:
        print("reached")
        break
else:
    print("blocked")
"""


def find_gap(objects: SandboxResources) -> str:
    """Return how an agent could bypass its proxy, or "". `objects` is of an instance that exists only for this test."""
    builder = objects.builder
    policies = {
        # These two allow what they need, so that a namespace that denies everything by default gives no false pass.
        "listener": builder.helper_netpol("listener", callers=["control", "fenced"]),
        "control": builder.helper_netpol("control", callees=["listener"]),
        # Like an agent, this pod may call only one other pod.
        "fenced": builder.helper_netpol("fenced", callees=["control"]),
    }
    pairs = []
    for part, policy in policies.items():
        command = helper_pods.idle_command(_LISTEN_SCRIPT if part == "listener" else "")
        pairs.append((policy, builder.helper_pod(part, command, size=quotas.PROBE)))
    with helper_pods.run_pods(objects, pairs) as (listener, control, fenced):
        address = listener["status"]["podIP"]

        def check_control() -> None:
            if not any(_can_reach(objects, control, address) for _ in poll_ticks(_ROUTE_TIMEOUT)):
                summary = "One pod cannot reach another in this namespace, so an agent could not reach its proxy."
                remedy = "Check the cluster's network and its cluster-wide policies, then try again."
                raise Failure(summary, remedy)

        check_control()
        leaks = all(_can_reach(objects, fenced, address) for _ in poll_ticks(_POLICY_TIMEOUT))
        if not leaks:
            check_control()
    return _find_wider_policy(objects) or (UNENFORCED if leaks else "")


def _can_reach(objects: SandboxResources, pod: KubeObject, address: str) -> bool:
    answer, command = b"", helper_pods.python_command(_CONNECT_SCRIPT, address)
    stream = open_exec(objects.api, pod["metadata"]["name"], "helper", command)
    with stream, stream.makefile("rb") as output, contextlib.suppress(OSError):
        stream.settimeout(60)
        answer = output.readline(100).strip()
    if answer not in (b"reached", b"blocked"):
        raise Failure("The test of the cluster's network gave no answer.", "Check that `kubectl exec` works there.")
    return answer == b"reached"


def _find_wider_policy(objects: SandboxResources) -> str:
    """Describe any other policy that lets agents out. Policies add up, and the probe tries only one destination."""
    labels = objects.builder.agent_netpol()["metadata"]["labels"]
    names = sorted(
        policy["metadata"]["name"]
        for policy in objects.api.find("NetworkPolicy", {})
        if OWNER not in policy["metadata"].get("labels", {})
        and "Egress" in policy["spec"].get("policyTypes", [])
        and policy["spec"].get("egress")
        and matches_selector(policy["spec"].get("podSelector", {}), labels)
    )
    return f"another NetworkPolicy in the namespace lets agents' pods out: {', '.join(names)}" if names else ""


def matches_selector(selector: KubeObject, labels: Mapping[str, str]) -> bool:
    def holds(term: KubeObject) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", [])))
