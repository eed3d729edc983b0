"""Debian's Docker, with its daemon at the usual socket of a private /run."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.rigs.rig import BASE_IMAGE, BASE_PATH

SOCKET = Path("/run/docker.sock")


def start(rig, *daemon_flags):
    # Another client, of another version, may come first on the machine's PATH.
    rig.offer("/usr/bin/docker")
    Path("/etc/docker").mkdir(exist_ok=True)
    Path("/etc/docker/daemon.json").write_text("{}")
    _boot(rig, "/usr/sbin/dockerd", *daemon_flags)
    rig.run("docker", "import", "--change", f"ENV PATH={BASE_PATH}", rig.base, BASE_IMAGE)
    rig.export(PORTSIDE_BASE_IMAGE=BASE_IMAGE)


def reboot(rig):
    rig.stop("dockerd")
    _boot(rig, *rig.daemons["dockerd"].args)


@contextmanager
def unreachable(rig):
    away = SOCKET.rename(SOCKET.with_suffix(".away"))
    try:
        yield
    finally:
        away.rename(SOCKET)


def _boot(rig, *command):
    rig.start("dockerd", *command)
    rig.wait_for("dockerd", "docker", "version")
