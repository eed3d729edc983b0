"""The command line and settings of each of the cluster's programs."""

import json

from tests.support.rigs.kube_api import NODE, NODE_ADDRESS, PODS, PORT, REGISTRY, SERVICES
from tests.support.rigs.kube_programs import BIN

BRIDGE = "node0"
CONTAINERD = "/run/containerd/containerd.sock"
PAUSE_IMAGE = "localhost/pause:1"


def commands(folder):
    admin = f"--kubeconfig={folder}/admin.kubeconfig"
    alone = [admin, "--leader-elect=false", "--secure-port=0"]
    return {
        "etcd": [BIN / "etcd", f"--data-dir={folder}/etcd", "--heartbeat-interval=500", "--election-timeout=2500"],
        "kube-apiserver": [
            BIN / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_ADDRESS}",
            f"--secure-port={PORT}",
            f"--tls-cert-file={folder}/server.pem",
            f"--tls-private-key-file={folder}/server.key",
            f"--service-cluster-ip-range={SERVICES}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-certificate-authority={folder}/ca.pem",
            f"--kubelet-client-certificate={folder}/server.pem",
            f"--kubelet-client-key={folder}/server.key",
        ],
        "kube-controller-manager": [
            BIN / "kube-controller-manager",
            *alone,
            f"--root-ca-file={folder}/ca.pem",
            f"--service-account-private-key-file={folder}/accounts.key",
            f"--flex-volume-plugin-dir={folder}/flex",
            "--controller-start-interval=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ],
        "kube-scheduler": [BIN / "kube-scheduler", *alone],
        "containerd": ["containerd", f"--config={folder}/containerd.toml"],
        "kubelet": [
            BIN / "kubelet",
            admin,
            f"--config={folder}/kubelet.json",
            f"--root-dir={folder}/kubelet",
            f"--hostname-override={NODE}",
            f"--node-ip={NODE_ADDRESS}",
        ],
        "kube-proxy": [
            BIN / "kube-proxy",
            admin,
            f"--hostname-override={NODE}",
            "--proxy-mode=iptables",
            f"--cluster-cidr={PODS}",
            "--iptables-min-sync-period=0",
            "--iptables-localhost-nodeports=false",
            "--oom-score-adj=0",
            # Zero leaves the kernel's value alone.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ],
    }


def write(folder):
    (folder / "kubelet.json").write_text(json.dumps(_kubelet(folder)))
    (folder / "containerd.toml").write_text(_containerd(folder))
    (folder / "cni").mkdir(exist_ok=True)
    (folder / "cni" / "bridge.conflist").write_text(json.dumps(_network()))


def _kubelet(folder):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
        "address": NODE_ADDRESS,
        "tlsCertFile": f"{folder}/server.pem",
        "tlsPrivateKeyFile": f"{folder}/server.key",
        "authentication": {"x509": {"clientCAFile": f"{folder}/ca.pem"}},
        "authorization": {"mode": "AlwaysAllow"},
        "podLogsDir": f"{folder}/pod-logs",
        "volumePluginDir": f"{folder}/flex",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        # With no cgroup for a pod, the kubelet panics when it takes a container's requests to have changed.
        "featureGates": {"InPlacePodVerticalScaling": False},
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        # The disk is shared, and how full it is says nothing about the cluster.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
        "localStorageCapacityIsolation": False,
        "serializeImagePulls": False,
    }


def _containerd(folder):
    return f"""\
version = 2
root = "{folder}/containerd"
# Probing for these would load kernel modules or write to /opt.
disabled_plugins = [
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
    "io.containerd.internal.v1.opt",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."{REGISTRY}"]
endpoint = ["http://{REGISTRY}"]
"""


def _network():
    addresses = {"type": "host-local", "subnet": PODS, "gateway": NODE_ADDRESS, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": BRIDGE, "isGateway": True, "hairpinMode": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
