"""Keeps the kubelet and kube-proxy from the kernel settings that no namespace separates."""

import atexit
import os
import subprocess
import sys
from pathlib import Path

SYSCTLS = Path("/proc/sys")
# The kubelet writes each of these unless it reads this value there.
KUBELET_WANTS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
PROXY_WANTS = ("net/netfilter/nf_conntrack_max", "net/netfilter/nf_conntrack_buckets")


def cover(folder):
    """Call in the node's own mount namespace, after its /proc is mounted."""
    for tree in (SYSCTLS / "vm", SYSCTLS / "kernel", SYSCTLS / "fs", Path("/sys/module")):
        if tree.exists():
            subprocess.run(["mount", "--bind", "-o", "ro", tree, tree], check=True)
    for name, value in KUBELET_WANTS.items():
        stand_in = folder / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        subprocess.run(["mount", "--bind", stand_in, SYSCTLS / name], check=True)


def read():
    """Call outside the node, where the real values show."""
    files = [SYSCTLS / name for name in (*KUBELET_WANTS, *PROXY_WANTS)]
    return {file: file.read_text().strip() for file in files if file.exists()}


def complaint(before):
    """Empty if nothing has moved."""
    moved = [
        f"\n  {file}: was {old}, is {new}" for file, old in before.items() if (new := file.read_text().strip()) != old
    ]
    return f"Machine-wide settings changed while the cluster ran. Set them back:{''.join(moved)}" if moved else ""


def fail_at_exit_if_moved():
    def compare(before):
        if text := complaint(before):
            print(text, file=sys.stderr, flush=True)
            # An exit handler has no other way to change the exit code.
            os._exit(1)

    atexit.register(compare, read())
