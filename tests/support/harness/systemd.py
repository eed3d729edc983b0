"""A real `systemd --user`, with a cgroup, a runtime folder and a /run of its own. It takes root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.standins.service import random_text, wait_for

_ENTER = 'echo $$ > "$1/cgroup.procs"; exec unshare --cgroup --mount sh -ec "$2"'
_BOOT = """
mount -t tmpfs none /run; mkdir -p /run/systemd/system
mount -t cgroup2 none /sys/fs/cgroup
exec /lib/systemd/systemd --user
"""


class Manager:
    def __init__(self, user):
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
        self._cgroup = Path(next(mount[1] for mount in mounts if mount[2] == "cgroup2"), own, f"test-{random_text(8)}")
        self._runtime = user.environment["XDG_RUNTIME_DIR"] = tempfile.mkdtemp()
        self._environment = {name: user.environment[name] for name in ("PATH", "HOME", "XDG_RUNTIME_DIR")}

    def __enter__(self):
        self._cgroup.mkdir()
        self._process = subprocess.Popen(
            ["sh", "-ec", _ENTER, "sh", self._cgroup, _BOOT], env=self._environment, stdin=subprocess.DEVNULL
        )
        try:
            wait_for(lambda: self.run("systemctl", "is-active", "default.target").returncode == 0, what="systemd")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._shut_down()
        shutil.rmtree(self._runtime)

    def restart(self):
        self._shut_down()
        self.__enter__()

    def run(self, program, *arguments, **variables):
        environment = self._environment | variables
        return subprocess.run([program, "--user", *arguments], env=environment, capture_output=True, text=True)

    def _shut_down(self):
        self._process.terminate()
        try:
            self._process.wait(60)
        finally:
            (self._cgroup / "cgroup.kill").write_text("1")
            wait_for(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), what="an empty cgroup")
            for group in sorted(self._cgroup.glob("**/"), reverse=True):
                group.rmdir()
