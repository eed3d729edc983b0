"""The user's kubeconfig, read as kubectl reads it, and the HTTP client that it describes."""

import json
import os
import ssl
import subprocess
import threading
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2 as httpx
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.kubeconfig import KubeConfig, SingleConfig
from lightkube.config.models import User, UserExec
from lightkube.core.exceptions import ConfigError

from portside.errors import EngineUnreachable, UsageError
from portside.files import read_text
from portside.parsing import documents, pasted
from portside.redact import redact, register_secret

TIMEOUT = httpx.Timeout(15, connect=5)
_PLUGIN_TIMEOUT = 30
_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SHAPE_ERRORS = (ValueError, TypeError, KeyError, AttributeError)
_UNREADABLE = "The kubeconfig cannot be read."
_ASK_KUBECTL = "See what `kubectl config view` says of it."


@dataclass(frozen=True)
class ClusterConfig:
    config: SingleConfig
    # lightkube does not read the settings below.
    proxy_url: str
    server_name: str
    impersonation: tuple[tuple[str, str], ...]


def read(paths: str, context: str) -> ClusterConfig:
    """Read the files in `paths`, a list like KUBECONFIG. The first file to define a name wins."""
    files = [Path(path) for path in paths.split(os.pathsep) if path and Path(path).is_file()]
    where = f"Portside looked at {paths}."
    if not files:
        raise EngineUnreachable("There is no kubeconfig.", "Make one, or name yours in KUBECONFIG.", detail=where)
    named: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    try:
        for file in files:
            current = _add_file(named, file)
            context = context or current
        if context not in named["contexts"]:
            problem = f"has no context {context!r}" if context else "has no current context"
            detail = f"Its contexts: {', '.join(map(str, named['contexts'])) or 'none'}. {where}"
            remedy = "Add the context, or name another in PORTSIDE_KUBE_CONTEXT."
            raise EngineUnreachable(f"The kubeconfig {problem}.", remedy, detail=detail)
        return _select_context(named, context)
    except _SHAPE_ERRORS:
        # The error's message is dropped, since it could quote the file, which holds credentials.
        detail = f"The context {context!r}, its cluster or its user is missing or incomplete. {where}"
        raise EngineUnreachable(_UNREADABLE, _ASK_KUBECTL, detail=detail) from None


def _add_file(named: dict[str, dict[str, Any]], file: Path) -> str:
    """Add the file's entries, and return its current context."""
    keys: list[str | int] = []
    try:
        text = read_text(file)
        document = pasted.parse_yaml(text) or {}
        for section, key in _SECTIONS.items():
            keys = [section]
            for index, entry in enumerate(document.get(section) or []):
                keys = [section, index]
                named[section].setdefault(entry["name"], _resolve_paths(entry.get(key) or {}, file.parent))
        return str(document.get("current-context") or "")
    except UsageError as error:
        raise EngineUnreachable(_UNREADABLE, error.remedy, detail=error.detail) from None
    except documents.ParseError as error:
        raise EngineUnreachable(_UNREADABLE, error.remedy, detail=f"{file} {error.reason}.") from None
    except _SHAPE_ERRORS:
        detail = f"{file} does not have the form of a kubeconfig at line {_find_line(text, keys)}."
        raise EngineUnreachable(_UNREADABLE, _ASK_KUBECTL, detail=detail) from None


def _find_line(text: str, keys: list[str | int]) -> int:
    """Return the line of the deepest value on the way to `keys`."""
    node = documents.parse_yaml(text, as_nodes=True)
    for key in keys:
        if node.id == "mapping":
            node = next((value for name, value in node.value if name.value == key), node)
        elif node.id == "sequence" and isinstance(key, int):
            node = node.value[key]
    return int(node.start_mark.line) + 1


def _resolve_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Resolve the entry's paths, which are relative to the file that names them."""
    entry |= {key: str(folder / entry[key]) for key in _PATH_KEYS if entry.get(key)}
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        entry["exec"]["command"] = str(folder / entry["exec"]["command"])
    return entry


def _select_context(named: dict[str, dict[str, Any]], name: str) -> ClusterConfig:
    context = named["contexts"][name]
    cluster, user = named["clusters"][context["cluster"]], context.get("user")
    details = named["users"][user] if user else {}
    document = {
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": context["cluster"], "cluster": cluster}],
        "users": [{"name": user, "user": details}] if user else [],
    }
    config = KubeConfig.from_dict(document).get(name)
    assert config
    roles = [("User", details.get("as")), ("Uid", details.get("as-uid"))]
    roles += [("Group", group) for group in details.get("as-groups") or []]
    impersonation = tuple((f"Impersonate-{what}", str(value)) for what, value in roles if value)
    return ClusterConfig(config, cluster.get("proxy-url", ""), cluster.get("tls-server-name", ""), impersonation)


def build_client(cluster: ClusterConfig) -> httpx.Client:
    """Build the HTTP client. It ignores proxy variables, since the supervisor does not have them."""
    config = cluster.config
    user = config.user or User()
    try:
        tls = verify_cluster(config.cluster, user, config.abs_file, trust_env=False)
        # Python 3.13 turns this on. kubectl accepts a CA with no key usage, as MicroK8s and older EKS clusters have.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return httpx.Client(
            base_url=config.cluster.server,
            verify=tls,
            auth=_ExecAuth(user.exec) if user.exec and not (user.token or user.token_file) else user_auth(user),
            headers=cluster.impersonation,
            proxy=cluster.proxy_url or None,
            timeout=TIMEOUT,
            # Each open exec holds a connection.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=4),
            trust_env=False,
        )
    except (OSError, ValueError, ImportError, ConfigError, httpx.InvalidURL) as error:
        summary = f"The context {config.context_name!r} cannot be used."
        remedy = "Check its server, certificates and credentials in the kubeconfig."
        raise EngineUnreachable(summary, remedy, detail=redact(str(error))) from None


class _ExecAuth(httpx.Auth):
    """Runs a credential plugin. lightkube's own runner refuses API version v1, and has no timeout."""

    def __init__(self, plugin: UserExec) -> None:
        self._plugin = plugin
        self._token = ""
        self._lock = threading.Lock()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = f"Bearer {(token := self._get_token(''))}"
        if (yield request).status_code == 401:
            request.headers["Authorization"] = f"Bearer {self._get_token(token)}"
            yield request

    def _get_token(self, rejected: str) -> str:
        with self._lock:
            if self._token == rejected:
                self._token = register_secret(self._run())
            return self._token

    def _run(self) -> str:
        plugin = self._plugin
        question = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        variables = {variable.name: variable.value for variable in plugin.env or []}
        try:
            done = subprocess.run(
                [plugin.command, *(plugin.args or [])],
                env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(question)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_TIMEOUT,
            )
            if not done.returncode:
                return str(json.loads(done.stdout)["status"]["token"])
            reason = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])
        except OSError as error:
            reason = error.strerror or ""
        except subprocess.TimeoutExpired:
            reason = f"it gave no answer in {_PLUGIN_TIMEOUT} seconds"
        except (ValueError, KeyError, TypeError):
            reason = "it printed no token"
        summary = "The kubeconfig's credential plugin failed."
        remedy = "Sign in to the cluster again, and check that `kubectl get pods` works."
        raise EngineUnreachable(summary, remedy, detail=f"{plugin.command}: {redact(reason)}")
