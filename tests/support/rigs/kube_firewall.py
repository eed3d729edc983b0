"""Makes NetworkPolicies take effect for a while, as a cluster's network plugin would."""

import os
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import ip_network
from pathlib import Path

from tests.support.rigs.kube_api import NAMESPACE, NODE_ADDRESS, PODS, Api

# For each direction: the key that names a rule's peers, and iptables' flags for the pod and for the peer.
DIRECTIONS = {"Egress": ("to", "-s", "-d"), "Ingress": ("from", "-d", "-s")}
NAMESPACE_OBJECT = {"metadata": {"labels": {"kubernetes.io/metadata.name": NAMESPACE}}}


@contextmanager
def enforced(labels=None):
    """Enforce the namespace's policies on the pods that have these labels, or on all, present and to come.

    Open connections stay open. A new pod has no traffic until the API gives its address, so it cannot slip through.
    """
    api = Api(Path(os.environ["PORTSIDE_TEST_ADMIN_KUBECONFIG"]))
    chain = f"FENCE-{secrets.token_hex(4)}"
    chains = [f":{name} - [0:0]" for name in (chain, *(f"{chain}-{direction}" for direction in DIRECTIONS))]
    over = threading.Event()

    def follow(applied):
        while not over.wait(0.2):
            if (wanted := _rules(api, chain, labels or {})) != applied:
                _apply(*chains, *(applied := wanted))

    first = _rules(api, chain, labels or {})
    _apply(*chains, *first, f"-I INPUT -j {chain}", f"-I FORWARD -j {chain}")
    try:
        with ThreadPoolExecutor() as pool:
            following = pool.submit(follow, first)
            try:
                yield
            finally:
                over.set()
            following.result()
    finally:
        removals = [f"-X {line[1:].split()[0]}" for line in chains]
        _apply(*chains, f"-D INPUT -j {chain}", f"-D FORWARD -j {chain}", *removals)


def _apply(*lines):
    text = "\n".join(["*filter", *lines, "COMMIT", ""])
    subprocess.run(["iptables-restore", "--wait", "--noflush"], input=text, text=True, check=True)


def _rules(api, chain, labels):
    everything = api.get(f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]
    pods = [pod for pod in everything if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")]
    policies = api.get(f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies")["items"]
    lines = [f"-A {chain} -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN"]
    for direction, (peers, own, other) in DIRECTIONS.items():
        rules = [f"{own} {NODE_ADDRESS} -j RETURN"]
        for pod in pods:
            it = f"{own} {pod['status']['podIP']}"
            binding = [
                spec
                for spec in (policy["spec"] for policy in policies)
                if direction in spec["policyTypes"] and _selects(spec["podSelector"], pod)
                if _selects({"matchLabels": labels}, pod)
            ]
            for rule in (rule for spec in binding for rule in spec.get(direction.lower(), [])):
                for address in _addresses(rule.get(peers), pods):
                    rules += [f"{it} {other} {address} {port} -j RETURN" for port in _ports(rule.get("ports"))]
            rules.append(f"{it} -j {'DROP' if binding else 'RETURN'}")
        rules.append(f"{own} {PODS} -j DROP")
        lines += [f"-A {chain} -j {chain}-{direction}", *(f"-A {chain}-{direction} {rule}" for rule in rules)]
    return lines


def _selects(selector, pod):
    labels = pod["metadata"].get("labels", {})

    def holds(key, operator, values=()):
        found = labels.get(key) in values if operator in ("In", "NotIn") else key in labels
        return found == (operator in ("In", "Exists"))

    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(holds(**one) for one in expressions)


def _addresses(peers, pods):
    for peer in peers or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]:
        if block := peer.get("ipBlock"):
            networks = [network for network in [ip_network(block["cidr"], strict=False)] if network.version == 4]
            for hole in map(ip_network, block.get("except", [])):
                kept = [network for network in networks if not network.subnet_of(hole)]
                networks = [
                    part
                    for whole in kept
                    for part in (whole.address_exclude(hole) if whole.overlaps(hole) else [whole])
                ]
            yield from networks
        elif _selects(peer.get("namespaceSelector", {}), NAMESPACE_OBJECT):
            yield from (pod["status"]["podIP"] for pod in pods if _selects(peer.get("podSelector", {}), pod))


def _ports(ports):
    if not ports:
        yield ""
    for one in ports or []:
        if isinstance(port := one.get("port"), str):
            raise NotImplementedError(f"The rig's firewall knows ports by number only, and a policy names {port!r}")
        yield f"-p {one['protocol'].lower()}" + (f" --dport {port}:{one.get('endPort', port)}" if port else "")
