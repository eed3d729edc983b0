"""The objects that make up a sandbox, as plain data."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from portside.engines import layout
from portside.engines.kubernetes import resources
from portside.engines.kubernetes.resources import Allowance, Size
from portside.spec import HOME, PROXY_PORT, SETTINGS

Object = dict[str, Any]

INSTANCE, ROLE, OWNER = "portside.instance", "portside.role", "portside.home"
# On a pod: a hash of all that it was started with.
STAMP = "portside.stamp"
PASS_KEY = "pass"
# Tells the pods of one instance's helpers and probes apart.
_PART = "portside.part"
_VOLUMES = {folder: f"furnished-{number}" for number, folder in enumerate(layout.FURNISHED)}


@dataclass(frozen=True)
class Blueprint:
    instance: str
    namespace: str
    owner: str
    image: str = ""
    architecture: str = ""
    allowance: Allowance = field(default_factory=Allowance)

    def name(self, part: str) -> str:
        return f"{self.instance}-{part}"

    def pod_name(self, role: str) -> str:
        return f"{self.name(role)}-0"

    @property
    def mark(self) -> dict[str, str]:
        """The labels that make an object this sandbox's."""
        return {INSTANCE: self.instance, OWNER: self.owner}

    def _labels(self, role: str, part: str = "") -> dict[str, str]:
        return {**self.mark, ROLE: role, **({_PART: part} if part else {})}

    def _object(self, version: str, kind: str, part: str, labels: Mapping[str, str], **body: Any) -> Object:
        metadata = {"name": self.name(part), "namespace": self.namespace, "labels": dict(labels)}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}

    def claim(self, size: str, storage_class: str) -> Object:
        spec: Object = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        spec |= {"storageClassName": storage_class} if storage_class else {}
        return self._object("v1", "PersistentVolumeClaim", "home", self._labels("storage"), spec=spec)

    def secret(self, part: str, key: str, value: bytes) -> Object:
        data = {key: base64.b64encode(value).decode()}
        return self._object("v1", "Secret", part, self._labels(part), type="Opaque", data=data)

    def files(self, seed: str) -> Object:
        return self._object("v1", "ConfigMap", "files", self._labels("files"), data={layout.SEED_KEY: seed})

    def service(self) -> Object:
        spec = {
            "selector": self._labels("proxy"),
            "ports": [{"name": "proxy", "port": PROXY_PORT, "protocol": "TCP"}],
            "publishNotReadyAddresses": True,
        }
        return self._object("v1", "Service", "proxy", self._labels("proxy"), spec=spec)

    def agent_fence(self) -> Object:
        return self._fence("agent", self._labels("agent"), ingress=[], egress=[self._labels("proxy")])

    def proxy_fence(self) -> Object:
        return self._fence("proxy", self._labels("proxy"), ingress=[self._labels("agent")])

    def helper_fence(self, part: str, callers: Sequence[str] = (), callees: Sequence[str] = ()) -> Object:
        """It admits nothing but the proxy's port, from and to the helpers named."""
        ingress, egress = ([self._labels("helper", each) for each in parts] for parts in (callers, callees))
        return self._fence(part, self._labels("helper", part), ingress=ingress, egress=egress)

    def _fence(self, part: str, labels: Mapping[str, str], **ways: Sequence[Mapping[str, str]]) -> Object:
        spec: Object = {"podSelector": {"matchLabels": dict(labels)}, "policyTypes": [way.title() for way in ways]}
        for way, peers in ways.items():
            # A rule that names no peer would admit every one.
            if peers:
                selectors = [{"podSelector": {"matchLabels": dict(peer)}} for peer in peers]
                ports = [{"port": PROXY_PORT, "protocol": "TCP"}]
                spec[way] = [{"from" if way == "ingress" else "to": selectors, "ports": ports}]
        return self._object("networking.k8s.io/v1", "NetworkPolicy", part, labels, spec=spec)

    def proxy(self, depends_on: Sequence[str] = ()) -> Object:
        mounts = [_mount("policy", layout.MOUNTED_POLICY, writable=False), _mount("private", layout.PRIVATE)]
        command = layout.proxy_command(port=PROXY_PORT)
        container = self._container("proxy", command, [*mounts, _mount("tmp", "/tmp")], resources.PROXY)
        container |= {"env": [self._pass()], "ports": [{"containerPort": PROXY_PORT, "protocol": "TCP"}]}
        volumes: list[Object] = [
            {"name": "policy", "secret": {"secretName": self.name("policy"), "defaultMode": 0o440}},
            # In memory, so that no secret reaches the node's disk.
            {"name": "private", "emptyDir": {"medium": "Memory"}},
            _empty("tmp"),
        ]
        return self._one_pod("proxy", self._pod([container], volumes, grace=5), depends_on)

    def agent(self, depends_on: Sequence[str], size: Size) -> Object:
        mounts = [_mount(name, folder, writable=False) for folder, name in _VOLUMES.items()]
        agent = self._container("agent", layout.AGENT_COMMAND, [*_own_mounts(), *mounts], size)
        # The kubelet fills this in from its service links, so the agent needs no DNS.
        host = f"$({self.name('proxy').upper().replace('-', '_')}_SERVICE_HOST)"
        agent["env"] = [{"name": layout.ADDRESS_VARIABLE, "value": f"{host}:{PROXY_PORT}"}, self._pass()]
        mounts = [_mount(name, folder) for folder, name in _VOLUMES.items()]
        mounts.append(_mount("seed", layout.SEED, writable=False))
        sidecar = self._container("files", layout.SIDECAR_COMMAND, mounts, resources.SIDECAR)
        volumes = [self._home(), _empty("tmp"), *map(_empty, _VOLUMES.values())]
        volumes.append({"name": "seed", "configMap": {"name": self.name("files")}})
        pod = self._pod([sidecar, agent], volumes, grace=layout.FLUSH_SECONDS)
        return self._one_pod("agent", pod | _no_dns() | {"enableServiceLinks": True}, depends_on)

    def helper(
        self, part: str, command: Sequence[str], *, home: bool = False, node: str = "", size: Size = resources.HELPER
    ) -> Object:
        container = self._container("helper", command, [*_own_mounts(), _mount("settings", SETTINGS)], size)
        volumes = [self._home() if home else _empty("home"), _empty("tmp"), _empty("settings")]
        pod = self._pod([container], volumes, grace=1) | _no_dns() | {"restartPolicy": "Never"}
        if node:
            terms = {
                "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
            }
            pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return self._object("v1", "Pod", part, self._labels("helper", part), spec=pod)

    def _one_pod(self, role: str, pod: Object, depends_on: Sequence[str]) -> Object:
        """A StatefulSet's pod has a fixed name, so the next cannot exist until the last is gone."""
        stamp = hashlib.sha256(json.dumps([pod, depends_on], sort_keys=True).encode()).hexdigest()[:32]
        annotations = {STAMP: stamp, "kubectl.kubernetes.io/default-container": role}
        spec = {
            "replicas": 1,
            "serviceName": self.name(role),
            # In order, it would wait for a crashing pod to get well before replacing it.
            "podManagementPolicy": "Parallel",
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": self._labels(role)},
            "template": {"metadata": {"labels": self._labels(role), "annotations": annotations}, "spec": pod},
        }
        return self._object("apps/v1", "StatefulSet", role, self._labels(role), spec=spec)

    def _pod(self, containers: list[Object], volumes: list[Object], *, grace: int) -> Object:
        architecture = {"kubernetes.io/arch": self.architecture} if self.architecture else {}
        return {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": grace,
            "nodeSelector": {"kubernetes.io/os": "linux", **architecture},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": layout.UID,
                "runAsGroup": layout.GID,
                "fsGroup": layout.GID,
                # Otherwise each start would open the agent's private files to the group.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": containers,
            "volumes": volumes,
        }

    def _container(self, name: str, command: Sequence[str], mounts: list[Object], size: Size) -> Object:
        return {
            "name": name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": list(command),
            "resources": self.allowance.resources(size),
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }

    def _pass(self) -> Object:
        source = {"secretKeyRef": {"name": self.name("pass"), "key": PASS_KEY}}
        return {"name": layout.PASS_VARIABLE, "valueFrom": source}

    def _home(self) -> Object:
        return {"name": "home", "persistentVolumeClaim": {"claimName": self.name("home")}}


def stamp_of(pod: Object) -> str:
    return str(pod["metadata"].get("annotations", {}).get(STAMP, ""))


def _own_mounts() -> list[Object]:
    # A folder of the volume, since its root may hold lost+found.
    return [_mount("home", HOME) | {"subPath": "home"}, _mount("tmp", "/tmp")]


def _mount(name: str, path: str, *, writable: bool = True) -> Object:
    return {"name": name, "mountPath": path, **({} if writable else {"readOnly": True})}


def _empty(name: str) -> Object:
    return {"name": name, "emptyDir": {}}


def _no_dns() -> Object:
    """A lookup fails at once, and does not wait on the fence."""
    return {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
