"""The value of the `portside.home` label."""

import hashlib
import os
import socket
from pathlib import Path


def get_owner_id(home: Path) -> str:
    """Return an id for this state folder on this machine, so that two Portsides can share one engine."""
    try:
        machine = Path("/etc/machine-id").read_bytes().strip()
    except OSError:
        machine = b""
    identity = (machine or socket.gethostname().encode()) + b"\0" + os.fsencode(os.path.realpath(home))
    return hashlib.sha256(identity).hexdigest()[:12]
