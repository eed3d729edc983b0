"""The supervisor's loop. It only reads the store: each pass makes what runs match the latest revision."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from portside import codec
from portside.domain.events import ProxyEvent
from portside.domain.sandbox import Sandbox
from portside.engines.base import ManagedEngine, ProcessEngine
from portside.errors import EngineUnreachable, Failure
from portside.files import DISK_FULL_REMEDY, is_low_on_space, write_private
from portside.launch import saved_events
from portside.launch.build import build_launch
from portside.services import Services
from portside.spec import LaunchSpec
from portside.supervisor import protocol
from portside.supervisor.daemon import runner
from portside.supervisor.daemon.alerts import AgentStatus, AlertMonitor
from portside.supervisor.daemon.invites import InviteRedeemer
from portside.supervisor.daemon.monitor import HealthMonitor
from portside.supervisor.daemon.runs_view import RunsPublisher
from portside.supervisor.daemon.status import SharedStatus
from portside.supervisor.daemon.webhooks import WebhookManager, list_webhook_routes
from portside.supervisor.log import SandboxLog

_RETRY_SECONDS = 5
_TICK_SECONDS = 0.2
_UPKEEP_SECONDS = 15


class Supervisor:
    def __init__(self, services: Services, sandbox: Sandbox, echo: Callable[[str], None]) -> None:
        self._services, self._sandbox, self._echo = services, sandbox, echo
        self._folder = services.folder(sandbox)
        self._log = SandboxLog(self._folder)
        self._status = SharedStatus(protocol.SupervisorStatus(cache=str(services.cache)))
        self._webhooks = WebhookManager(self._connect, partial(self._write_log, "portside"))
        self._wake = threading.Event()
        self._fingerprint: object = None
        self._saved_events = saved_events.read(self._folder)
        self._learned_groups: list[ProxyEvent] = []
        self._upkeep_at = self._retry_at = 0.0
        self._up_since = time.monotonic()
        self._recovery: subprocess.Popen[bytes] | None = None
        self._runner = self._create_runner(sandbox)
        self._view = RunsPublisher(services)
        self._alerts = AlertMonitor(services, lambda: self._runner.list_events())
        self._redeemer = InviteRedeemer(services, partial(self._write_log, "portside"))
        self._monitor = HealthMonitor(services, self._status, partial(self._write_log, "portside"), self._is_disk_full)
        self._launch: LaunchSpec | None = None
        self._logged_error = ""
        self._retry = self._disk_was_full = self._restart_requested = False
        # How often a failed sandbox has been tried again, and when the next try is due.
        self._relaunches = 0
        self._relaunch_at: float | None = None
        self._stopped = False
        self.exiting = False

    @property
    def _report(self) -> protocol.SupervisorStatus:
        return self._status.current

    def _create_runner(self, sandbox: Sandbox) -> runner.Runner:
        # Each is imported only where it is needed, since a supervisor's memory is paid for each sandbox.
        engine, common = (
            self._services.engine(sandbox),
            (self._services, sandbox, self._status, self._write_log, self._saved_events),
        )
        if isinstance(engine, ManagedEngine):
            from portside.supervisor.daemon.managed_runner import ManagedRunner

            return ManagedRunner(engine, *common)
        from portside.supervisor.daemon.process_runner import ProcessRunner

        assert isinstance(engine, ProcessEngine)
        return ProcessRunner(engine, *common)

    def stop(self) -> None:
        """End, and take along an agent that would outlive its supervisor."""
        self._stopped = self.exiting = True

    def _connect(self, port: int, timeout: float) -> socket.socket | None:
        with contextlib.suppress(Failure):
            return self._services.engine(self._sandbox).connect(self._sandbox.instance, port, timeout)
        return None

    def run(self) -> None:
        self._write_log("portside", "supervisor started")
        with contextlib.closing(protocol.ControlServer(self._folder, self._handle_request)) as answerer:
            try:
                while not self.exiting:
                    answerer.ensure_listening()
                    self._sync_with_store()
                    self._poll()
                    self._wake.wait(_TICK_SECONDS)
                    self._wake.clear()
            finally:
                self._webhooks.sync([])
                self._close(shut_down=self._stopped or self._should_stop())
                self._save_events()
                self._write_log("portside", "supervisor stopped")

    def _handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("op") == "exit":
            self.exiting = True
            self._wake.set()
            # The caller learns of the end when the connection closes with this process.
            threading.Event().wait()
        if request.get("op") == "reload" and request.get("protocol") == protocol.PROTOCOL:
            with self._status.changed:
                again = request.get("retry") is True and self._report.agent == "failed"
                self._retry = self._retry or again or self._report.agent == "unknown"
                self._fingerprint = None
                self._status.update(apply_error="")
                self._wake.set()
                self._status.changed.wait_for(
                    lambda: (
                        self._report.apply_error or (self._report.revision >= request["revision"] and not self._retry)
                    )
                )
        if request.get("op") == "restart":
            with self._status.changed:
                self._restart_requested = True
                self._wake.set()
                self._status.changed.wait_for(lambda: not self._restart_requested)
        if request.get("op") == "probe":
            self._monitor.request_probe()
            self._wake.set()
        else:
            self._runner.refresh()
        events = [*self._runner.list_events(), *self._webhooks.list_bind_errors()]
        return dict(codec.encode(replace(self._report, events=events)))

    def _sync_with_store(self) -> None:
        fingerprint = self._services.store.fingerprint()
        if fingerprint == self._fingerprint:
            return
        self._fingerprint = fingerprint
        try:
            sandbox = self._read_desired()
        except (Failure, OSError) as error:
            # A damaged, missing or newer store is no reason to silence a working bot.
            self._defer_apply(error.message if isinstance(error, Failure) else protocol.describe_error(error))
            return
        if sandbox is None:
            self.exiting = True
            return
        if sandbox.revision != self._report.revision or self._retry:
            try:
                self._apply(sandbox)
            except protocol.NotApplied as failure:
                self._defer_apply(failure.message)
                return
            except (Failure, OSError) as error:
                self._fail(error)
            self._retry = False
        self._logged_error = ""
        self._status.update(revision=sandbox.revision, apply_error="")

    def _read_desired(self) -> Sandbox | None:
        """None once it is stopped or destroyed. Somebody who puts back a copy first moves the database away."""
        store = self._services.store
        sandbox = store.find_by_id(self._sandbox.id)
        # With no names at all there is no database, and with its own, one has been put back since the first look.
        if (
            sandbox is None
            and self._folder.is_dir()
            and (not (names := store.get_names()) or self._sandbox.id in names)
        ):
            raise Failure(f"The database in {store.home} is missing.", "`portside doctor` offers the last good one.")
        return sandbox if sandbox and sandbox.record.running else None

    def _defer_apply(self, reason: str) -> None:
        if reason != self._logged_error:
            self._write_log("portside", f"going on as it is: {reason}")
        self._logged_error, self._retry_at = reason, time.monotonic() + _RETRY_SECONDS
        self._status.update(apply_error=reason)

    def _apply(self, sandbox: Sandbox) -> None:
        if _get_engine_key(sandbox) != _get_engine_key(self._sandbox):
            self._close(shut_down=True)
            self._runner = self._create_runner(sandbox)
            self._view = RunsPublisher(self._services)
        if sandbox.revision != self._sandbox.revision:
            self._relaunches, self._relaunch_at = 0, None
        self._sandbox = sandbox
        launch, policy = build_launch(self._services, sandbox)
        self._runner.apply_policy(sandbox, policy)
        self._webhooks.sync(list_webhook_routes(sandbox, launch))
        if sandbox.is_paused:
            self._runner.pause()
            self._status.update(agent="held", crashes=0, reason="")
        else:
            self._view.refresh(sandbox)
            if launch != self._launch and self._report.agent == "running" and self._is_disk_full():
                # Its new files would not fit, and the attempt would cost the agent that is running.
                raise protocol.NotApplied(f"No space left on device: {self._services.store.home}.", DISK_FULL_REMEDY)
            self._runner.run(launch, retry=self._retry)
            self._launch = launch

    def _is_disk_full(self) -> bool:
        with contextlib.suppress(OSError):
            return not self._sandbox.outlives_supervisor and is_low_on_space(self._services.store.home)
        return False

    def _should_stop(self) -> bool:
        """The command that stopped it may have been killed since."""
        with contextlib.suppress(Failure, OSError):
            return self._read_desired() is None
        return False

    def _close(self, *, shut_down: bool) -> bool:
        try:
            self._runner.close(shut_down=shut_down)
        except (Failure, OSError) as error:
            self._write_log("portside", f"could not end the agent: {protocol.describe_error(error)}")
            return False
        return True

    def _fail(self, error: Failure | OSError) -> None:
        reason = protocol.describe_error(error)
        if not isinstance(error, EngineUnreachable):
            # A revision that cannot be applied may be one that stops a channel, so nothing of the old one stays.
            self._write_log("portside", f"cannot run the agent: {reason}")
            self._webhooks.sync([])
            if self._close(shut_down=True) or not self._sandbox.outlives_supervisor:
                self._status.update(agent="failed", crashes=0, reason=reason)
                return
        elif self._report.agent != "unknown":
            self._write_log("portside", f"cannot reach the engine: {reason}")
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._status.update(agent="unknown", reason=reason)

    def _poll(self) -> None:
        if self.exiting:
            return
        now = time.monotonic()
        self._webhooks.retry()
        if self._report.agent == "unknown" and now >= self._retry_at:
            self._retry, self._fingerprint = True, None
        if self._logged_error and now >= self._retry_at:
            self._fingerprint = None
        asked = self._restart_requested
        try:
            if asked:
                self._write_log("portside", "restarting the agent, as asked")
                self._runner.restart("a restart was asked for")
            self._relaunch_failed(now)
            self._runner.poll()
            self._monitor.poll(self._sandbox, self._runner, running=self._report.agent == "running")
        except (Failure, OSError) as error:
            self._fail(error)
        if asked:
            self._restart_requested = False
            self._status.update()
        if self._report.agent != "unknown":
            self._view.refresh(self._sandbox)
        self._alerts.poll(self._sandbox, self._get_agent_status(now))
        self._redeemer.poll(self._sandbox, self._runner.take_matches)
        self._save_learned_groups()
        if self._sandbox.job:
            # After a crash, they tell whether the new agent had served anybody.
            self._save_events()
        if now >= self._upkeep_at:
            self._upkeep_at = now + _UPKEEP_SECONDS
            self._fingerprint = None
            self._save_events()
            self._recover_change()

    def _relaunch_failed(self, now: float) -> None:
        """Try a failed sandbox again at growing pauses, and at once when a full disk has room again."""
        failed = self._report.agent == "failed"
        was_starved, self._disk_was_full = self._disk_was_full, failed and self._is_disk_full()
        if not failed:
            self._relaunch_at = None
            if now - self._up_since > runner.STEADY_SECONDS:
                self._relaunches = 0
        elif was_starved and not self._disk_was_full:
            self._write_log("portside", "the disk has room again; starting the agent")
            self._retry, self._fingerprint = True, None
        elif self._relaunch_at is None:
            pause = runner.RETRY_DELAYS[min(self._relaunches, len(runner.RETRY_DELAYS) - 1)]
            self._write_log("portside", f"trying again in {pause} s")
            self._relaunch_at = now + pause
        elif now >= self._relaunch_at:
            self._relaunches, self._relaunch_at = self._relaunches + 1, None
            if self._report.crashes > len(runner.BACK_OFF):
                self._runner.start()
            else:
                self._retry, self._fingerprint = True, None

    def _get_agent_status(self, now: float) -> AgentStatus:
        report = self._report
        if report.agent != "running":
            self._up_since = now
        return AgentStatus(
            failed=report.agent == "failed",
            crash_reason=report.reason if report.crashes > len(runner.BACK_OFF) else "",
            up_seconds=now - self._up_since,
            hung=self._monitor.watchdog.has_restarted_for("hung"),
            disconnected=report.disconnected if report.responsive else None,
            logged_out=report.logged_out,
        )

    def _recover_change(self) -> None:
        """A command that was killed halfway must not leave the bot down until somebody notices."""
        sandbox = self._sandbox
        if (self._recovery and self._recovery.poll() is None) or not sandbox.is_changing:
            return
        with contextlib.suppress(Failure, OSError):
            with self._services.store.change_lock(sandbox.name, 0) as abandoned:
                pass
            if abandoned:
                self._write_log("portside", "a change was cut off; finishing or undoing it")
                self._recovery = subprocess.Popen(
                    [sys.executable, "-P", "-m", "portside", "start", sandbox.name, "--unless-stopped", "--no-verify"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )

    def _save_learned_groups(self) -> None:
        """Save a newly admitted group at once, and put it in the policy, which is all that a new pod's proxy has."""
        learned = [each for each in self._runner.list_events() if each.person]
        if learned != self._learned_groups and self._report.agent == "running":
            self._learned_groups = learned
            self._save_events()
            if self._sandbox.outlives_supervisor:
                with contextlib.suppress(Failure, OSError):
                    self._runner.apply_policy(self._sandbox, build_launch(self._services, self._sandbox)[1])

    def _save_events(self) -> None:
        if (current := self._runner.list_events()) != self._saved_events:
            with contextlib.suppress(OSError):
                write_private(saved_events.get_path(self._folder), json.dumps(codec.encode(current)).encode())
                self._saved_events = current

    def _write_log(self, source: str, text: str) -> None:
        self._echo(self._log.write(source, text))


def _get_engine_key(sandbox: Sandbox) -> tuple[object, ...]:
    return sandbox.engine, sandbox.record.engine_config.settings
