"""Portside, killed by SIGKILL just after its Nth effect. Usage: dying.py N ARGUMENT...

N may also be an effect's name, for the first of that kind.
"""

import os
import signal
import sys

from portside.commands import run
from portside.flows.deploy.snapshots import SnapshotFiles
from portside.store import Store
from portside.supervisor.client import control

EFFECTS = [
    (Store, "save"),
    (control, "start"),
    (control, "reload"),
    (SnapshotFiles, "finish"),
    (SnapshotFiles, "restore"),
]
remaining = int(sys.argv[1]) if sys.argv[1].isdigit() else 0


def counted(effect):
    def wrapper(*arguments, **options):
        global remaining
        result = effect(*arguments, **options)
        remaining -= 1
        if remaining == 0 or effect.__name__ == sys.argv[1]:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return wrapper


for owner, name in EFFECTS:
    setattr(owner, name, counted(getattr(owner, name)))
sys.exit(run(sys.argv[2:]))
