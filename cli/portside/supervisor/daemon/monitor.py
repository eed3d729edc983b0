"""Runs the watchdog in the supervisor's loop: it starts the probes, and restarts the agent on a verdict."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from portside import channels
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.services import Services
from portside.supervisor.daemon.probes import Prober
from portside.supervisor.daemon.runner import Runner
from portside.supervisor.daemon.status import SharedStatus
from portside.supervisor.daemon.watchdog import RestartReason, Watchdog


class HealthMonitor:
    def __init__(
        self, services: Services, status: SharedStatus, log: Callable[[str], None], is_disk_full: Callable[[], bool]
    ) -> None:
        self._services, self._status, self._log, self._is_disk_full = services, status, log, is_disk_full
        self.watchdog = Watchdog(time.time)
        self._prober: Prober | None = None
        self._started_at: float | None = None
        self._revision = 0
        self._probe_requested = self._has_answered = False

    def request_probe(self) -> None:
        """Have the next pass probe, due or not. Any thread may call it."""
        self._probe_requested = True

    def poll(self, sandbox: Sandbox, runner: Runner, *, running: bool) -> None:
        started_at = runner.started_at if running else None
        awake = self.watchdog.tick()
        if started_at != self._started_at:
            self._started_at, self._prober, self._has_answered = started_at, None, False
            self.watchdog.record_start()
            self._status.update(responsive=None, disconnected=[], unpolled=[], logged_out=[])
        if not running:
            return
        if self._prober is None or not awake or sandbox.revision != self._revision:
            # A probe that is under way is dropped, and another takes its place.
            self._probe_requested |= bool(self._prober and not self._prober.is_idle())
            self._prober, self._revision = Prober(self._services, runner.list_events), sandbox.revision
        if probe := self._prober.take_result():
            self._has_answered |= probe.answered
            responsive = probe.answered if self._has_answered else None
            down, unpolled, logged_out = self._prober.disconnected, self._prober.unpolled, self._prober.logged_out
            self._status.update(responsive=responsive, disconnected=down, unpolled=unpolled, logged_out=logged_out)
            # On a full disk the agent could not start again.
            if (verdict := self.watchdog.evaluate(probe)) and not self._is_disk_full():
                self._restart(sandbox, runner, verdict)
            elif down:
                self.watchdog.record_disconnect()
        elif self._prober.is_idle() and (self._probe_requested or self.watchdog.is_probe_due()):
            self._probe_requested = False
            self._prober.begin(sandbox, self.watchdog.begin_probe())

    def _restart(self, sandbox: Sandbox, runner: Runner, verdict: RestartReason) -> None:
        """Restart the agent, unless a command is changing the sandbox."""
        with ExitStack() as stack:
            # No command can change a sandbox whose store cannot be read, and its bot should still come back.
            with suppress(Failure, OSError):
                if not stack.enter_context(self._services.store.change_lock(sandbox.name, 0)):
                    return
            reason = "the agent stopped answering"
            if verdict.channel:
                reason = f"the agent did not reconnect to {channels.get_manifest(verdict.channel).name}"
            self._log(f"{reason}; restarting it")
            self.watchdog.record_restart(verdict.fault)
            runner.restart(reason)
