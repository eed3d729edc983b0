"""What an engine's module works with. Each such module has:

    prepare()         optional; runs first, outside the namespaces, where the registries can be reached
    start(rig)        starts the engine, and calls `rig.export` for what `portside` needs to reach it
    reboot(rig)
    unreachable(rig)  a context manager

All run as root. None has to clean up: processes, mounts, cgroups and files in DATA, /etc, /opt, /run and /var end with
the rig.
"""

import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.rigs import DATA

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("PORTSIDE_TEST_CACHE") or ROOT / ".cache" / "agents").resolve()
MODULES = {"podman": "podman", "docker": "docker", "kubernetes": "cluster"}
# An address of the rig's own, which containers can reach since it is not a loopback address.
ADDRESS = "10.98.0.1"
BASE_IMAGE = "localhost/portside-test-base:bookworm"
BASE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class RigError(Exception):
    pass


def module_of(engine):
    return importlib.import_module(f"tests.support.rigs.{MODULES[engine]}")


class Rig:
    def __init__(self, engine, base):
        self.base = Path(base)
        # A prefix that makes a command run as the tests' user. Empty for root.
        self.as_user = []
        self.daemons = {}
        self.environment = {
            "LANG": "C.UTF-8",
            "TERM": os.environ.get("TERM", "dumb"),
            "HOME": str(DATA / "home"),
            "PORTSIDE_TEST_CACHE": str(CACHE),
            "PORTSIDE_TEST_ENGINE": engine,
            "PORTSIDE_TEST_ADDRESS": ADDRESS,
            "PORTSIDE_TEST_PASS": "",
        }
        self.export(PATH=f"{DATA}/bin:{Path(sys.executable).parent}:{BASE_PATH}", TMPDIR=DATA / "tmp")

    def export(self, **variables):
        """Set variables for the tests, and for each `portside` that they run."""
        self.environment |= {name: str(value) for name, value in variables.items()}
        passed = {*self.environment["PORTSIDE_TEST_PASS"].split(), *variables}
        self.environment["PORTSIDE_TEST_PASS"] = " ".join(sorted(passed))

    def offer(self, program):
        """Put this program ahead of any other of its name on PATH."""
        (DATA / "bin" / Path(program).name).symlink_to(program)

    def run(self, *command, check=True):
        done = subprocess.run(
            list(map(str, command)), env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if check and done.returncode:
            raise RigError(f"{' '.join(done.args)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def start(self, name, *command):
        """Start a daemon, with its output in DATA/logs/NAME.log."""
        with (DATA / "logs" / f"{name}.log").open("ab") as log:
            self.daemons[name] = subprocess.Popen(
                list(map(str, command)),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name):
        self.daemons[name].terminate()
        self.daemons[name].wait(120)

    def wait_for(self, name, *command, seconds=120):
        """Repeat a command until it succeeds. If it never does, show the end of this daemon's log."""
        deadline = time.monotonic() + seconds
        while (done := self.run(*command, check=False)).returncode:
            if self.daemons[name].poll() is not None or time.monotonic() > deadline:
                log = (DATA / "logs" / f"{name}.log").read_text(errors="replace")
                raise RigError(f"{name} did not come up: {done.stderr}\n{log[-4000:]}")
            time.sleep(0.2)
