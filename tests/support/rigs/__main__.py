"""The part of a rig that stays outside its namespaces: it prepares, holds the way out, and cleans up."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.rigs import base, cgroups, way_out
from tests.support.rigs.rig import MODULES, ROOT, module_of

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
# When the first process of a pid namespace dies, the kernel kills the rest, and their mounts and networks go with them.
APART = "setpriv --pdeathsig KILL unshare --net --mount --pid --ipc --uts --cgroup --kill-child --mount-proc"


def leave(number, _):
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def end(process):
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    # After Ctrl-C, pytest has a summary to print.
    with suppress(subprocess.TimeoutExpired):
        process.wait(3)
    process.kill()
    process.wait()


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.support.rigs", description="Run a command beside a real engine."
    )
    parser.add_argument("engine", choices=MODULES)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="after --; a shell if there is none")
    arguments = parser.parse_args()
    if os.geteuid():
        parser.error("a rig needs root, to make its namespaces and cgroups. Run it with sudo.")
    for ending in ENDINGS:
        signal.signal(ending, leave)
    os.umask(0o022)

    tarball = base.tarball()
    if prepare := getattr(module_of(arguments.engine), "prepare", None):
        prepare()
    with ExitStack() as stack:
        data = Path(tempfile.mkdtemp(prefix="portside-rig-", dir="/var/tmp"))
        stack.callback(shutil.rmtree, data)
        groups = stack.enter_context(cgroups.made(data.name))
        way_out.open_outside(data / "way-out.sock")
        inside = [sys.executable, "-m", "tests.support.rigs.inside", arguments.engine, data, tarball]
        process = subprocess.Popen(
            ["sh", "-ec", JOIN_CGROUPS, "sh", *groups, "--", *APART.split(), *inside, *(arguments.command or ["bash"])],
            cwd=ROOT,
        )
        stack.callback(end, process)
        return process.wait()


sys.exit(main())
