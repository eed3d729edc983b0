"""Keeps a sandbox that root starts from being root on the host.

bubblewrap maps the sandbox's user to whoever runs it. For root that is the owner of /usr, /etc, /dev and /proc, who may
read their private files even with no capabilities.
"""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from portside.bwrap import drop_root, host, system


def wrap_command(options: Sequence[str], command: Sequence[str], own: Iterable[Path]) -> list[str]:
    """Return the command line for bubblewrap's `options` and `command`.

    The sandbox has the owner's rights to what is writable, to what is mounted by descriptor, and to what lies in `own`.
    To every other mount it has only the rights that all users have.
    """
    # Root of a user's own namespace does not own the system.
    if os.geteuid() or Path("/usr").stat().st_uid:
        return [*options, *command]
    owned = list(own)
    roles = ""
    for index, option in enumerate(options):
        if option in drop_root.BINDS:
            public = option in ("--ro-bind", "--ro-bind-try") and _is_public(Path(options[index + 1]), owned)
            roles += drop_root.PUBLIC if public else drop_root.OWN
    method = drop_root.SWITCH if _can_switch_uid() else drop_root.MASK
    return [sys.executable, "-ISB", drop_root.__file__, method, roles, str(len(options)), *options, *command]


def _is_public(source: Path, own: list[Path]) -> bool:
    if any(source.is_relative_to(folder) for folder in own):
        return False
    if system.is_system(source) or source.is_relative_to("/etc") or not source.exists():
        return True
    # A Python or an agent's package that root installed under a strict umask has to run all the same.
    return bool(source.stat().st_mode & 0o004)


@cache
def _can_switch_uid() -> bool:
    """Return whether bubblewrap works for the sandbox's uid. Some hosts allow user namespaces to root alone."""
    trial = [host.find_bwrap(), "--unshare-all", "--unshare-user"]
    trial += ["--ro-bind", "/", "/", "--proc", "/proc", "/bin/true"]
    uid = drop_root.UID
    try:
        return not subprocess.run(trial, user=uid, group=uid, extra_groups=[], cwd="/", capture_output=True).returncode
    except OSError:
        return False
