"""Checks that the rig's cluster behaves as the contract suite assumes.

Run it after changing the rig: `scripts/test --engine kubernetes tests/engines/kubernetes/rig_checks.py`.
"""

import json
import os
import secrets
import socket
import subprocess
import time

import pytest

from tests.support import rigs
from tests.support.rigs import kube_firewall
from tests.support.rigs.cluster import FOLDER

PORT = 8000
DIAL = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 3)"


def kubectl(*arguments, text=None, check=True):
    done = subprocess.run(["kubectl", *map(str, arguments)], input=text, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


def eventually(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def reaches(pod, address, port=PORT):
    done = kubectl("exec", pod, "--", "python3", "-c", DIAL, address, port, check=False)
    assert not done.returncode or "Traceback" in done.stderr, done.stderr
    return not done.returncode


class Resources:
    def __init__(self, image):
        self.image = image
        self.mark = f"check-{secrets.token_hex(3)}"

    def make(self, kind, name, spec, version="v1"):
        metadata = {"name": f"{self.mark}-{name}", "labels": {"check": self.mark, "name": name}}
        body = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
        kubectl("apply", "--server-side", "-f-", text=json.dumps(body))
        return metadata["name"]

    def claim(self):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        return self.make("PersistentVolumeClaim", "home", spec)

    def pod(self, name, claim=None):
        container = {
            "name": "main",
            "image": self.image,
            "command": ["python3", "-um", "http.server", str(PORT)],
            "volumeMounts": [{"name": "home", "mountPath": "/home"}],
            "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "containers": [container],
            "volumes": [{"name": "home"} | ({"persistentVolumeClaim": {"claimName": claim}} if claim else {})],
            "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": 1,
        }
        pod = self.make("Pod", name, spec)
        kubectl("wait", "--for=condition=Ready", "--timeout=180s", f"pod/{pod}")
        return pod

    def service(self, name):
        spec = {"selector": {"check": self.mark, "name": name}, "ports": [{"port": PORT}]}
        return kubectl("get", "service", self.make("Service", name, spec), "-ojsonpath={.spec.clusterIP}").stdout

    def remove(self):
        kubectl("delete", "pods,services,networkpolicies,persistentvolumeclaims", f"--selector=check={self.mark}")


@pytest.fixture(scope="module")
def image():
    name = f"{os.environ['PORTSIDE_REGISTRY']}/check:1"
    subprocess.run(["docker", "tag", os.environ["PORTSIDE_BASE_IMAGE"], name], check=True)
    subprocess.run(["docker", "push", "--quiet", name], check=True)
    return name


@pytest.fixture
def resources(image):
    resources = Resources(image)
    yield resources
    resources.remove()


@pytest.fixture
def stand_in():
    with socket.create_server((os.environ["PORTSIDE_TEST_ADDRESS"], 0)) as listener:
        yield listener.getsockname()


def test_the_user_has_one_restricted_namespace(image):
    for request in (["nodes"], ["storageclasses"], ["pods", "--namespace=default"]):
        assert "Forbidden" in kubectl("get", *request, check=False).stderr
    assert 'PodSecurity "restricted' in kubectl("run", "plain", f"--image={image}", check=False).stderr


def test_a_claim_outlives_its_pod_and_comes_back_empty(resources):
    pod = resources.pod("a", claim := resources.claim())
    kubectl("exec", "-i", pod, "--", "tee", "/home/note", text="kept")
    kubectl("delete", "pod", pod)
    assert kubectl("exec", resources.pod("a", claim), "--", "cat", "/home/note").stdout == "kept"
    assert "Serving HTTP" in kubectl("logs", pod).stdout
    folder = FOLDER / "volumes" / kubectl("get", "pvc", claim, "-ojsonpath={.spec.volumeName}").stdout
    assert folder.is_dir()
    resources.remove()
    assert kubectl("exec", resources.pod("a", resources.claim()), "--", "ls", "-A", "/home").stdout == ""
    eventually(lambda: not folder.exists())


def test_a_policy_binds_only_while_it_is_enforced(resources, stand_in):
    agent, proxy = resources.pod("agent"), resources.pod("proxy")
    to_agent, to_proxy = resources.service("agent"), resources.service("proxy")
    only_proxy = {"to": [{"podSelector": {"matchLabels": {"name": "proxy"}}}], "ports": [{"port": PORT}]}
    policy = {
        "podSelector": {"matchLabels": {"check": resources.mark, "name": "agent"}},
        "policyTypes": ["Ingress", "Egress"],
        "egress": [only_proxy],
    }
    resources.make("NetworkPolicy", "policy", policy, "networking.k8s.io/v1")
    eventually(lambda: reaches(agent, to_proxy) and reaches(proxy, to_agent))
    assert reaches(agent, *stand_in)
    with kube_firewall.enforced({"check": resources.mark}):
        assert reaches(agent, to_proxy)
        assert reaches(proxy, *stand_in)
        assert not reaches(agent, *stand_in)
        assert not reaches(proxy, to_agent)
        assert reaches(resources.pod("late"), to_proxy)
    with kube_firewall.enforced({"check": "another"}):
        assert reaches(agent, *stand_in)


def test_the_api_can_be_out_of_reach():
    with rigs.unreachable():
        assert "refused" in kubectl("get", "pods", check=False).stderr
    kubectl("get", "pods")


def test_pods_volumes_and_services_come_back_after_a_reboot(resources):
    pod, address = resources.pod("a", resources.claim()), resources.service("a")
    kubectl("exec", pod, "--", "touch", "/home/kept", "/tmp/lost")
    rigs.reboot()
    eventually(lambda: kubectl("exec", pod, "--", "ls", "/home", check=False).stdout == "kept\n")
    assert kubectl("exec", pod, "--", "ls", "/tmp").stdout == ""
    eventually(lambda: reaches(pod, address))
