"""Keeps a shared repository's config read-only after git on the host has changed it.

git writes a new file and renames it over the old one, and the kernel then drops the sandbox's mount on it.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from portside.engines import repositories
from portside.engines.bubblewrap import remount
from portside.engines.bubblewrap.shares import ShareMounts

_POLL_SECONDS = 0.25
_REMOUNT_TIMEOUT = 10


def watch(sandbox: subprocess.Popen[bytes], mounts: ShareMounts, log: Callable[[str], None]) -> None:
    known = mounts.file_ids
    while sandbox.returncode is None:
        time.sleep(_POLL_SECONDS + len(known) / 1000)
        current = repositories.get_file_ids(path for path, _ in mounts.protected)
        replaced = [inside for path, inside in mounts.protected if path in current and current[path] != known.get(path)]
        # The first process inside has a child only once its mounts are complete.
        if replaced and (first := _find_child(sandbox.pid)) and _find_child(first):
            if not _remount(first, replaced) and sandbox.poll() is None:
                log(f"{replaced[0]} was replaced on the host, and only a restart makes it read-only again")
                sandbox.kill()
            known = current


def _find_child(parent: int) -> int | None:
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                return int(status.parent.name)
    return None


def _remount(pid: int, paths: list[str]) -> bool:
    command = [sys.executable, "-ISB", remount.__file__, str(pid), *paths]
    try:
        return not subprocess.run(command, capture_output=True, timeout=_REMOUNT_TIMEOUT).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
