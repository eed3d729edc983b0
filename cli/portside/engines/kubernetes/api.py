"""Calls to one namespace of the API server, with objects as plain data."""

import contextlib
import json
import shlex
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2 as httpx
from lightkube.core.exceptions import ConfigError

from portside import debug
from portside.engines.kubernetes import kubeconfig
from portside.engines.kubernetes.manifests import KubeObject
from portside.errors import EngineUnreachable, Failure
from portside.redact import redact

# Each kind's API group and plural.
KINDS = {
    "StatefulSet": ("apps", "statefulsets"),
    "Pod": ("", "pods"),
    "Service": ("", "services"),
    "Secret": ("", "secrets"),
    "ConfigMap": ("", "configmaps"),
    "PersistentVolumeClaim": ("", "persistentvolumeclaims"),
    "NetworkPolicy": ("networking.k8s.io", "networkpolicies"),
    "Event": ("", "events"),
    "LimitRange": ("", "limitranges"),
    "ResourceQuota": ("", "resourcequotas"),
}
_RETRY_SECONDS = 10


class ApiError(Failure):
    """The API server refused a request, or failed to serve it."""

    def __init__(self, status: int, detail: str) -> None:
        summary = "The cluster refused a request."
        remedy = "Correct that in the cluster or in Portside's variables, then try again."
        if status == 500:
            summary, remedy = (
                "The cluster could not serve a request.",
                "Try again. If it lasts, tell its administrator.",
            )
        elif status == 403 and "cannot" in detail:
            remedy = "Ask its administrator for the Role in docs/guides/run-on-kubernetes.md."
        super().__init__(summary, remedy, detail=detail)
        self.status = status


class ApiServerError(ApiError, EngineUnreachable):
    """A 500, as while etcd elects a leader. It says nothing about the request, so it is no reason to end a sandbox."""


@contextlib.contextmanager
def ignore_status(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class KubeApi:
    def __init__(self, cluster: kubeconfig.ClusterConfig, namespace: str) -> None:
        self.namespace = namespace
        self.context = cluster.config.context_name
        self._client = kubeconfig.build_client(cluster)
        self._extensions = {"sni_hostname": cluster.server_name} if cluster.server_name else {}
        self._clock_skew = 0.0

    def now(self) -> float:
        """Return the time by the cluster's clock, to about a second."""
        return time.time() + self._clock_skew

    def format_kubectl(self, *arguments: str) -> str:
        return shlex.join(["kubectl", "--context", self.context, "-n", self.namespace, *arguments])

    def path(self, kind: str, name: str = "") -> str:
        group, plural = KINDS[kind]
        root = f"/apis/{group}/v1" if group else "/api/v1"
        return f"{root}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request, and retry while the server is busy. The body is read unless the connection was upgraded."""
        response = self._send_once(method, path, options)
        deadline = time.monotonic() + _RETRY_SECONDS
        while (pause := _retry_after(response)) is not None and time.monotonic() + pause < deadline:
            time.sleep(pause)
            response = self._send_once(method, path, options)
        if response.status_code < 300:
            return response
        reason = _read_message(response)
        if response.status_code == 401:
            summary = f"The cluster of context {self.context!r} does not accept your credentials."
            remedy = "Sign in to it again, and check that `kubectl get pods` works."
            raise EngineUnreachable(summary, remedy)
        if response.status_code in (408, 429) or response.status_code > 500:
            raise self._unreachable_error(reason)
        raise (ApiServerError if response.status_code == 500 else ApiError)(response.status_code, reason)

    def _send_once(self, method: str, path: str, options: Mapping[str, Any]) -> httpx.Response:
        try:
            request = self._client.build_request(method, path, extensions=self._extensions, **options)
            started = time.monotonic()
            response = self._client.send(request, stream=True)
            debug.log(f"HTTP {method} {request.url.host}: {response.status_code} in {time.monotonic() - started:.2f} s")
            if response.status_code != 101:
                with contextlib.closing(response):
                    response.read()
        except (httpx.HTTPError, ConfigError) as error:
            raise self._unreachable_error(str(error) or type(error).__name__) from None
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            self._clock_skew = parsedate_to_datetime(response.headers["Date"]).timestamp() - time.time()
        return response

    def _unreachable_error(self, message: str) -> EngineUnreachable:
        summary = f"The cluster of context {self.context!r} does not answer."
        remedy = "Check your connection to it, as with `kubectl get pods`, then try again."
        return EngineUnreachable(summary, remedy, detail=redact(message))

    def request_json(self, method: str, path: str, **options: Any) -> KubeObject:
        try:
            return dict(self.send(method, path, **options).json())
        except (ValueError, TypeError):
            raise self._unreachable_error("The server at that address is not a Kubernetes API server.") from None

    def get(self, kind: str, name: str) -> KubeObject | None:
        with ignore_status(404):
            return self.request_json("GET", self.path(kind, name))
        return None

    def find(self, kind: str, labels: Mapping[str, str], fields: str = "") -> list[KubeObject]:
        query = {"labelSelector": ",".join(map("=".join, labels.items())), "fieldSelector": fields}
        items = self.request_json("GET", self.path(kind), params=query)["items"]
        return [item | {"kind": kind} for item in items or []]

    def apply(self, manifest: KubeObject) -> KubeObject:
        """Create or update the object. Fields that Portside applied earlier and this manifest omits are removed."""
        return self.request_json(
            "PATCH",
            self.path(manifest["kind"], manifest["metadata"]["name"]),
            params={"fieldManager": "portside", "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            # The server parses the body as YAML, which has no surrogate pairs.
            content=json.dumps(manifest, ensure_ascii=False).encode(),
        )

    def delete(self, resource: KubeObject, grace: int | None = None) -> None:
        """Delete this object, but not another that has since taken its name."""
        options = {"preconditions": {"uid": resource["metadata"]["uid"]}, "gracePeriodSeconds": grace}
        with ignore_status(404, 409):
            self.send("DELETE", self.path(resource["kind"], resource["metadata"]["name"]), json=options)

    def is_allowed(self, verb: str, group: str, resource: str) -> bool:
        plural, _, part = resource.partition("/")
        asked = {"namespace": self.namespace, "verb": verb, "group": group, "resource": plural, "subresource": part}
        review = {"spec": {"resourceAttributes": asked}}
        answer = self.request_json("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
        return bool(answer["status"]["allowed"])


def _retry_after(response: httpx.Response) -> float | None:
    """Return the seconds to wait before a retry, if any. API Priority and Fairness defers requests in normal use."""
    seconds = response.headers.get("Retry-After", "")
    busy = response.status_code == 429 or response.status_code >= 500
    return max(float(seconds), 0.1) if busy and seconds.isdecimal() else None


def _read_message(response: httpx.Response) -> str:
    try:
        reason = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        reason = response.text or f"HTTP {response.status_code}"
    return " ".join(redact(reason).split())[:600]
