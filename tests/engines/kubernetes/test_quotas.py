"""What pods request and are limited to."""

import pytest

from portside.engines.kubernetes import quotas
from portside.engines.kubernetes.quotas import NamespaceLimits
from portside.errors import Failure

OPENCLAW = quotas.agent_size(1500)


def allowance(hard=None, **limit):
    ranges = [{"spec": {"limits": [{"type": "Container", **limit}]}}]
    return NamespaceLimits.read(ranges, [{"spec": {"hard": hard or {}}}])


@pytest.mark.parametrize(
    ("given", "requests", "limits"),
    [
        (NamespaceLimits(), ("50m", "1500Mi"), {"memory": "3000Mi"}),
        (
            allowance(default={"cpu": "100m", "memory": "256Mi"}),
            ("50m", "1500Mi"),
            {"cpu": "2000m", "memory": "3000Mi"},
        ),
        (allowance(max={"memory": "2Gi"}, min={"cpu": "0.1"}), ("100m", "1500Mi"), {"memory": "2048Mi"}),
        (allowance(maxLimitRequestRatio={"cpu": "4"}), ("500m", "1500Mi"), {"cpu": "2000m", "memory": "3000Mi"}),
        (
            allowance({"limits.cpu": "2", "limits.memory": "4Gi"}),
            ("50m", "1500Mi"),
            {"cpu": "1200m", "memory": "2457Mi"},
        ),
    ],
    ids=["none", "small-default", "max-and-min", "ratio", "quota"],
)
def test_the_agent_requests_what_it_needs_within_the_namespaces_bounds(given, requests, limits):
    given.require_memory("OpenClaw", 1500, "agents")
    assert given.build_resources(OPENCLAW) == {
        "requests": {"cpu": requests[0], "memory": requests[1]},
        "limits": limits,
    }


@pytest.mark.parametrize("others", [[quotas.HELPER], [quotas.PROBE] * 3], ids=["helper", "probe"])
def test_a_sandbox_and_its_helpers_fit_in_a_quota_together(others):
    given = allowance({"limits.cpu": "1", "limits.memory": "2500Mi"})
    limits = [given.build_resources(size)["limits"] for size in (OPENCLAW, quotas.SIDECAR, quotas.PROXY, *others)]
    assert sum(quotas.parse_amount("memory", each["memory"]) for each in limits) <= 2500
    assert sum(quotas.parse_amount("cpu", each["cpu"]) for each in limits) <= 1000


@pytest.mark.parametrize(
    "given",
    [
        allowance(max={"memory": "1Gi"}),
        allowance(type="Pod", max={"memory": "1G"}),
        allowance({"limits.memory": "2Gi"}),
    ],
    ids=["container", "pod", "quota"],
)
def test_a_namespace_that_is_too_small_is_refused(given):
    given.require_memory("Hermes", 500, "agents")
    with pytest.raises(Failure, match="OpenClaw needs about 1500 MB of memory, and the namespace agents leaves it"):
        given.require_memory("OpenClaw", 1500, "agents")
