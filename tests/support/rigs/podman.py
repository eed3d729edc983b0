"""Debian's Podman, rootless, for a user that exists only in the rig. PORTSIDE_TEST_ROOTFUL=1 runs it as root."""

import json
import os
import pwd
import select
import shutil
import stat
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from portside import conda
from portside.engines.syscalls import kill_pidfd, open_pidfd
from tests.support.rigs import DATA, mounts
from tests.support.rigs.rig import BASE_IMAGE, BASE_PATH, CACHE

USER = "portside-rig"
# Settings are the system's, since each test has a HOME of its own and all must find the same images.
SETTINGS = Path("/etc/containers/containers.conf")
# crun fails where cgroups of both versions are mounted, and a rig has no systemd.
ENGINE = '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
STORAGE = f"""[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
rootless_storage_path = "{DATA}/home/storage"
"""


def start(rig):
    rig.offer("/usr/bin/podman")
    _configure(ENGINE)
    SETTINGS.with_name("storage.conf").write_text(STORAGE)
    if not os.environ.get("PORTSIDE_TEST_ROOTFUL"):
        _add_user(rig)
    _podman(rig, "import", "--change", f"ENV PATH={BASE_PATH}", rig.base, BASE_IMAGE)
    rig.export(PORTSIDE_BASE_IMAGE=BASE_IMAGE)


def reboot(rig):
    """Cut the power, forget what was in /run, and do what podman-restart.service does."""
    if running := _podman(rig, "ps", "--quiet").split():
        states = [container["State"] for container in json.loads(_podman(rig, "inspect", *running))]
        # The monitors go first, or they would restart their containers.
        for key in ("ConmonPid", "Pid"):
            for pid in filter(None, (state.get(key) for state in states)):
                _kill(pid)
    runtime = Path(rig.environment.get("XDG_RUNTIME_DIR", "/run"))
    with suppress(FileNotFoundError):
        # This process holds the rootless mount namespace, with the containers' mounts in it.
        _kill(int((runtime / "libpod/tmp/pause.pid").read_text()))
    for name in ("libpod", "runc", "containers"):
        shutil.rmtree(runtime / name, ignore_errors=True)
    for locks in Path("/dev/shm").glob("libpod_*"):
        locks.unlink()
    # Only root's containers have networks and leased addresses out here.
    for network in Path("/run/netns").glob("netns-*"):
        rig.run("umount", "--lazy", network)
        network.unlink()
    shutil.rmtree("/var/lib/cni/networks", ignore_errors=True)
    _podman(rig, "start", "--all", "--filter", "restart-policy=always")


@contextmanager
def unreachable(rig):
    """Podman has no daemon, so it becomes the client of one that is not there, as when a Mac's VM is off."""
    _configure(f"{ENGINE}remote = true\n")
    try:
        yield
    finally:
        _configure(ENGINE)


def _podman(rig, *arguments):
    return rig.run(*rig.as_user, "podman", *arguments).stdout


def _configure(text):
    draft = SETTINGS.with_suffix(".new")
    draft.write_text(text)
    draft.rename(SETTINGS)


def _kill(pid):
    with suppress(ProcessLookupError), os.fdopen(open_pidfd(pid), "rb") as process:
        kill_pidfd(process.fileno())
        select.select([process], [], [], 30)


def _add_user(rig):
    taken = {user.pw_uid for user in pwd.getpwall()}
    uid = next(number for number in count(2000) if number not in taken)
    with Path("/etc/passwd").open("a") as users, Path("/etc/group").open("a") as groups:
        users.write(f"{USER}:x:{uid}:{uid}::{DATA}/home:/bin/sh\n")
        groups.write(f"{USER}:x:{uid}:\n")
    for name in ("subuid", "subgid"):
        Path("/etc", name).write_text(f"{USER}:2000000:65536\n")
    runtime = Path(f"/run/user/{uid}")
    runtime.mkdir(0o700, parents=True)
    # Portside must be able to add to its cache, and to take the locks in its hidden folders.
    mounts.overlay(CACHE)
    # Root may have filled the store of conda-forge's packages, and this user has to write all over it.
    shutil.rmtree(CACHE / conda.STORE, ignore_errors=True)
    for path in (runtime, DATA / "home", CACHE, *CACHE.glob(".*"), *CACHE.glob(".*/*")):
        os.chown(path, uid, uid)
    # slirp4netns needs this device, which is open to all only where udev has run.
    mounts.mount("-t", "tmpfs", "-o", "mode=755", "none", "/dev/net")
    os.mknod("/dev/net/tun", stat.S_IFCHR, os.makedev(10, 200))
    Path("/dev/net/tun").chmod(0o666)
    rig.as_user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    rig.export(XDG_RUNTIME_DIR=runtime)
    # The checkout is not this user's to write to.
    rig.environment |= {
        "PYTEST_ADDOPTS": f"-o cache_dir={DATA}/home/pytest",
        "HYPOTHESIS_STORAGE_DIRECTORY": f"{DATA}/home/hypothesis",
    }
