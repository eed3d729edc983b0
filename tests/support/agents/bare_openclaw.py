"""Runs the installed OpenClaw outside a sandbox."""

from portside.agents.openclaw import runtime
from tests.support.harness.user import CACHE


def openclaw():
    """Return the start of its command line."""
    node, folder = runtime.get_mounts(CACHE, runtime.PINNED_VERSION).values()
    return [runtime.NODE.replace(runtime.NODE_FOLDER, str(node)), runtime.ENTRY.replace(runtime.FOLDER, str(folder))]
