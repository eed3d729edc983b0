"""For tests that need addresses, mounts or disks of their own."""

import os
import subprocess
import sys

from tests.support.harness.user import ROOT

_CALL = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"


def run_apart(function, *arguments):
    """Call a test file's function, with text arguments, in new network and mount namespaces."""
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    call = [sys.executable, "-c", _CALL, function.__code__.co_filename, function.__name__, *map(str, arguments)]
    done = subprocess.run(
        [*unshare, "sh", "-ec", 'PATH=$PATH:/usr/sbin; ip link set lo up; exec "$@"', "sh", *call],
        cwd=ROOT,
        # A `User` ends every process that has its state folder, which would include this one.
        env={name: value for name, value in os.environ.items() if name != "PORTSIDE_HOME"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def with_mounts(*options):
    """A prefix for a command that sees this host with these of bubblewrap's mounts laid over it."""
    return ["bwrap", "--dev-bind", "/", "/", *map(str, options)]
