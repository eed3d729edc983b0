"""A cgroup of the rig's own in each hierarchy. Engines see it as the root, so all that they make is below it."""

import errno
import os
import time
from contextlib import contextmanager
from pathlib import Path

TOP = Path("/sys/fs/cgroup")


def hierarchies():
    """Each cgroup mount, as its folder, type and options."""
    rows = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    return [
        (Path(folder), kind, options)
        for _, folder, kind, options, *_ in rows
        if kind in ("cgroup", "cgroup2") and Path(folder).is_relative_to(TOP)
    ]


@contextmanager
def made(name):
    groups = []
    try:
        for folder, kind, options in hierarchies():
            # Version 2 gives no controllers to the children of a group that has processes.
            parent = folder / _current(options) if kind == "cgroup" else folder
            (parent / name).mkdir()
            groups.append(parent / name)
            if "cpuset" in options.split(","):
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (parent / name / setting).write_text((parent / setting).read_text())
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                _remove(folder)


def _current(options):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if set(controllers.split(",")) <= set(options.split(",")):
            return path.lstrip("/")
    return ""


def _remove(folder):
    """A group is busy until the last of its processes has died."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return Path(folder).rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def delegate():
    """With version 2 alone, move out of the rig's top group so that containers can have its controllers."""
    if (TOP / "cgroup.controllers").exists():
        (TOP / "rig").mkdir()
        for pid in (TOP / "cgroup.procs").read_text().split():
            if pid != "0":
                (TOP / "rig" / "cgroup.procs").write_text(pid)
        for controller in (TOP / "cgroup.controllers").read_text().split():
            (TOP / "cgroup.subtree_control").write_text(f"+{controller}")
