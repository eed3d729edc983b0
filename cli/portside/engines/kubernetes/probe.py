"""Finds out whether the cluster would keep an agent from going round its proxy."""

import contextlib
from collections.abc import Mapping

from portside.engines.kubernetes import helper_pods, quotas
from portside.engines.kubernetes.exec import ExecStream
from portside.engines.kubernetes.manifests import OWNER, KubeObject
from portside.engines.kubernetes.resources import SandboxResources, poll_ticks
from portside.errors import Failure
from portside.spec import PROXY_PORT

UNENFORCED = "the cluster does not enforce NetworkPolicy: a pod got through the fence that an agent would have"
# How long a policy may take to hold, once the pods run, and a route to come up.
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
# One lost packet is not a fence, so it takes three failures in a row.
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
    """`holdings` is of an instance that exists only for this."""
    blueprint = objects.builder
    fences = {
        # These two admit what they need, so that a namespace that denies all by default is no false pass.
        "listener": blueprint.helper_netpol("listener", callers=["control", "fenced"]),
        "control": blueprint.helper_netpol("control", callees=["listener"]),
        # As an agent may call its proxy and nothing else.
        "fenced": blueprint.helper_netpol("fenced", callees=["control"]),
    }
    pairs = [
        (
            fence,
            blueprint.helper_pod(
                part, helper_pods.idle_command(_LISTEN_SCRIPT if part == "listener" else ""), size=quotas.PROBE
            ),
        )
        for part, fence in fences.items()
    ]
    with helper_pods.run_pods(objects, pairs) as (listener, control, fenced):
        address = listener["status"]["podIP"]

        def check_control() -> None:
            if not any(_can_reach(objects, control, address) for _ in poll_ticks(_ROUTE_TIMEOUT)):
                raise Failure(
                    "One pod cannot reach another in this namespace, so an agent could not reach its proxy.",
                    "Check the cluster's network and its cluster-wide policies, then try again.",
                )

        check_control()
        leaks = all(_can_reach(objects, fenced, address) for _ in poll_ticks(_POLICY_TIMEOUT))
        if not leaks:
            check_control()
    return _find_wider_policy(objects) or (UNENFORCED if leaks else "")


def _can_reach(objects: SandboxResources, pod: KubeObject, address: str) -> bool:
    answer = b""
    stream = ExecStream(
        objects.api, pod["metadata"]["name"], "helper", helper_pods.python_command(_CONNECT_SCRIPT, address)
    ).socket
    with stream, stream.makefile("rb") as output, contextlib.suppress(OSError):
        stream.settimeout(60)
        answer = output.readline(100).strip()
    if answer not in (b"reached", b"blocked"):
        raise Failure("The test of the cluster's network gave no answer.", "Check that `kubectl exec` works there.")
    return answer == b"reached"


def _find_wider_policy(objects: SandboxResources) -> str:
    """Policies add up, and another's may open a way to somewhere that the probe does not try."""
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
