"""A sandbox as two pods, each kept alive by a StatefulSet."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from portside.domain.sandbox import EngineConfig
from portside.engines import image_layout
from portside.engines.base import BuildOptions, EngineResource, ImageSpec, InstanceStatus, LogLine
from portside.engines.kubernetes import configmap, health, helper_pods, logs, probe, quotas, rbac, settings
from portside.engines.kubernetes.api import ApiError, KubeApi
from portside.engines.kubernetes.exec import ExecStream
from portside.engines.kubernetes.manifests import INSTANCE, OWNER, PASS_KEY, ROLE, KubeObject, ManifestBuilder
from portside.engines.kubernetes.resources import SandboxResources, poll_ticks
from portside.engines.labels import get_owner_id
from portside.engines.managed import ContainerRole, ImageEngine, hash_launch
from portside.errors import EngineUnreachable, Failure, UsageError
from portside.spec import LaunchSpec

_PVC = "PersistentVolumeClaim"
# In the order of their removal: a pod goes before its fence and its volume.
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
        if owner := self._settings.get(settings.OWNER):
            return owner
        return get_owner_id(self._home)

    def _builder(self, instance: str) -> ManifestBuilder:
        namespace = self._settings.get(settings.NAMESPACE) or self._api.namespace
        return ManifestBuilder(
            instance, namespace, self._owner, self._image, self._settings.get(settings.ARCHITECTURE, "")
        )

    def _objects(self, instance: str) -> SandboxResources:
        return SandboxResources(self._api, self._builder(instance))

    def _objects_with_limits(self, instance: str) -> SandboxResources:
        """For making pods, whose sizes must be within the namespace's bounds."""
        return SandboxResources(self._api, replace(self._builder(instance), limits=self._read_limits()))

    def _read_limits(self) -> quotas.NamespaceLimits:
        def listed(kind: str) -> list[KubeObject]:
            try:
                return self._api.find(kind, {})
            except ApiError as refusal:
                # The right to list these is optional.
                if refusal.status != 403:
                    raise
                return []

        return quotas.NamespaceLimits.read(listed("LimitRange"), listed("ResourceQuota"))

    @property
    def _memory_limit_mb(self) -> int:
        return quotas.parse_amount("memory", self._settings.get(settings.MEMORY_LIMIT, "0"))

    def _require_image(self) -> None:
        if not self._image:
            raise Failure("The sandbox has no image yet.", "Run `portside rebuild` on it.")

    def check_host(self) -> None:
        rbac.check(self._api)
        # Rights say nothing of whether the namespace exists.
        trial = self._builder(f"portside-trial-{secrets.token_hex(4)}").config_map("")
        try:
            self._api.send("POST", self._api.path("ConfigMap"), params={"dryRun": "All"}, json=trial)
        except ApiError as refusal:
            if refusal.status != 404:
                raise
            raise Failure(
                f"The cluster has no namespace {self._api.namespace}.",
                f"Make it, or name another in {settings.NAMESPACE}.",
            ) from None

    def uses_host_memory(self) -> bool:
        return False

    def require_memory(self, agent_name: str, needed_mb: int) -> None:
        if 0 < self._memory_limit_mb < needed_mb:
            raise UsageError(
                f"{agent_name} needs about {needed_mb} MB of memory, and its limit is {self._memory_limit_mb} MB.",
                f"Raise {settings.MEMORY_LIMIT}.",
            )
        self._read_limits().require_memory(agent_name, needed_mb, self._api.namespace)

    def resolve_settings(self, env: Mapping[str, str]) -> dict[str, str]:
        return settings.resolve(self._settings, env, self._owner)

    def why_no_shares(self) -> str:
        return "it runs in a cluster"

    def why_not_loopback(self) -> str:
        return "it runs in a cluster"

    def find_isolation_gap(self) -> str:
        image = self._image or self.find_image(ImageSpec()) or self.build_image(ImageSpec(), BuildOptions())
        blueprint = replace(self._objects_with_limits(f"portside-probe-{secrets.token_hex(3)}").builder, image=image)
        return probe.find_gap(SandboxResources(self._api, blueprint))

    def find_image(self, spec: ImageSpec) -> str:
        # Only here, since a supervisor builds nothing.
        from portside.engines.kubernetes import images

        return images.find(self._settings or self.resolve_settings(os.environ), spec)

    def build_image(self, spec: ImageSpec, options: BuildOptions) -> str:
        from portside.engines.kubernetes import images

        return images.build(self._settings or self.resolve_settings(os.environ), spec, options)

    def apply_policy(self, instance: str, policy: bytes) -> None:
        self._require_image()
        holdings = self._objects_with_limits(instance)
        blueprint = holdings.builder
        holdings.apply(blueprint.secret("policy", image_layout.POLICY_KEY, policy))
        the_pass = holdings.get_or_create(blueprint.secret("pass", PASS_KEY, secrets.token_hex(32).encode()))
        for wanted in (blueprint.agent_netpol(), blueprint.proxy_netpol(), blueprint.service()):
            holdings.apply(wanted)
        # A pod reads the pass and the Service's address once, so a new one of either takes a new pod.
        holdings.roll_out("proxy", blueprint.proxy_statefulset([the_pass["metadata"]["uid"]]))
        health.wait_running(holdings, "proxy", "proxy")
        # The mounted Secret can lag by a minute, and a stop must not.
        self.push_policy(instance, policy)

    def ensure_agent(self, instance: str, launch: LaunchSpec) -> None:
        self._require_image()
        holdings = self._objects_with_limits(instance)
        blueprint = holdings.builder
        files = blueprint.config_map(configmap.fit_to_limit(self.build_seed(instance, launch)))
        read_once = [holdings.get("Secret", "pass"), holdings.get("Service", "proxy")]
        helper_pods.remove_stale(holdings)
        self._ensure_home(holdings)
        holdings.apply(blueprint.agent_netpol())
        holdings.apply(files)
        depends_on = [hash_launch(launch), *(each["metadata"]["uid"] for each in read_once if each)]
        holdings.roll_out(
            "agent", blueprint.agent_statefulset(depends_on, quotas.agent_size(launch.memory_mb, self._memory_limit_mb))
        )
        # For a pod that is stuck, `observe` says why, and the ConfigMap has the files.
        with contextlib.suppress(health.PodStuck):
            health.wait_running(holdings, "agent", "files")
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
        holdings = self._objects(instance)
        for _ in poll_ticks(10):
            if not (found := holdings.get("ConfigMap", "files")):
                return
            seed = configmap.add_view(found["data"][image_layout.SEED_KEY], name, text)
            if holdings.try_update(found, holdings.builder.config_map(seed)):
                return

    def get_status(self, instance: str) -> InstanceStatus:
        holdings = self._objects(instance)
        proxy = holdings.get_pod("proxy")
        proxy_up = bool(proxy and health.pod_status(holdings, proxy, "proxy").agent == "running")
        return replace(health.statefulset_status(holdings, "agent", "agent"), proxy_up=proxy_up)

    def read_logs(self, instance: str, after: float) -> list[LogLine]:
        return logs.read(self._objects(instance), after)

    def open_exec(self, instance: str, role: ContainerRole, command: Sequence[str]) -> socket.socket | None:
        pod = self._objects(instance).get_pod("proxy" if role == "proxy" else "agent")
        if not (pod and health.is_running(pod, role)):
            return None
        try:
            return ExecStream(self._api, pod["metadata"]["name"], role, command).socket
        except ApiError as refusal:
            # It has ended since.
            if refusal.status == 404 or "not found" in refusal.detail or "not running" in refusal.detail:
                return None
            raise

    @contextlib.contextmanager
    def open_ephemeral(self, instance: str, command: Sequence[str], *, home: bool) -> Iterator[socket.socket]:
        self._require_image()
        holdings = self._objects_with_limits(instance)
        if home:
            self._ensure_home(holdings)
        with (
            helper_pods.run_ephemeral(holdings, home=home) as pod,
            ExecStream(self._api, pod, "helper", command).socket as stream,
        ):
            yield stream

    def stop(self, instance: str) -> None:
        self._objects(instance).stop("agent")

    def shut_down(self, instance: str) -> None:
        holdings = self._objects(instance)
        try:
            # The agent goes first, since it may need the proxy to flush.
            holdings.stop("agent")
        finally:
            # Even if it lingers on a silent node. Its fence then stays.
            holdings.delete_all("Secret")
            holdings.stop("proxy")
        holdings.delete("Service", "proxy")
        holdings.delete("ConfigMap", "files")
        holdings.delete("NetworkPolicy", "agent")
        holdings.delete("NetworkPolicy", "proxy")
        helper_pods.remove_stale(holdings)

    def destroy(self, instance: str) -> None:
        self.shut_down(instance)
        holdings = self._objects(instance)
        for kind in _KINDS:
            holdings.delete_all(kind)
        self.remove_views(instance)

    def list_resources(self) -> list[EngineResource]:
        everything = [each for kind in _KINDS for each in self._api.find(kind, {OWNER: self._owner})]
        uids = {each["metadata"]["uid"] for each in everything}
        found = []
        for each in everything:
            metadata, labels = each["metadata"], each["metadata"]["labels"]
            # A StatefulSet stands for its pod.
            is_managed = any(owner["uid"] in uids for owner in metadata.get("ownerReferences", []))
            if INSTANCE in labels and not is_managed and not metadata.get("deletionTimestamp"):
                name = f"{each['kind'].lower()}/{metadata['name']}"
                role = _RESOURCE_ROLES.get((each["kind"], labels.get(ROLE, "")))
                found.append(
                    EngineResource(labels[INSTANCE], role or "other", name, self._api.format_kubectl("delete", name))
                )
        return found

    def build_manifests(self, instance: str, launch: LaunchSpec) -> list[KubeObject]:
        """All but the two Secrets. The runs view is left out too, since it is no part of the plan."""
        self._require_image()
        blueprint = self._builder(instance)
        # With no cluster to ask, the pods have their default sizes.
        with contextlib.suppress(EngineUnreachable):
            blueprint = self._objects_with_limits(instance).builder
        return [
            blueprint.agent_netpol(),
            blueprint.proxy_netpol(),
            blueprint.service(),
            self._build_claim(blueprint),
            blueprint.config_map(configmap.fit_to_limit(configmap.strip_view(self.build_seed(instance, launch)))),
            blueprint.proxy_statefulset(),
            blueprint.agent_statefulset(
                [hash_launch(launch)], quotas.agent_size(launch.memory_mb, self._memory_limit_mb)
            ),
        ]
