"""Checks that the user has the rights that Portside needs in the namespace."""

from concurrent.futures import ThreadPoolExecutor

from portside.engines.kubernetes.api import KubeApi
from portside.errors import Failure

_MANAGE_VERBS = ("get", "list", "create", "patch", "delete")
# By API group and resource.
REQUIRED_VERBS = {
    ("", "pods"): _MANAGE_VERBS,
    ("", "services"): _MANAGE_VERBS,
    ("", "secrets"): _MANAGE_VERBS,
    ("", "configmaps"): _MANAGE_VERBS,
    ("", "persistentvolumeclaims"): _MANAGE_VERBS,
    ("", "pods/exec"): ("get", "create"),
    ("", "pods/log"): ("get",),
    ("", "events"): ("list",),
    ("apps", "statefulsets"): _MANAGE_VERBS,
    ("networking.k8s.io", "networkpolicies"): _MANAGE_VERBS,
}


def check(api: KubeApi) -> None:
    asked = [(verb, group, resource) for (group, resource), verbs in REQUIRED_VERBS.items() for verb in verbs]
    # The first request goes alone, so that an unreachable server costs only one timeout.
    answers = [api.is_allowed(*asked[0])]
    with ThreadPoolExecutor(4) as pool:
        answers += pool.map(lambda question: api.is_allowed(*question), asked[1:])
    lacking: dict[str, list[str]] = {}
    for (verb, _, resource), allowed in zip(asked, answers, strict=True):
        if not allowed:
            lacking.setdefault(resource, []).append(verb)
    if lacking:
        lines = "".join(f"\n  {resource}: {', '.join(verbs)}" for resource, verbs in lacking.items())
        summary = f"In the namespace {api.namespace}, the context {api.context!r} lacks these rights:{lines}"
        page = "docs/guides/run-on-kubernetes.md"
        remedy = f"Ask for the Role in {page}, or name another namespace in PORTSIDE_KUBE_NAMESPACE."
        raise Failure(summary, remedy)
