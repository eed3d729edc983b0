"""The cluster's keys and users, and the rig's own client for its API."""

import json
import secrets
import ssl
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import trustme

NODE = "node"
NODE_ADDRESS = "10.99.0.1"
PODS = "10.99.0.0/24"
SERVICES = "10.96.0.0/24"
API_SERVICE = "10.96.0.1"
NAMESPACE = "agents"
USER = "developer"
PORT = 6443
# The cluster's own parts use the node's address, so that the users' way alone can be cut.
USERS_ADDRESS = "127.0.0.1"
REGISTRY = "127.0.0.1:5000"


def make_credentials(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("server", "accounts"):
        issued = authority.issue_cert(USERS_ADDRESS, NODE_ADDRESS, API_SERVICE, common_name=name)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    admin, user = secrets.token_hex(16), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{admin},admin,1,system:masters\n{user},{USER},2\n")
    _write_kubeconfig(folder / "admin.kubeconfig", "admin", admin, NODE_ADDRESS)
    _write_kubeconfig(folder / "user.kubeconfig", USER, user, USERS_ADDRESS)


def _write_kubeconfig(path, user, token, address):
    cluster = {"server": f"https://{address}:{PORT}", "certificate-authority": str(path.with_name("ca.pem"))}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "rig",
        "clusters": [{"name": "rig", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": user, "namespace": NAMESPACE}}],
    }
    path.write_text(json.dumps(config))
    path.chmod(0o600)


class Api:
    """Every failure is an OSError."""

    def __init__(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._server = cluster["server"]
        self._headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._opener = build_opener(ProxyHandler({}), HTTPSHandler(context=trust))

    def _open(self, method, path, body=None, timeout=30):
        data = None if body is None else json.dumps(body).encode()
        headers = self._headers | {"Content-Type": "application/json"}
        return self._opener.open(Request(self._server + path, data, headers, method=method), timeout=timeout)

    def call(self, method, path, body=None):
        with self._open(method, path, body) as response:
            return response.read()

    def get(self, path):
        return json.loads(self.call("GET", path))

    def watch(self, path):
        """Yields what exists as ADDED, then each change, until the server hangs up."""
        with self._open("GET", f"{path}{'&' if '?' in path else '?'}watch=1", timeout=None) as response:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]
