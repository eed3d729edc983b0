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

from portside.engines import layout
from portside.engines.base import Found, LogLine, Observation, Recipe, Workshop
from portside.engines.kubernetes import health, helpers, logs, probe, resources, rights, seeds, settings
from portside.engines.kubernetes.api import Api, Refused
from portside.engines.kubernetes.holdings import Holdings, polls
from portside.engines.kubernetes.objects import INSTANCE, OWNER, PASS_KEY, ROLE, Blueprint, Object
from portside.engines.kubernetes.stream import Stream
from portside.engines.owner import owner_of
from portside.engines.sessions import Role, SessionEngine, fingerprint
from portside.errors import BadInput, EngineUnreachable, Failure
from portside.plan.sandbox import Placement
from portside.spec import Launch

_CLAIM = "PersistentVolumeClaim"
# In the order of their removal: a pod goes before its fence and its volume.
_KINDS = ("StatefulSet", "Pod", "Secret", "Service", "ConfigMap", "NetworkPolicy", _CLAIM)
_FOUND_AS: dict[tuple[str, str], Literal["agent", "proxy", "storage"]] = {
    ("StatefulSet", "agent"): "agent",
    ("StatefulSet", "proxy"): "proxy",
    ("Pod", "agent"): "agent",
    ("Pod", "proxy"): "proxy",
    (_CLAIM, "storage"): "storage",
}


class Kubernetes(SessionEngine):
    def __init__(self, home: Path, placement: Placement) -> None:
        super().__init__(home)
        self._home, self._image, self._settings = home, placement.image, placement.settings

    @cached_property
    def _api(self) -> Api:
        return settings.connect(self._settings or os.environ)

    @cached_property
    def _owner(self) -> str:
        if owner := self._settings.get(settings.OWNER):
            return owner
        return owner_of(self._home)

    def _blueprint(self, instance: str) -> Blueprint:
        namespace = self._settings.get(settings.NAMESPACE) or self._api.namespace
        return Blueprint(instance, namespace, self._owner, self._image, self._settings.get(settings.ARCHITECTURE, ""))

    def _holdings(self, instance: str) -> Holdings:
        return Holdings(self._api, self._blueprint(instance))

    def _fitted_holdings(self, instance: str) -> Holdings:
        """For making pods, whose sizes must be within the namespace's bounds."""
        return Holdings(self._api, replace(self._blueprint(instance), allowance=self._read_allowance()))

    def _read_allowance(self) -> resources.Allowance:
        def listed(kind: str) -> list[Object]:
            try:
                return self._api.find(kind, {})
            except Refused as refusal:
                # The right to list these is optional.
                if refusal.status != 403:
                    raise
                return []

        return resources.Allowance.read(listed("LimitRange"), listed("ResourceQuota"))

    @property
    def _memory_limit_mb(self) -> int:
        return resources.amount("memory", self._settings.get(settings.MEMORY_LIMIT, "0"))

    def _require_image(self) -> None:
        if not self._image:
            raise Failure("The sandbox has no image yet.", "Run `portside rebuild` on it.")

    def check_host(self) -> None:
        rights.check(self._api)
        # Rights say nothing of whether the namespace exists.
        trial = self._blueprint(f"portside-trial-{secrets.token_hex(4)}").files("")
        try:
            self._api.send("POST", self._api.path("ConfigMap"), params={"dryRun": "All"}, json=trial)
        except Refused as refusal:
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
            raise BadInput(
                f"{agent_name} needs about {needed_mb} MB of memory, and its limit is {self._memory_limit_mb} MB.",
                f"Raise {settings.MEMORY_LIMIT}.",
            )
        self._read_allowance().require_memory(agent_name, needed_mb, self._api.namespace)

    def place(self, given: Mapping[str, str]) -> dict[str, str]:
        return settings.place(self._settings, given, self._owner)

    def why_no_shares(self) -> str:
        return "it runs in a cluster"

    def why_not_loopback(self) -> str:
        return "it runs in a cluster"

    def isolation_gap(self) -> str:
        image = self._image or self.find_image(Recipe()) or self.build_image(Recipe(), Workshop())
        blueprint = replace(self._fitted_holdings(f"portside-probe-{secrets.token_hex(3)}").blueprint, image=image)
        return probe.find_gap(Holdings(self._api, blueprint))

    def find_image(self, recipe: Recipe) -> str:
        # Only here, since a supervisor builds nothing.
        from portside.engines.kubernetes import images

        return images.find(self._settings or self.place(os.environ), recipe)

    def build_image(self, recipe: Recipe, workshop: Workshop) -> str:
        from portside.engines.kubernetes import images

        return images.build(self._settings or self.place(os.environ), recipe, workshop)

    def enforce(self, instance: str, policy: bytes) -> None:
        self._require_image()
        holdings = self._fitted_holdings(instance)
        blueprint = holdings.blueprint
        holdings.apply(blueprint.secret("policy", layout.POLICY_KEY, policy))
        the_pass = holdings.have(blueprint.secret("pass", PASS_KEY, secrets.token_hex(32).encode()))
        for wanted in (blueprint.agent_fence(), blueprint.proxy_fence(), blueprint.service()):
            holdings.apply(wanted)
        # A pod reads the pass and the Service's address once, so a new one of either takes a new pod.
        holdings.run("proxy", blueprint.proxy([the_pass["metadata"]["uid"]]))
        health.await_running(holdings, "proxy", "proxy")
        # The mounted Secret can lag by a minute, and a stop must not.
        self.push_policy(instance, policy)

    def ensure(self, instance: str, launch: Launch) -> None:
        self._require_image()
        holdings = self._fitted_holdings(instance)
        blueprint = holdings.blueprint
        files = blueprint.files(seeds.fitted(self.seed(instance, launch)))
        read_once = [holdings.get("Secret", "pass"), holdings.get("Service", "proxy")]
        helpers.sweep(holdings)
        self._provide_home(holdings)
        holdings.apply(blueprint.agent_fence())
        holdings.apply(files)
        depends_on = [fingerprint(launch), *(each["metadata"]["uid"] for each in read_once if each)]
        holdings.run(
            "agent", blueprint.agent(depends_on, resources.agent_size(launch.memory_mb, self._memory_limit_mb))
        )
        # For a pod that is stuck, `observe` says why, and the ConfigMap has the files.
        with contextlib.suppress(health.Stuck):
            health.await_running(holdings, "agent", "files")
            self.push_files(instance, launch)

    def _claim(self, blueprint: Blueprint) -> Object:
        size = self._settings.get(settings.VOLUME_SIZE, settings.DEFAULT_SIZE)
        return blueprint.claim(size, self._settings.get(settings.STORAGE_CLASS, ""))

    def _provide_home(self, holdings: Holdings) -> None:
        wanted = self._claim(holdings.blueprint)
        found = holdings.have(wanted)["spec"]
        storage_class = wanted["spec"].get("storageClassName")
        # A claim that never had a volume holds nothing, and its class cannot be edited.
        if storage_class and found.get("storageClassName") != storage_class and not found.get("volumeName"):
            holdings.end("agent")
            holdings.drop(_CLAIM, "home")
            holdings.have(wanted)

    def has_home(self, instance: str) -> bool:
        claim = self._holdings(instance).get(_CLAIM, "home")
        return bool(claim and claim["spec"].get("volumeName"))

    def publish(self, instance: str, name: str, text: str) -> None:
        super().publish(instance, name, text)
        holdings = self._holdings(instance)
        for _ in polls(10):
            if not (found := holdings.get("ConfigMap", "files")):
                return
            seed = seeds.with_view(found["data"][layout.SEED_KEY], name, text)
            if holdings.revise(found, holdings.blueprint.files(seed)):
                return

    def observe(self, instance: str) -> Observation:
        holdings = self._holdings(instance)
        proxy = holdings.pod("proxy")
        proxy_up = bool(proxy and health.of_pod(holdings, proxy, "proxy").agent == "running")
        return replace(health.of_set(holdings, "agent", "agent"), proxy_up=proxy_up)

    def logs(self, instance: str, after: float) -> list[LogLine]:
        return logs.read(self._holdings(instance), after)

    def open_running(self, instance: str, role: Role, command: Sequence[str]) -> socket.socket | None:
        pod = self._holdings(instance).pod("proxy" if role == "proxy" else "agent")
        if not (pod and health.is_running(pod, role)):
            return None
        try:
            return Stream(self._api, pod["metadata"]["name"], role, command).socket
        except Refused as refusal:
            # It has ended since.
            if refusal.status == 404 or "not found" in refusal.words or "not running" in refusal.words:
                return None
            raise

    @contextlib.contextmanager
    def open_passing(self, instance: str, command: Sequence[str], *, home: bool) -> Iterator[socket.socket]:
        self._require_image()
        holdings = self._fitted_holdings(instance)
        if home:
            self._provide_home(holdings)
        with helpers.passing(holdings, home=home) as pod, Stream(self._api, pod, "helper", command).socket as stream:
            yield stream

    def stop(self, instance: str) -> None:
        self._holdings(instance).end("agent")

    def shut_down(self, instance: str) -> None:
        holdings = self._holdings(instance)
        try:
            # The agent goes first, since it may need the proxy to flush.
            holdings.end("agent")
        finally:
            # Even if it lingers on a silent node. Its fence then stays.
            holdings.clear("Secret")
            holdings.end("proxy")
        holdings.drop("Service", "proxy")
        holdings.drop("ConfigMap", "files")
        holdings.drop("NetworkPolicy", "agent")
        holdings.drop("NetworkPolicy", "proxy")
        helpers.sweep(holdings)

    def destroy(self, instance: str) -> None:
        self.shut_down(instance)
        holdings = self._holdings(instance)
        for kind in _KINDS:
            holdings.clear(kind)
        self.forget(instance)

    def survey(self) -> list[Found]:
        everything = [each for kind in _KINDS for each in self._api.find(kind, {OWNER: self._owner})]
        uids = {each["metadata"]["uid"] for each in everything}
        found = []
        for each in everything:
            metadata, labels = each["metadata"], each["metadata"]["labels"]
            # A StatefulSet stands for its pod.
            is_managed = any(owner["uid"] in uids for owner in metadata.get("ownerReferences", []))
            if INSTANCE in labels and not is_managed and not metadata.get("deletionTimestamp"):
                name = f"{each['kind'].lower()}/{metadata['name']}"
                role = _FOUND_AS.get((each["kind"], labels.get(ROLE, "")))
                found.append(Found(labels[INSTANCE], role or "other", name, self._api.kubectl("delete", name)))
        return found

    def manifests(self, instance: str, launch: Launch) -> list[Object]:
        """All but the two Secrets. The runs view is left out too, since it is no part of the plan."""
        self._require_image()
        blueprint = self._blueprint(instance)
        # With no cluster to ask, the pods have their default sizes.
        with contextlib.suppress(EngineUnreachable):
            blueprint = self._fitted_holdings(instance).blueprint
        return [
            blueprint.agent_fence(),
            blueprint.proxy_fence(),
            blueprint.service(),
            self._claim(blueprint),
            blueprint.files(seeds.fitted(seeds.without_view(self.seed(instance, launch)))),
            blueprint.proxy(),
            blueprint.agent([fingerprint(launch)], resources.agent_size(launch.memory_mb, self._memory_limit_mb)),
        ]
