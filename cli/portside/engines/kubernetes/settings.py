"""A sandbox's saved cluster settings. Each is stored under the name of the variable that sets it."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from portside.engines.kubernetes import kubeconfig
from portside.engines.kubernetes.api import ApiError, KubeApi
from portside.errors import UsageError

KUBECONFIG = "KUBECONFIG"
CONTEXT = "PORTSIDE_KUBE_CONTEXT"
NAMESPACE = "PORTSIDE_KUBE_NAMESPACE"
REGISTRY = "PORTSIDE_REGISTRY"
BASE_IMAGE = "PORTSIDE_BASE_IMAGE"
BUILDER = "PORTSIDE_BUILDER"
STORAGE_CLASS = "PORTSIDE_STORAGE_CLASS"
VOLUME_SIZE = "PORTSIDE_VOLUME_SIZE"
ARCHITECTURE = "PORTSIDE_KUBE_ARCH"
MEMORY_LIMIT = "PORTSIDE_KUBE_MEMORY_LIMIT"
OWNER = "home"
DEFAULT_SIZE = "10Gi"

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_FORMATS = {
    NAMESPACE: (_DNS_LABEL, "a namespace's name, such as agents"),
    STORAGE_CLASS: (rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", "a name that `kubectl get storageclass` lists"),
    VOLUME_SIZE: (r"[1-9][0-9]{0,5}(\.[0-9]{1,3})?[MGT]i?", "a size with its unit, such as 10Gi"),
    MEMORY_LIMIT: (r"[1-9][0-9]{0,5}(\.[0-9]{1,3})?[MG]i?", "a size with its unit, such as 4Gi"),
    BUILDER: (r"podman|docker", "podman or docker"),
    ARCHITECTURE: (r"amd64|arm64|ppc64le|s390x|riscv64", "amd64 or arm64"),
}


def connect(source: Mapping[str, str]) -> KubeApi:
    cluster = kubeconfig.read(kubeconfig_paths(source), source.get(CONTEXT, ""))
    return KubeApi(cluster, _validate(NAMESPACE, source.get(NAMESPACE) or cluster.config.namespace))


def kubeconfig_paths(source: Mapping[str, str]) -> str:
    paths = (source.get(KUBECONFIG) or "~/.kube/config").split(os.pathsep)
    return os.pathsep.join(str(Path(path).expanduser().absolute()) for path in paths if path)


def resolve(saved: Mapping[str, str], env: Mapping[str, str], owner: str) -> dict[str, str]:
    """Merge the variables into the saved settings. The cluster and namespace never change, since the home is there."""
    resolved = {VOLUME_SIZE: DEFAULT_SIZE, OWNER: owner, **saved}
    for name in (REGISTRY, BASE_IMAGE, BUILDER, STORAGE_CLASS, VOLUME_SIZE, ARCHITECTURE, MEMORY_LIMIT):
        if value := env.get(name, "").strip():
            resolved[name] = _validate(name, value)
    if REGISTRY not in resolved:
        remedy = f"Name one that you can push to, as in {REGISTRY}=registry.example.com/team."
        raise UsageError("The cluster needs a registry to pull the agent's image from.", remedy)
    from portside.engines.image import registry

    registry.build_reference("portside", resolved[REGISTRY])
    if CONTEXT not in saved:
        api = connect(env)
        resolved |= {KUBECONFIG: kubeconfig_paths(env), CONTEXT: api.context, NAMESPACE: api.namespace}
        resolved[ARCHITECTURE] = resolved.get(ARCHITECTURE) or _detect_architecture(api)
    return resolved


def _validate(name: str, value: str) -> str:
    if name in _FORMATS and not re.fullmatch(_FORMATS[name][0], value):
        raise UsageError(f"{name} is not valid.", f"Give {_FORMATS[name][1]}.")
    return value


def _detect_architecture(api: KubeApi) -> str:
    """Return the architecture of most nodes, or the API server's if the user may not list nodes."""
    try:
        nodes = api.request_json("GET", "/api/v1/nodes", params={"limit": 50})["items"]
    except ApiError:
        nodes = []
    counted = Counter(node["status"]["nodeInfo"]["architecture"] for node in nodes).most_common(1)
    return str(counted[0][0] if counted else api.request_json("GET", "/version").get("platform", "").rpartition("/")[2])
