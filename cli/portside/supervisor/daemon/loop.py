"""The supervisor's loop. It only reads the store: each pass makes what runs match the latest revision."""

import json
import os
import socket
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from portside import codec
from portside.domain.events import ProxyEvent
from portside.domain.frames import FrameRequest
from portside.domain.sandbox import Sandbox
from portside.engines.base import ManagedEngine, ProcessEngine
from portside.errors import EngineUnreachable, Failure
from portside.files import DISK_FULL_REMEDY, is_low_on_space, write_private
from portside.launch import saved_events
from portside.launch.build import build_launch
from portside.net.preload import preload_aiohttp
from portside.services import Services
from portside.spawn import start_worker
from portside.spec import LaunchSpec
from portside.supervisor import protocol
from portside.supervisor.client import observe
from portside.supervisor.daemon import runner
from portside.supervisor.daemon.alerts import AgentStatus, AlertMonitor
from portside.supervisor.daemon.approvals import HostAsker
from portside.supervisor.daemon.invites import InviteRedeemer
from portside.supervisor.daemon.limit_monitor import LimitMonitor
from portside.supervisor.daemon.monitor import HealthMonitor
from portside.supervisor.daemon.runs_view import RunsPublisher
from portside.supervisor.daemon.status import SharedStatus
from portside.supervisor.daemon.upgrades import UpgradeWatcher
from portside.supervisor.daemon.webhooks import WebhookManager, list_webhook_routes
from portside.supervisor.log import SandboxLog
from portside.supervisor.request import PROTOCOL

_RETRY_SECONDS = 5
_TICK_SECONDS = 0.2
_UPKEEP_SECONDS = 15


class Supervisor:
    def __init__(self, services: Services, sandbox: Sandbox, echo: Callable[[str], None]) -> None:
        self._services, self._sandbox, self._echo = services, sandbox, echo
        self._folder = services.folder(sandbox)
        self._log_file = SandboxLog(self._folder)
        self._status = SharedStatus(protocol.SupervisorStatus(cache=str(services.cache)))
        self._webhooks = WebhookManager(self._connect, self._log)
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
        self._redeemer = InviteRedeemer(services, sandbox.id, self._log)
        self._asker = HostAsker(services, lambda: self._runner.list_events())
        self._upgrades = UpgradeWatcher(services, self._log)
        self._monitor = HealthMonitor(services, self._status, self._log, self._is_disk_full)
        self._limits = LimitMonitor(services, self._status, self._log)
        self._launch: LaunchSpec | None = None
        self._logged_error = ""
        self._retry = self._disk_was_full = self._restart_requested = False
        # How often a failed sandbox has been tried again, and when the next try is due.
        self._relaunches = 0
        self._relaunch_at: float | None = None
        # With `interrupted`, the exit also ends an agent that would outlive its supervisor.
        self.exiting = self.interrupted = False
        # A command has asked that this process run the installed code once the loop has ended.
        self.handover_requested = False

    @property
    def _report(self) -> protocol.SupervisorStatus:
        return self._status.current

    def _create_runner(self, sandbox: Sandbox) -> runner.Runner:
        # Only one runner is imported, since every sandbox pays for its supervisor's memory.
        engine = self._services.engine(sandbox)
        common = self._services, sandbox, self._status, self._log, self._saved_events
        if isinstance(engine, ManagedEngine):
            from portside.supervisor.daemon.managed_runner import ManagedRunner

            return ManagedRunner(engine, *common)
        preload_aiohttp()
        from portside.supervisor.daemon.process_runner import ProcessRunner

        assert isinstance(engine, ProcessEngine)
        return ProcessRunner(engine, *common)

    def _connect(self, port: int, timeout: float) -> socket.socket | None:
        with suppress(Failure):
            return self._services.engine(self._sandbox).connect(self._sandbox.instance, port, timeout)
        return None

    def run(self, change_lock: int | None = None) -> int | None:
        """Supervise until told to exit, or until an upgraded Portside can take over.

        In a handover, the old code returns the descriptor of the change lock, and the new code is called with it.
        """
        self._log("supervisor started")
        with closing(protocol.ControlServer(self._folder, self._handle_request)) as server:
            if change_lock is not None:
                os.close(change_lock)
            try:
                while not self.exiting:
                    server.ensure_listening()
                    self._tick()
                    if (change_lock := self._lock_for_handover()) is not None:
                        self._log("Portside was upgraded; handing over to the new code")
                        return change_lock
                    self._wake.wait(_TICK_SECONDS)
                    self._wake.clear()
            except Exception as error:
                # The error's own text is left out, since it may quote a secret.
                frame = traceback.extract_tb(error.__traceback__)[-1]
                self._log(f"supervisor failed: {type(error).__name__} at line {frame.lineno} of {frame.filename}")
                raise
            finally:
                self._webhooks.sync([])
                self._close(shut_down=(stopped := self.interrupted or self._should_stop()))
                if not stopped and (matches := self._runner.take_matches()):
                    self._redeemer.start_worker(matches)
                self._save_events()
                self._log("supervisor stopped")
        return None

    def _tick(self) -> None:
        try:
            self._sync_with_store()
            self._poll()
        except Exception as error:
            # A late import after an upgrade mixes old and new code. The agent keeps running until the handover.
            self._upgrades.rescan()
            if not self._upgrades.upgraded:
                raise
            self._defer_apply(f"Portside was upgraded, and its old supervisor failed ({type(error).__name__}).")

    def _lock_for_handover(self) -> int | None:
        """Take the change lock, if the new code is ready and no alert, invite or command is under way."""
        with suppress(OSError):
            if self._upgrades.poll(self._sandbox) and self._alerts.is_idle() and self._redeemer.is_idle():
                return self._services.store.take_change_lock(self._sandbox.name)
        return None

    def _handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        op = request.get("op")
        if op == "exit":
            self.handover_requested, self.exiting = request.get("handover") is True, True
            self._wake.set()
            # The caller learns of the end when the connection closes with this process.
            threading.Event().wait()
        if op == "frame":
            return {"frame": codec.encode(self._runner.send_frame(codec.decode(FrameRequest, request["request"])))}
        # After an upgrade, opening an engine could mix old and new code.
        if op == "health" and self._report.agent == "running" and not self._upgrades.upgraded:
            return observe.answer_health(self._services, self._sandbox)
        if op == "reload" and request.get("protocol") == PROTOCOL:
            with self._status.changed:
                retry_failed = request.get("retry") is True and self._report.agent == "failed"
                self._retry = self._retry or retry_failed or self._report.agent == "unknown"
                self._fingerprint = None
                self._status.update(apply_error="")
                self._wake.set()
                while not self._report.apply_error and (self._report.revision < request["revision"] or self._retry):
                    self._status.changed.wait()
        if op == "restart":
            with self._status.changed:
                self._restart_requested = True
                self._wake.set()
                self._status.changed.wait_for(lambda: not self._restart_requested)
        if op == "probe":
            self._monitor.request_probe()
            self._wake.set()
        elif op == "rescan":
            self._upgrades.rescan()
        else:
            self._runner.refresh()
        events = [*self._runner.list_events(), *self._webhooks.list_bind_errors()]
        return dict(codec.encode(replace(self._report, events=events, upgraded=self._upgrades.upgraded)))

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
        """Return the sandbox, or None once it is stopped or destroyed. A missing database is neither."""
        store = self._services.store
        sandbox = store.find_by_id(self._sandbox.id)
        if sandbox is None and self._folder.is_dir():
            names = store.get_names()
            # No names means that the database is gone. Our own means that a copy was put back between the two reads.
            if not names or self._sandbox.id in names:
                remedy = "`portside doctor` offers the last good one."
                raise Failure("The database is missing.", remedy, detail=f"It belongs in {store.home}.")
        return sandbox if sandbox and sandbox.record.running else None

    def _defer_apply(self, reason: str) -> None:
        if reason != self._logged_error:
            self._log(f"keeping the agent as it is: {reason}")
        self._logged_error, self._retry_at = reason, time.monotonic() + _RETRY_SECONDS
        self._status.update(apply_error=reason)

    def _apply(self, sandbox: Sandbox) -> None:
        before, settings = self._sandbox, sandbox.record.engine_config.settings
        if sandbox.engine != before.engine or settings != before.record.engine_config.settings:
            self._close(shut_down=True)
            self._runner = self._create_runner(sandbox)
            self._view = RunsPublisher(self._services)
        if sandbox.revision != before.revision:
            self._relaunches, self._relaunch_at = 0, None
        self._sandbox = sandbox
        launch, policy = build_launch(self._services, sandbox)
        self._runner.apply_policy(sandbox, policy)
        self._webhooks.sync(list_webhook_routes(sandbox, launch))
        if sandbox.is_paused:
            self._runner.pause()
            self._status.update(agent="held", crashes=0, reason="")
        elif not self._limits.keep_held(sandbox, self._runner, launch, retry=self._retry):
            self._view.refresh(sandbox)
            if launch != self._launch and self._report.agent == "running" and self._is_disk_full():
                # The new launch's files would not fit, and trying would stop the running agent.
                detail = f"No space left on device: {self._services.store.home}."
                raise protocol.NotApplied("The disk is full.", DISK_FULL_REMEDY, detail=detail)
            self._runner.run(launch, retry=self._retry)
            self._launch = launch

    def _is_disk_full(self) -> bool:
        with suppress(OSError):
            return not self._sandbox.outlives_supervisor and is_low_on_space(self._services.store.home)
        return False

    def _should_stop(self) -> bool:
        """Return True if the store says stopped. The command that saved that may have been killed since."""
        with suppress(Failure, OSError):
            return self._read_desired() is None
        return False

    def _close(self, *, shut_down: bool) -> bool:
        try:
            self._runner.close(shut_down=shut_down)
        except (Failure, OSError) as error:
            self._log(f"could not end the agent: {protocol.describe_error(error)}")
            return False
        return True

    def _fail(self, error: Failure | OSError) -> None:
        reason = protocol.describe_error(error)
        if not isinstance(error, EngineUnreachable):
            # The failed revision may be one that stops a channel, so the old agent must not keep running.
            self._log(f"cannot run the agent: {reason}")
            self._webhooks.sync([])
            if self._close(shut_down=True) or not self._sandbox.outlives_supervisor:
                self._status.update(agent="failed", crashes=0, reason=reason)
                return
        elif self._report.agent != "unknown":
            self._log(f"cannot reach the engine: {reason}")
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._status.update(agent="unknown", reason=reason)

    def _poll(self) -> None:
        if self.exiting:
            return
        now = time.monotonic()
        self._webhooks.retry()
        if now >= self._retry_at and ((unreachable := self._report.agent == "unknown") or self._logged_error):
            self._retry, self._fingerprint = self._retry or unreachable, None
        restart = self._restart_requested
        try:
            if restart:
                self._log("restarting the agent, as requested")
                self._runner.restart("a restart was requested")
            self._relaunch_failed(now)
            self._runner.poll()
            if self._limits.poll(self._sandbox, self._runner, self._launch):
                self._retry, self._fingerprint = True, None
            self._monitor.poll(self._sandbox, self._runner, running=self._report.agent == "running")
        except (Failure, OSError) as error:
            self._fail(error)
        if restart:
            self._restart_requested = False
            self._status.update()
        if self._report.agent != "unknown":
            self._view.refresh(self._sandbox)
        self._alerts.poll(self._sandbox, self._get_agent_status(now))
        self._asker.poll(self._sandbox)
        self._redeemer.poll(self._runner.take_matches)
        self._save_learned_groups()
        # After a crash during a job, the saved events show whether the new agent had served anybody.
        if self._sandbox.job or now >= self._upkeep_at:
            self._save_events()
        if now >= self._upkeep_at:
            self._upkeep_at, self._fingerprint = now + _UPKEEP_SECONDS, None
            self._recover_change()

    def _relaunch_failed(self, now: float) -> None:
        """Retry a failed sandbox at growing delays, and at once when a full disk has free space again."""
        failed = self._report.agent == "failed" and not self._limits.is_holding
        was_full, self._disk_was_full = self._disk_was_full, failed and self._is_disk_full()
        if not failed:
            self._relaunch_at = None
            if now - self._up_since > runner.STEADY_SECONDS:
                self._relaunches = 0
        elif was_full and not self._disk_was_full:
            self._log("the disk has free space again; starting the agent")
            self._retry, self._fingerprint = True, None
        elif self._relaunch_at is None:
            delay = runner.RETRY_DELAYS[min(self._relaunches, len(runner.RETRY_DELAYS) - 1)]
            self._log(f"trying again in {delay} s")
            self._relaunch_at = now + delay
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
        # An alert carries the reason to a chat. In the state `unknown`, that reason would be the engine's words.
        crashed = report.crashes > len(runner.BACK_OFF) and report.agent != "unknown"
        return AgentStatus(
            failed=report.agent == "failed" and not self._limits.is_holding,
            crash_reason=report.reason if crashed else "",
            up_seconds=now - self._up_since,
            hung=self._monitor.watchdog.has_restarted_for("hung"),
            disconnected=report.disconnected if report.responsive else None,
            logged_out=report.logged_out,
            breach=report.breach,
        )

    def _recover_change(self) -> None:
        """Finish or undo a change whose command was killed, so that the bot does not stay down."""
        name, is_recovering = self._sandbox.name, self._recovery and self._recovery.poll() is None
        if self._sandbox.is_changing and not (is_recovering or self._services.store.is_changing(name)):
            self._log("a change was cut off; finishing or undoing it")
            with suppress(OSError):
                self._recovery = start_worker("recover", {"name": name}, self._services.build_daemon_env())

    def _save_learned_groups(self) -> None:
        """Save a newly admitted group at once, and put it in the policy, which is all that a new pod's proxy has."""
        learned = [each for each in self._runner.list_events() if each.person]
        if learned != self._learned_groups and self._report.agent == "running":
            self._learned_groups = learned
            self._save_events()
            if self._sandbox.outlives_supervisor:
                with suppress(Failure, OSError):
                    self._runner.apply_policy(self._sandbox, build_launch(self._services, self._sandbox)[1])

    def _save_events(self) -> None:
        if (current := self._runner.list_events()) != self._saved_events:
            with suppress(OSError):
                write_private(saved_events.get_path(self._folder), json.dumps(codec.encode(current)).encode())
                self._saved_events = current

    def _log(self, text: str, source: str = "portside") -> None:
        self._echo(self._log_file.write(source, text))
