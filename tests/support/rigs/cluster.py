"""A Kubernetes cluster of one node, a registry, and Docker to build with.

KUBECONFIG is a user with the `edit` role in one namespace, which enforces the `restricted` Pod Security level, and no
other rights. PORTSIDE_TEST_ADMIN_KUBECONFIG may do anything. There is no cluster DNS. NetworkPolicies are accepted and
have no effect, unless a test uses `kube_firewall.enforced`.
"""

import json
import os
import signal
import sys
from contextlib import contextmanager

from tests.support.rigs import DATA, docker, kube_api, kube_programs, kube_sysctls, kube_volumes
from tests.support.rigs.kube_api import (
    NAMESPACE,
    NODE,
    NODE_ADDRESS,
    PODS,
    PORT,
    REGISTRY,
    SERVICES,
    USER,
    USERS_ADDRESS,
)
from tests.support.rigs.kube_config import BRIDGE
from tests.support.rigs.rig import RigError

FOLDER = DATA / "cluster"
ADMIN = FOLDER / "admin.kubeconfig"
KUBECTL = ["kubectl", f"--kubeconfig={ADMIN}", f"--cache-dir={FOLDER}/kubectl"]
KUBELET_HEALTH = "http://127.0.0.1:10248/healthz"
PROXY_HEALTH = "http://127.0.0.1:10256/healthz"


def prepare():
    kube_programs.install()
    kube_sysctls.fail_at_exit_if_moved()


def start(rig):
    before = kube_sysctls.read()
    FOLDER.mkdir()
    kube_api.make_credentials(FOLDER)
    rig.offer(kube_programs.BIN / "kubectl")
    _lay_network(rig)
    _power_on(rig)
    _start_registry(rig)
    # Docker's own rules would drop what pods send to one another.
    docker.start(rig, "--iptables=false")
    _wait_for_node(rig)
    _furnish(rig)
    if complaint := kube_sysctls.complaint(before):
        raise RigError(complaint)
    rig.export(KUBECONFIG=FOLDER / "user.kubeconfig", PORTSIDE_REGISTRY=f"{REGISTRY}/team")
    rig.environment["PORTSIDE_TEST_ADMIN_KUBECONFIG"] = str(ADMIN)


def reboot(rig):
    """Cut the power to the node, control plane included. The registry and the builder are elsewhere."""
    # unshare ignores the signal, and ends once every process of the node has.
    os.killpg(rig.daemons["node"].pid, signal.SIGTERM)
    rig.daemons["node"].wait(120)
    _power_on(rig)
    _wait_for_node(rig)


@contextmanager
def unreachable(rig):
    """Refuse the user's new connections to the API server. The cluster itself, and the admin, go on."""
    rule = f"OUTPUT -d {USERS_ADDRESS} -p tcp --dport {PORT} --syn -j REJECT --reject-with tcp-reset".split()
    rig.run("iptables", "--wait", "--insert", *rule)
    try:
        yield
    finally:
        rig.run("iptables", "--wait", "--delete", *rule)


def _lay_network(rig):
    # A bridge that is given no hardware address takes a new one as pods come and go, and then the others lose it.
    rig.run("ip", "link", "add", BRIDGE, "address", "02:00:0a:63:00:01", "type", "bridge")
    rig.run("ip", "address", "add", f"{NODE_ADDRESS}/{PODS.partition('/')[2]}", "dev", BRIDGE)
    rig.run("ip", "link", "set", BRIDGE, "up")
    rig.run("ip", "route", "add", SERVICES, "dev", BRIDGE)


def _power_on(rig):
    apart = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    rig.start("node", *apart, sys.executable, "-m", "tests.support.rigs.kube_node", FOLDER)


def _wait_for_node(rig):
    for url in (KUBELET_HEALTH, PROXY_HEALTH):
        rig.wait_for("node", "curl", "--fail", "--silent", "--show-error", url, seconds=240)
    rig.wait_for("node", *KUBECTL, "wait", "--for=condition=Ready", "--timeout=5s", f"node/{NODE}")


def _start_registry(rig):
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(FOLDER / "registry")}},
        "http": {"addr": REGISTRY},
    }
    (FOLDER / "registry.yml").write_text(json.dumps(settings))
    rig.start("registry", "docker-registry", "serve", FOLDER / "registry.yml")
    rig.wait_for("registry", "curl", "--fail", "--silent", "--show-error", f"http://{REGISTRY}/v2/")


def _furnish(rig):
    api = kube_api.Api(ADMIN)
    rbac = "rbac.authorization.k8s.io"
    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    binding = {
        "metadata": {"name": USER},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": USER}],
    }
    api.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": levels}})
    api.call("POST", f"/apis/{rbac}/v1/namespaces/{NAMESPACE}/rolebindings", binding)
    api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", kube_volumes.STORAGE_CLASS)
    # Controllers make the account that pods need, and fill the role with its rules.
    rig.wait_for("node", *KUBECTL, "get", "serviceaccount", "default")
    rig.wait_for("node", *KUBECTL, "auth", "can-i", "create", "pods", f"--as={USER}")
