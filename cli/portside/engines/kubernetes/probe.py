"""Finds out whether the cluster would keep an agent from going round its proxy."""

import contextlib
from collections.abc import Mapping

from portside.engines.kubernetes import helpers, resources
from portside.engines.kubernetes.holdings import Holdings, polls
from portside.engines.kubernetes.objects import OWNER, Object
from portside.engines.kubernetes.stream import Stream
from portside.errors import Failure
from portside.spec import PROXY_PORT

UNENFORCED = "the cluster does not enforce NetworkPolicy: a pod got through the fence that an agent would have"
# How long a policy may take to hold, once the pods run, and a route to come up.
_SETTLING_SECONDS = 5
_ROUTE_SECONDS = 20
_LISTEN = f"""\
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
_CALL = f"""\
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


def find_gap(holdings: Holdings) -> str:
    """`holdings` is of an instance that exists only for this."""
    blueprint = holdings.blueprint
    fences = {
        # These two admit what they need, so that a namespace that denies all by default is no false pass.
        "listener": blueprint.helper_fence("listener", callers=["control", "fenced"]),
        "control": blueprint.helper_fence("control", callees=["listener"]),
        # As an agent may call its proxy and nothing else.
        "fenced": blueprint.helper_fence("fenced", callees=["control"]),
    }
    pairs = [
        (fence, blueprint.helper(part, helpers.idle(_LISTEN if part == "listener" else ""), size=resources.PROBE))
        for part, fence in fences.items()
    ]
    with helpers.launched(holdings, pairs) as (listener, control, fenced):
        address = listener["status"]["podIP"]

        def check_control() -> None:
            if not any(_reaches(holdings, control, address) for _ in polls(_ROUTE_SECONDS)):
                raise Failure(
                    "One pod cannot reach another in this namespace, so an agent could not reach its proxy.",
                    "Check the cluster's network and its cluster-wide policies, then try again.",
                )

        check_control()
        leaks = all(_reaches(holdings, fenced, address) for _ in polls(_SETTLING_SECONDS))
        if not leaks:
            check_control()
    return _wider_policy(holdings) or (UNENFORCED if leaks else "")


def _reaches(holdings: Holdings, pod: Object, address: str) -> bool:
    answer = b""
    stream = Stream(holdings.api, pod["metadata"]["name"], "helper", helpers.python(_CALL, address)).socket
    with stream, stream.makefile("rb") as output, contextlib.suppress(OSError):
        stream.settimeout(60)
        answer = output.readline(100).strip()
    if answer not in (b"reached", b"blocked"):
        raise Failure("The test of the cluster's network gave no answer.", "Check that `kubectl exec` works there.")
    return answer == b"reached"


def _wider_policy(holdings: Holdings) -> str:
    """Policies add up, and another's may open a way to somewhere that the probe does not try."""
    labels = holdings.blueprint.agent_fence()["metadata"]["labels"]
    names = sorted(
        policy["metadata"]["name"]
        for policy in holdings.api.find("NetworkPolicy", {})
        if OWNER not in policy["metadata"].get("labels", {})
        and "Egress" in policy["spec"].get("policyTypes", [])
        and policy["spec"].get("egress")
        and selects(policy["spec"].get("podSelector", {}), labels)
    )
    return f"another NetworkPolicy in the namespace lets agents' pods out: {', '.join(names)}" if names else ""


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(term: Object) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", [])))
