"""Runs a sandbox as two pods, the agent's and the proxy's, each kept alive by a StatefulSet."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from portside.domain.limits import MIB, Resource
from portside.domain.sandbox import EngineConfig
from portside.engines import guest_limits, image_layout
from portside.engines.base import BuildOptions, EngineResource, ImageSpec, InstanceStatus, LimitState, LogLine
from portside.engines.kubernetes import configmap, health, helper_pods, limits, logs, probe, quotas, rbac, settings
from portside.engines.kubernetes.api import ApiError, KubeApi, ignore_status
from portside.engines.kubernetes.exec import open_exec
from portside.engines.kubernetes.manifests import INSTANCE, OWNER, PASS_KEY, ROLE, KubeObject, ManifestBuilder
from portside.engines.kubernetes.resources import SandboxResources, poll_ticks
from portside.engines.labels import get_owner_id
from portside.engines.managed import ContainerRole, ImageEngine, hash_launch
from portside.errors import EngineUnreachable, Failure, UsageError
from portside.spec import LaunchSpec

_PVC = "PersistentVolumeClaim"
# In order of removal: a pod goes before its NetworkPolicy and its volume.
_KINDS = ("StatefulSet", "Pod", "Secret", "Service", "ConfigMap", "NetworkPolicy", _PVC)
_RESOURCE_ROLES: dict[tuple[str, str], Literal["agent", "proxy", "storage"]] = {
    ("StatefulSet", "agent"): "agent",
    ("StatefulSet", "proxy"): "proxy",
    ("Pod", "agent"): "agent",
    ("Pod", "proxy"): "proxy",
    (_PVC, "storage"): "storage",
}


class KubernetesEngine(ImageEngine):
    def __init__(self, home: Path, config: EngineConfig) -> None:
        super().__init__(home)
        self._home, self._image, self._settings = home, config.image, config.settings

    @cached_property
    def _api(self) -> KubeApi:
        return settings.connect(self._settings or os.environ)

    @cached_property
    def _owner(self) -> str:
        return self._settings.get(settings.OWNER) or get_owner_id(self._home)

    def _builder(self, instance: str) -> ManifestBuilder:
        namespace = self._settings.get(settings.NAMESPACE) or self._api.namespace
        architecture = self._settings.get(settings.ARCHITECTURE, "")
        return ManifestBuilder(instance, namespace, self._owner, self._image, architecture)

    def _objects(self, instance: str) -> SandboxResources:
        return SandboxResources(self._api, self._builder(instance))

    def _objects_for_launch(self, instance: str) -> SandboxResources:
        """Like `_objects`, for creating pods, which need an image and sizes within the namespace's limits."""
        self._require_image()
        return SandboxResources(self._api, replace(self._builder(instance), limits=self._read_limits()))

    def _read_limits(self) -> quotas.NamespaceLimits:
        def find(kind: str) -> list[KubeObject]:
            # The right to list these kinds is optional.
            with ignore_status(403):
                return self._api.find(kind, {})
            return []

        return quotas.NamespaceLimits.read(find("LimitRange"), find("ResourceQuota"))

    @property
    def _memory_limit_mb(self) -> int:
        return quotas.parse_amount("memory", self._settings.get(settings.MEMORY_LIMIT, "0"))

    def _size_agent(self, launch: LaunchSpec) -> quotas.ContainerSize:
        """The default memory limit is lower than on other engines, since a namespace's quota is charged all of it."""
        limit_mb = self._memory_limit_mb if launch.limits.memory_is_default else launch.limits.memory_bytes // MIB
        return quotas.agent_size(launch.memory_mb, limit_mb, launch.limits.cpus)

    def _require_image(self) -> None:
        if not self._image:
            raise Failure("The sandbox has no image yet.", "Run `portside rebuild` on it.")

    def check_host(self) -> None:
        rbac.check(self._api)
        # RBAC does not show whether the namespace exists, but a dry run does.
        trial = self._builder(f"portside-trial-{secrets.token_hex(4)}").config_map("")
        with ignore_status(404):
            self._api.send("POST", self._api.path("ConfigMap"), params={"dryRun": "All"}, json=trial)
            return
        remedy = f"Make it, or name another in {settings.NAMESPACE}."
        raise Failure(f"The cluster has no namespace {self._api.namespace}.", remedy)

    def uses_host_memory(self) -> bool:
        return False

    def require_memory(self, agent_name: str, needed_mb: int) -> None:
        if 0 < self._memory_limit_mb < needed_mb:
            summary = f"{agent_name} needs about {needed_mb} MB of memory, and its limit is {self._memory_limit_mb} MB."
            remedy = f"Raise {settings.MEMORY_LIMIT}."
            raise UsageError(summary, remedy)
        self._read_limits().require_memory(agent_name, needed_mb, self._api.namespace)

    def resolve_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        return settings.resolve(self._settings, env, self._owner)

    def explain_no_shares(self) -> str:
        return "it runs in a cluster"

    def explain_no_logins(self) -> str:
        return "its proxy has no storage that outlasts a pod, so a restart would lose the refreshed tokens"

    def find_isolation_gap(self) -> str:
        image = self._image or self.find_image(ImageSpec()) or self.build_image(ImageSpec(), BuildOptions())
        instance = f"portside-probe-{secrets.token_hex(3)}"
        builder = replace(self._builder(instance), image=image, limits=self._read_limits())
        return probe.find_gap(SandboxResources(self._api, builder))

    def find_image(self, spec: ImageSpec) -> str:
        # Imported late, since a supervisor builds no image.
        from portside.engines.kubernetes import images

        return images.find(self._settings or self.resolve_settings(os.environ), spec)

    def build_image(self, spec: ImageSpec, options: BuildOptions) -> str:
        from portside.engines.kubernetes import images

        return images.build(self._settings or self.resolve_settings(os.environ), spec, options)

    def list_stages(self, spec: ImageSpec) -> list[str]:
        from portside.engines.kubernetes import images

        return images.list_stages(self._settings, spec)

    def apply_policy(self, instance: str, policy: bytes) -> None:
        objects = self._objects_for_launch(instance)
        builder = objects.builder
        objects.apply(builder.secret("policy", image_layout.POLICY_KEY, policy))
        pass_secret = objects.get_or_create(builder.secret("pass", PASS_KEY, secrets.token_hex(32).encode()))
        for wanted in (builder.agent_netpol(), builder.proxy_netpol(), builder.service()):
            objects.apply(wanted)
        # A pod reads the pass and the Service's address once, so it is replaced when either changes.
        objects.roll_out("proxy", builder.proxy_statefulset([pass_secret["metadata"]["uid"]]))
        health.wait_running(objects, "proxy", "proxy")
        # The mounted Secret can lag by a minute, and stopping a channel must take effect at once.
        self.push_policy(instance, policy)

    def ensure_agent(self, instance: str, launch: LaunchSpec) -> None:
        objects = self._objects_for_launch(instance)
        builder = objects.builder
        files = builder.config_map(configmap.fit_to_limit(self.build_seed(instance, launch)))
        read_once = [objects.get("Secret", "pass"), objects.get("Service", "proxy")]
        helper_pods.remove_stale(objects)
        self._ensure_home(objects)
        objects.apply(builder.agent_netpol())
        objects.apply(files)
        depends_on = [hash_launch(launch), *(resource["metadata"]["uid"] for resource in read_once if resource)]
        objects.roll_out("agent", builder.agent_statefulset(depends_on, self._size_agent(launch)))
        # If the pod is stuck, `get_status` says why, and the pod gets its files from the ConfigMap later.
        with contextlib.suppress(health.PodStuck):
            health.wait_running(objects, "agent", "files")
            self.push_files(instance, launch)

    def _build_claim(self, builder: ManifestBuilder) -> KubeObject:
        size = self._settings.get(settings.VOLUME_SIZE, settings.DEFAULT_SIZE)
        return builder.volume_claim(size, self._settings.get(settings.STORAGE_CLASS, ""))

    def _ensure_home(self, objects: SandboxResources) -> None:
        wanted = self._build_claim(objects.builder)
        found = objects.get_or_create(wanted)["spec"]
        storage_class = wanted["spec"].get("storageClassName")
        # A claim that never had a volume holds nothing, and its class cannot be edited.
        if storage_class and found.get("storageClassName") != storage_class and not found.get("volumeName"):
            objects.stop("agent")
            objects.delete(_PVC, "home")
            objects.get_or_create(wanted)

    def has_home(self, instance: str) -> bool:
        claim = self._objects(instance).get(_PVC, "home")
        return bool(claim and claim["spec"].get("volumeName"))

    def publish_view(self, instance: str, name: str, text: str) -> None:
        super().publish_view(instance, name, text)
        objects = self._objects(instance)
        for _ in poll_ticks(10):
            if not (found := objects.get("ConfigMap", "files")):
                return
            seed = configmap.add_view(found["data"][image_layout.SEED_KEY], name, text)
            if objects.try_update(found, objects.builder.config_map(seed)):
                return

    def get_status(self, instance: str) -> InstanceStatus:
        objects = self._objects(instance)
        proxy = objects.get_pod("proxy")
        proxy_up = bool(proxy and health.pod_status(objects, proxy, "proxy").agent == "running")
        return replace(health.statefulset_status(objects, "agent", "agent"), proxy_up=proxy_up)

    def inspect_limits(self, instance: str) -> Mapping[Resource, LimitState]:
        pod = self._objects(instance).get_pod("agent")
        if not (pod and "running" in health.container_status(pod, "agent").get("state", {})):
            return {}
        return limits.describe(pod, guest_limits.read(self, instance))

    def explain_no_disk_watch(self) -> str:
        return f"its volume is in a cluster, where {settings.VOLUME_SIZE} sets its size"

    def read_logs(self, instance: str, after: float) -> list[LogLine]:
        return logs.read(self._objects(instance), after)

    def open_exec(self, instance: str, role: ContainerRole, command: Sequence[str]) -> socket.socket | None:
        pod = self._objects(instance).get_pod("proxy" if role == "proxy" else "agent")
        if not (pod and "running" in health.container_status(pod, role).get("state", {})):
            return None
        try:
            return open_exec(self._api, pod["metadata"]["name"], role, command)
        except ApiError as error:
            # The container has ended since the check above.
            if error.status == 404 or "not found" in error.detail or "not running" in error.detail:
                return None
            raise

    @contextlib.contextmanager
    def open_ephemeral(self, instance: str, command: Sequence[str], *, home: bool) -> Iterator[socket.socket]:
        objects = self._objects_for_launch(instance)
        if home:
            self._ensure_home(objects)
        with (
            helper_pods.run_ephemeral(objects, home=home) as pod,
            open_exec(self._api, pod, "helper", command) as stream,
        ):
            yield stream

    def stop(self, instance: str) -> None:
        self._objects(instance).stop("agent")

    def shut_down(self, instance: str) -> None:
        objects = self._objects(instance)
        try:
            # The agent goes first, since it may need the proxy to flush.
            objects.stop("agent")
        finally:
            # Remove these even if the agent's pod lingers on an unreachable node. Its NetworkPolicy then stays.
            objects.delete_all("Secret")
            objects.stop("proxy")
        objects.delete("Service", "proxy")
        objects.delete("ConfigMap", "files")
        objects.delete("NetworkPolicy", "agent")
        objects.delete("NetworkPolicy", "proxy")
        helper_pods.remove_stale(objects)

    def destroy(self, instance: str) -> None:
        self.shut_down(instance)
        objects = self._objects(instance)
        for kind in _KINDS:
            objects.delete_all(kind)
        self.remove_views(instance)

    def list_resources(self) -> list[EngineResource]:
        resources = [resource for kind in _KINDS for resource in self._api.find(kind, {OWNER: self._owner})]
        uids = {resource["metadata"]["uid"] for resource in resources}
        found = []
        for resource in resources:
            kind, metadata, labels = resource["kind"], resource["metadata"], resource["metadata"]["labels"]
            # A pod is not listed beside the StatefulSet that owns it.
            is_managed = any(owner["uid"] in uids for owner in metadata.get("ownerReferences", []))
            if INSTANCE in labels and not is_managed and not metadata.get("deletionTimestamp"):
                name = f"{kind.lower()}/{metadata['name']}"
                role = _RESOURCE_ROLES.get((kind, labels.get(ROLE, ""))) or "other"
                found.append(EngineResource(labels[INSTANCE], role, name, self._api.format_kubectl("delete", name)))
        return found

    def build_manifests(self, instance: str, launch: LaunchSpec) -> list[KubeObject]:
        """Build every object but the two Secrets. The runs view is left out too, since it is not part of the plan."""
        self._require_image()
        builder, size = self._builder(instance), self._size_agent(launch)
        # If the cluster is unreachable, the pods have their default sizes.
        with contextlib.suppress(EngineUnreachable):
            builder = replace(builder, limits=self._read_limits())
        return [
            builder.agent_netpol(),
            builder.proxy_netpol(),
            builder.service(),
            self._build_claim(builder),
            builder.config_map(configmap.fit_to_limit(configmap.strip_view(self.build_seed(instance, launch)))),
            builder.proxy_statefulset(),
            builder.agent_statefulset([hash_launch(launch)], size),
        ]
