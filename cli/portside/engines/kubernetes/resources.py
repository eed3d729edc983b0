"""Manages one sandbox's objects in the cluster. An object that lacks the sandbox's labels is never touched."""

import time
from collections.abc import Iterator

from portside.engines import image_layout
from portside.engines.kubernetes.api import KubeApi, ignore_status
from portside.engines.kubernetes.manifests import KubeObject, ManifestBuilder, get_spec_hash
from portside.errors import Failure

_DELETE_TIMEOUT = image_layout.STOP_TIMEOUT + 60


def poll_ticks(timeout: float) -> Iterator[None]:
    """Yield until the timeout, with pauses that grow from 0.1 to 2 seconds."""
    began = time.monotonic()
    yield
    while (passed := time.monotonic() - began) < timeout:
        time.sleep(min(0.1 + passed / 50, 2))
        yield


class SandboxResources:
    def __init__(self, api: KubeApi, builder: ManifestBuilder) -> None:
        self.api, self.builder = api, builder

    def _is_owned(self, resource: KubeObject) -> bool:
        return bool(self.builder.owner_labels.items() <= resource["metadata"].get("labels", {}).items())

    def get_by_name(self, kind: str, name: str) -> KubeObject | None:
        found = self.api.get(kind, name)
        return found if found and self._is_owned(found) else None

    def get(self, kind: str, part: str) -> KubeObject | None:
        return self.get_by_name(kind, self.builder.name(part))

    def get_pod(self, role: str) -> KubeObject | None:
        return self.get_by_name("Pod", self.builder.pod_name(role))

    def _check_name(self, kind: str, name: str) -> KubeObject | None:
        found = self.api.get(kind, name)
        if found and not self._is_owned(found):
            summary = f"The namespace {self.api.namespace} has a {kind} named {name} that is not this sandbox's."
            remedy = "Portside has left it alone. Remove it, or use another namespace."
            raise Failure(summary, remedy)
        return found

    def _get_existing(self, manifest: KubeObject) -> KubeObject | None:
        """Return the object that has the manifest's name. If it is being deleted, wait for that and return None."""
        found = self._check_name(manifest["kind"], manifest["metadata"]["name"])
        if found and found["metadata"].get("deletionTimestamp"):
            self._delete_and_wait(found["kind"], found["metadata"]["name"])
            return None
        return found

    def apply(self, manifest: KubeObject) -> KubeObject:
        self._get_existing(manifest)
        return self.api.apply(manifest)

    def get_or_create(self, manifest: KubeObject) -> KubeObject:
        return self._get_existing(manifest) or self.api.apply(manifest)

    def roll_out(self, role: str, manifest: KubeObject) -> None:
        """Apply a StatefulSet, and return once no pod of an earlier revision is left."""
        self._check_name("Pod", self.builder.pod_name(role))
        owner = self.apply(manifest)
        for _ in poll_ticks(_DELETE_TIMEOUT):
            if not (pod := self.get_pod(role)) or _is_current(pod, owner):
                return
            # Some releases of Kubernetes never replace a pod that is not ready.
            self._delete(pod)
        raise self._timeout_error("Pod", self.builder.pod_name(role))

    def stop(self, role: str) -> None:
        self.delete("StatefulSet", role)
        self._delete_and_wait("Pod", self.builder.pod_name(role))

    def delete(self, kind: str, part: str) -> None:
        if found := self.get(kind, part):
            self._delete(found)

    def delete_all(self, kind: str) -> None:
        """Delete the sandbox's objects of this kind, and wait until they are gone."""
        found = self.api.find(kind, self.builder.owner_labels)
        for each in found:
            self._delete(each)
        for each in found:
            self._delete_and_wait(kind, each["metadata"]["name"])

    def _delete_and_wait(self, kind: str, name: str) -> None:
        for _ in poll_ticks(_DELETE_TIMEOUT):
            if not (found := self.get_by_name(kind, name)):
                return
            self._delete(found)
        raise self._timeout_error(kind, name)

    def _delete(self, resource: KubeObject) -> None:
        """Delete gracefully, since a forced delete frees a pod's name while the pod may still run."""
        if not resource["metadata"].get("deletionTimestamp"):
            self.api.delete(resource)

    def _timeout_error(self, kind: str, name: str) -> Failure:
        summary = f"The {kind} {name} was not deleted within {_DELETE_TIMEOUT} seconds. Its node may be down."
        remedy = f"See `{self.api.format_kubectl('describe', kind.lower(), name)}`, then try again."
        return Failure(summary, remedy)

    def try_update(self, current: KubeObject, manifest: KubeObject) -> bool:
        """Apply the manifest and return True, unless the object has changed since `current` was read."""
        manifest["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"]
        with ignore_status(409):
            self.api.apply(manifest)
            return True
        return False


def _is_current(pod: KubeObject, owner: KubeObject) -> bool:
    metadata = pod["metadata"]
    # The pod of a deleted StatefulSet is about to be deleted too.
    is_orphan = any(each["uid"] != owner["metadata"]["uid"] for each in metadata.get("ownerReferences", []))
    is_ending = is_orphan or metadata.get("deletionTimestamp")
    return not is_ending and get_spec_hash(pod) == get_spec_hash(owner["spec"]["template"])
