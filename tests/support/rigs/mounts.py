"""The rig's own view of the machine's files. Nothing here shows outside its mount namespace."""

import os
import stat
import subprocess
from pathlib import Path

from tests.support.rigs import DATA, cgroups


def mount(*arguments, **options):
    subprocess.run(["mount", *map(str, arguments)], check=True, **options)


def make_private(data, kept):
    """Give engines places of their own to write to. The `kept` folders stay in view, for every user."""
    handles = {path: os.open(path, os.O_PATH) for path in sorted(kept)}
    resolver = Path("/etc/resolv.conf")
    mount("-t", "tmpfs", "-o", "mode=755", "none", "/run")
    mount("-t", "tmpfs", "none", "/dev/shm")
    DATA.mkdir()
    # The folder outside stays closed to other users.
    (data / "rig").mkdir()
    mount("--bind", data / "rig", DATA)
    (data / "way-out.sock").rename(data / "rig" / "way-out.sock")
    for name in ("bin", "home", "logs", "tmp", "var/lib", "var/log", "var/tmp"):
        (DATA / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (DATA / name).chmod(0o1777)
    for name in ("lib", "log", "tmp"):
        mount("--bind", DATA / "var" / name, f"/var/{name}")
    overlay(Path("/etc"))
    overlay(Path("/opt"))
    resolver.unlink(missing_ok=True)
    resolver.write_text("nameserver 127.0.0.1\n")
    for path, handle in handles.items():
        _keep(path, handle)
    _renew_sys()
    # bubblewrap may mount /proc only while one is in full view, and the cluster covers parts of the first.
    Path("/run/whole-proc").mkdir()
    mount("-t", "proc", "proc", "/run/whole-proc")
    mount("--make-rshared", "/")


def overlay(folder):
    """From now on, changes to this folder end with the rig."""
    layers = DATA / "overlays" / str(folder).replace("/", "-")
    for name in ("upper", "work"):
        (layers / name).mkdir(parents=True)
    mount(
        "-t", "overlay", "-o", f"lowerdir=.,upperdir={layers}/upper,workdir={layers}/work", "none", folder, cwd=folder
    )


def _keep(path, handle):
    """Bring back a folder that has been covered, or that lies in a closed one such as /root."""
    for parent in reversed(path.parents):
        if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
            mount("-t", "tmpfs", "-o", "mode=755", "none", parent)
    if not path.exists() or not os.path.samestat(path.stat(), os.fstat(handle)):
        path.mkdir(parents=True, exist_ok=True)
        mount("--no-canonicalize", "--bind", f"/proc/self/fd/{handle}", path, pass_fds=[handle])
    os.close(handle)


def _renew_sys():
    """A new /sys shows this namespace's network devices and cgroups, not the machine's."""
    hierarchies = cgroups.hierarchies()
    links = {path: path.readlink() for path in cgroups.TOP.iterdir() if path.is_symlink()}
    subprocess.run(["umount", "--lazy", "/sys"], check=True)
    mount("-t", "sysfs", "sysfs", "/sys")
    if all(folder != cgroups.TOP for folder, _, _ in hierarchies):
        mount("-t", "tmpfs", "-o", "mode=755", "none", cgroups.TOP)
    for folder, kind, options in hierarchies:
        folder.mkdir(exist_ok=True)
        own = ",".join(option for option in options.split(",") if not option.startswith("release_agent="))
        mount("-t", kind, "-o", own, kind, folder)
    for path, target in links.items():
        path.symlink_to(target)
    cgroups.delegate()
