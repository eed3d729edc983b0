"""Calls to one namespace of the API server, with objects as plain data."""

import contextlib
import json
import shlex
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2 as httpx
from lightkube.core.exceptions import ConfigError

from portside.engines.kubernetes import kubeconfig
from portside.engines.kubernetes.objects import Object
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


class Refused(Failure):
    """The API server answered, and said no."""

    def __init__(self, status: int, words: str) -> None:
        lacks_rights = status == 403 and "cannot" in words
        super().__init__(
            f"The cluster refused a request:\n  {words}",
            "Ask its administrator for the Role in docs/engines/kubernetes.md."
            if lacks_rights
            else "Correct that in the cluster or in the PORTSIDE_* variables, then try again.",
        )
        self.status = status
        self.words = words


class Faltered(Refused, EngineUnreachable):
    """A 500, as while etcd elects a leader. It says nothing of the request, so it is no reason to end a sandbox."""

    def __init__(self, status: int, words: str) -> None:
        super().__init__(status, words)
        self.message = f"The cluster could not serve a request:\n  {words}"
        self.remedy = "Try again. If it lasts, tell its administrator."


class Api:
    def __init__(self, access: kubeconfig.Access, namespace: str) -> None:
        self.namespace = namespace
        self.context = access.config.context_name
        self._client = kubeconfig.client(access)
        self._extensions = {"sni_hostname": access.server_name} if access.server_name else {}
        self._clock_lead = 0.0

    def now(self) -> float:
        """By the cluster's clock, to about a second."""
        return time.time() + self._clock_lead

    def kubectl(self, *arguments: str) -> str:
        """A command for the user to run."""
        return shlex.join(["kubectl", "--context", self.context, "-n", self.namespace, *arguments])

    def path(self, kind: str, name: str = "") -> str:
        group, plural = KINDS[kind]
        root = f"/apis/{group}/v1" if group else "/api/v1"
        return f"{root}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def send(self, method: str, path: str, **details: Any) -> httpx.Response:
        """The body is read, unless the connection was upgraded."""
        response = self._exchange(method, path, details)
        deadline = time.monotonic() + _RETRY_SECONDS
        while (pause := _retry_after(response)) is not None and time.monotonic() + pause < deadline:
            time.sleep(pause)
            response = self._exchange(method, path, details)
        if response.status_code < 300:
            return response
        words = _words(response)
        if response.status_code == 401:
            raise EngineUnreachable(
                f"The cluster of context {self.context!r} does not accept your credentials.",
                "Sign in to it again, and check that `kubectl get pods` works.",
            )
        if response.status_code in (408, 429) or response.status_code > 500:
            raise self._unreachable(words)
        raise (Faltered if response.status_code == 500 else Refused)(response.status_code, words)

    def _exchange(self, method: str, path: str, details: Mapping[str, Any]) -> httpx.Response:
        try:
            request = self._client.build_request(method, path, extensions=self._extensions, **details)
            response = self._client.send(request, stream=True)
            if response.status_code != 101:
                with contextlib.closing(response):
                    response.read()
        except (httpx.HTTPError, ConfigError) as error:
            raise self._unreachable(str(error) or type(error).__name__) from None
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            self._clock_lead = parsedate_to_datetime(response.headers["Date"]).timestamp() - time.time()
        return response

    def _unreachable(self, words: str) -> EngineUnreachable:
        return EngineUnreachable(
            f"The cluster of context {self.context!r} does not answer:\n  {redact(words)}",
            "Check your connection to it, as with `kubectl get pods`, then try again.",
        )

    def document(self, method: str, path: str, **details: Any) -> Object:
        try:
            return dict(self.send(method, path, **details).json())
        except (ValueError, TypeError):
            raise self._unreachable("what answers there is not a Kubernetes API server") from None

    def get(self, kind: str, name: str) -> Object | None:
        try:
            return self.document("GET", self.path(kind, name))
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def find(self, kind: str, labels: Mapping[str, str], fields: str = "") -> list[Object]:
        selectors = {"labelSelector": ",".join(map("=".join, labels.items())), "fieldSelector": fields}
        return [
            item | {"kind": kind} for item in self.document("GET", self.path(kind), params=selectors)["items"] or []
        ]

    def apply(self, wanted: Object) -> Object:
        """Fields that Portside applied before, and now leaves out, are removed."""
        return self.document(
            "PATCH",
            self.path(wanted["kind"], wanted["metadata"]["name"]),
            params={"fieldManager": "portside", "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            # It is read as YAML, which has no surrogate pairs.
            content=json.dumps(wanted, ensure_ascii=False).encode(),
        )

    def delete(self, found: Object, grace: int | None = None) -> None:
        """That very object, and not one that has since taken its name."""
        options = {"preconditions": {"uid": found["metadata"]["uid"]}, "gracePeriodSeconds": grace}
        try:
            self.send("DELETE", self.path(found["kind"], found["metadata"]["name"]), json=options)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise

    def allows(self, verb: str, group: str, resource: str) -> bool:
        plural, _, part = resource.partition("/")
        asked = {"namespace": self.namespace, "verb": verb, "group": group, "resource": plural, "subresource": part}
        review = {"spec": {"resourceAttributes": asked}}
        answer = self.document("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
        return bool(answer["status"]["allowed"])


def _retry_after(response: httpx.Response) -> float | None:
    """Priority and Fairness turns requests away in ordinary use, and says when to come back."""
    seconds = response.headers.get("Retry-After", "")
    busy = response.status_code == 429 or response.status_code >= 500
    return max(float(seconds), 0.1) if busy and seconds.isdecimal() else None


def _words(response: httpx.Response) -> str:
    try:
        words = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        words = response.text or f"HTTP {response.status_code}"
    return " ".join(redact(words).split())[:600]
