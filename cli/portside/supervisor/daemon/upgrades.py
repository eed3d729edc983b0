"""Notices that Portside's files have changed under a supervisor, and decides when the new code may take over."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import portside
from portside.domain.sandbox import Sandbox
from portside.services import Services
from portside.spawn import run_worker
from portside.supervisor.client import observe

# An install counts as finished when two scans in a row agree.
_SCAN_SECONDS = 5
_CHECK_TIMEOUT = 120
# Between two checks of the same files, after one failed. A missing library may have been installed since.
_RECHECK_SECONDS = 300
# An agent that is still busy after this long is stopped anyway, with the usual time to finish its turn.
_BUSY_SECONDS = 600


def scan_installation() -> int:
    """Return a hash of the name, size and time of each of Portside's files. It is valid only in this process."""
    stamps = set()
    for folder, subfolders, names in os.walk(portside.__path__[0]):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for path in (f"{folder}/{name}" for name in names if not name.startswith(".")):
            with suppress(OSError):
                stat = os.stat(path)  # noqa: PTH116
                stamps.add((path, stat.st_size, stat.st_mtime_ns))
    return hash(frozenset(stamps))


class UpgradeWatcher:
    def __init__(self, services: Services, log: Callable[[str], None]) -> None:
        self._services, self._log = services, log
        self._loaded = self._scanned = scan_installation()
        self._scan_at = time.monotonic() + _SCAN_SECONDS
        self._thread = threading.Thread()
        # The scan that was last checked, when that was, and whether its code can run the sandbox.
        self._checked, self._checked_at, self._works = self._loaded, 0.0, False
        self._ready = self.upgraded = False

    def rescan(self) -> int:
        scan = scan_installation()
        self.upgraded = scan != self._loaded
        return scan

    def poll(self, sandbox: Sandbox) -> bool:
        """Return True if the new code may take over at this moment."""
        if self._thread.is_alive():
            return False
        if self._ready:
            self._ready = False
            return self.rescan() == self._checked
        if time.monotonic() >= self._scan_at:
            earlier, self._scanned, self._scan_at = self._scanned, self.rescan(), time.monotonic() + _SCAN_SECONDS
            if self.upgraded and self._scanned == earlier:
                self._thread = threading.Thread(target=self._check, args=[sandbox], daemon=True)
                with suppress(RuntimeError):  # The process is out of threads for now.
                    self._thread.start()
        return False

    def _check(self, sandbox: Sandbox) -> None:
        is_new = self._scanned != self._checked
        if is_new or (not self._works and time.monotonic() > self._checked_at + _RECHECK_SECONDS):
            env = self._services.build_daemon_env()
            self._works, error = run_worker("check_upgrade", {"name": sandbox.name}, env, _CHECK_TIMEOUT)
            self._checked, self._checked_at = self._scanned, time.monotonic()
            if is_new and not self._works:
                self._log(f"the upgraded Portside cannot run {sandbox.name} yet, so the old one keeps running: {error}")
        self._ready = self._works and not self._is_busy(sandbox)

    def _is_busy(self, sandbox: Sandbox) -> bool:
        # Any error is possible, since a late import would load the new code into this old process.
        with suppress(Exception):
            if time.monotonic() < self._checked_at + _BUSY_SECONDS:
                return any(each.busy for each in (observe.get_health(self._services, sandbox) or {}).values())
        return False
