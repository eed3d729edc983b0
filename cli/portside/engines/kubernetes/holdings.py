"""One sandbox's objects in the cluster. An object without its labels is never read as its own, changed or deleted."""

import time
from collections.abc import Iterator

from portside.engines import layout
from portside.engines.kubernetes.api import Api, Refused
from portside.engines.kubernetes.objects import Blueprint, Object, stamp_of
from portside.errors import Failure

_GOING_SECONDS = layout.FLUSH_SECONDS + 60


def polls(seconds: float) -> Iterator[None]:
    """Often at first, then less and less."""
    began = time.monotonic()
    yield
    while (passed := time.monotonic() - began) < seconds:
        time.sleep(min(0.1 + passed / 50, 2))
        yield


class Holdings:
    def __init__(self, api: Api, blueprint: Blueprint) -> None:
        self.api, self.blueprint = api, blueprint

    def _is_ours(self, found: Object) -> bool:
        return bool(self.blueprint.mark.items() <= found["metadata"].get("labels", {}).items())

    def named(self, kind: str, name: str) -> Object | None:
        found = self.api.get(kind, name)
        return found if found and self._is_ours(found) else None

    def get(self, kind: str, part: str) -> Object | None:
        return self.named(kind, self.blueprint.name(part))

    def pod(self, role: str) -> Object | None:
        return self.named("Pod", self.blueprint.pod_name(role))

    def _claim_name(self, kind: str, name: str) -> Object | None:
        found = self.api.get(kind, name)
        if found and not self._is_ours(found):
            raise Failure(
                f"The namespace {self.api.namespace} has a {kind} named {name} that is not this sandbox's.",
                "Portside has left it alone. Remove it, or use another namespace.",
            )
        return found

    def _standing(self, wanted: Object) -> Object | None:
        """What has its name now. One that is being deleted is waited out."""
        found = self._claim_name(wanted["kind"], wanted["metadata"]["name"])
        if found and found["metadata"].get("deletionTimestamp"):
            self._see_off(found["kind"], found["metadata"]["name"])
            return None
        return found

    def apply(self, wanted: Object) -> Object:
        self._standing(wanted)
        return self.api.apply(wanted)

    def have(self, wanted: Object) -> Object:
        """Make it if there is none. One that is there stays as it is."""
        return self._standing(wanted) or self.api.apply(wanted)

    def run(self, role: str, wanted: Object) -> None:
        """Apply a StatefulSet, and return once no pod of an earlier revision is left."""
        self._claim_name("Pod", self.blueprint.pod_name(role))
        owner = self.apply(wanted)
        for _ in polls(_GOING_SECONDS):
            if not (pod := self.pod(role)) or _is_current(pod, owner):
                return
            # Some releases of Kubernetes never replace a pod that is not ready.
            self._delete(pod)
        raise self._lingering("Pod", self.blueprint.pod_name(role))

    def end(self, role: str) -> None:
        self.drop("StatefulSet", role)
        self._see_off("Pod", self.blueprint.pod_name(role))

    def drop(self, kind: str, part: str) -> None:
        if found := self.get(kind, part):
            self._delete(found)

    def clear(self, kind: str) -> None:
        """Delete all that it has of a kind, and wait until they are gone."""
        found = self.api.find(kind, self.blueprint.mark)
        for each in found:
            self._delete(each)
        for each in found:
            self._see_off(kind, each["metadata"]["name"])

    def _see_off(self, kind: str, name: str) -> None:
        for _ in polls(_GOING_SECONDS):
            if not (found := self.named(kind, name)):
                return
            self._delete(found)
        raise self._lingering(kind, name)

    def _delete(self, found: Object) -> None:
        """Never by force, which frees a pod's name while it may still run."""
        if not found["metadata"].get("deletionTimestamp"):
            self.api.delete(found)

    def _lingering(self, kind: str, name: str) -> Failure:
        return Failure(
            f"The {kind} {name} has not gone in {_GOING_SECONDS} seconds. Its node may be down.",
            f"See `{self.api.kubectl('describe', kind.lower(), name)}`, then try again.",
        )

    def revise(self, found: Object, wanted: Object) -> bool:
        """Apply it unless it has changed since it was read."""
        wanted["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
        try:
            self.api.apply(wanted)
        except Refused as refusal:
            if refusal.status == 409:
                return False
            raise
        return True


def _is_current(pod: Object, owner: Object) -> bool:
    metadata = pod["metadata"]
    # One of a StatefulSet that was deleted is about to follow it.
    doomed = any(each["uid"] != owner["metadata"]["uid"] for each in metadata.get("ownerReferences", []))
    return stamp_of(pod) == stamp_of(owner["spec"]["template"]) and not doomed and not metadata.get("deletionTimestamp")
