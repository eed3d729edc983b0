"""Process 1 of the cluster's one machine. Its mounts and processes end with it, as they do at a power cut."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import suppress
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path

from tests.support.rigs import DATA, kube_config, kube_sysctls, kube_volumes
from tests.support.rigs.kube_api import Api

LOGS = DATA / "logs"


def main(folder):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    _make_private()
    kube_sysctls.cover(folder)
    kube_config.write(folder)
    api = Api(folder / "admin.kubeconfig")
    commands = kube_config.commands(folder)
    running = {}

    def start(*names):
        for name in names:
            with (LOGS / f"{name}.log").open("ab") as log:
                running[name] = subprocess.Popen(commands[name], stdout=log, stderr=log, start_new_session=True)

    def check():
        for name, process in running.items():
            if process.poll() is not None:
                last = (LOGS / f"{name}.log").read_text(errors="replace").splitlines()[-15:]
                raise SystemExit("\n".join([f"{name} ended. Its last words:", *last]))

    def await_(attempt):
        while True:
            with suppress(OSError):
                return attempt()
            check()
            time.sleep(0.2)

    start("etcd", "kube-apiserver", "containerd")
    await_(lambda: Path(kube_config.CONTAINERD).stat())
    _load_pause_image()
    await_(lambda: api.call("GET", "/readyz"))
    start("kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy")
    for task in (kube_volumes.provide, kube_volumes.reclaim):
        threading.Thread(target=_keep_running, args=(task, api, folder / "volumes"), daemon=True).start()
    while True:
        # Orphans come to process 1. Looking without collecting leaves the daemons' own endings to check().
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid
        check()
        os.waitpid(ended, 0)


def _make_private():
    for path in ("/run/containerd", "/run/netns", "/var/lib/cni"):
        Path(path).mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path], check=True)
    subprocess.run(["mount", "--make-rshared", "/"], check=True)


def _keep_running(task, *arguments):
    while True:
        try:
            task(*arguments)
        except (OSError, HTTPException) as error:
            print(f"{task.__name__}: {error}", file=sys.stderr)
            time.sleep(1)


def _load_pause_image():
    layer = _tar({"pause": Path(shutil.which("catatonit")).read_bytes()})
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    config = {
        "os": "linux",
        "architecture": architecture,
        "config": {"Entrypoint": ["/pause", "-P"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [kube_config.PAUSE_IMAGE], "Layers": ["layer.tar"]}]
    image = _tar(
        {"layer.tar": layer, "config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    )
    command = ["ctr", "--address", kube_config.CONTAINERD, "--namespace=k8s.io", "images", "import", "-"]
    subprocess.run(command, input=image, stdout=subprocess.DEVNULL, check=True)


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
