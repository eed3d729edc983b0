"""Real container engines in private namespaces: `python -m tests.support.rigs ENGINE [-- COMMAND]`.

A command in a rig reaches nothing but that rig, and has these variables:

    PORTSIDE_TEST_ENGINE   podman, docker or kubernetes
    PORTSIDE_TEST_PASS     names of the variables to pass on to `portside`, with spaces between
    PORTSIDE_TEST_ADDRESS  where containers reach servers that the tests run
    PORTSIDE_TEST_WAY_OUT  an HTTP proxy to PyPI, npm and Debian, for image builds only

It can call `reboot()`, `with unreachable():` and `build_variables()`. The first two affect everything in the rig, so
tests that use them cannot run beside others.
"""

import os
import socket
from contextlib import contextmanager
from pathlib import Path

DATA = Path("/run/rig")
CONTROL = DATA / "control.sock"
TRUSTED = DATA / "trusted.pem"


def reboot():
    """End every container and start the engine as a boot does. Returns when it answers; containers may take longer."""
    with _during("reboot"):
        pass


def unreachable():
    """Within this block, new calls to the engine fail. Containers run on, and streams that are open stay open."""
    return _during("unreachable")


def build_variables():
    """What to add to the environment of a `portside` command that has to build an image."""
    way_out = os.environ["PORTSIDE_TEST_WAY_OUT"]
    return {
        "HTTPS_PROXY": way_out,
        "HTTP_PROXY": way_out,
        "NO_PROXY": f"localhost,127.0.0.1,{os.environ['PORTSIDE_TEST_ADDRESS']}",
        "SSL_CERT_FILE": str(TRUSTED),
    }


@contextmanager
def _during(event):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(CONTROL))
        line.sendall(f"{event}\n".encode())
        with line.makefile() as answers:
            _expect(answers, "begun\n")
            try:
                yield
            finally:
                line.shutdown(socket.SHUT_WR)
                _expect(answers, "over\n")


def _expect(answers, wanted):
    if (answer := answers.readline()) != wanted:
        raise RuntimeError(f"The rig failed: {answer}{answers.read()}")
