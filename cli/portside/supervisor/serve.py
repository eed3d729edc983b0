"""The supervisor's loop. It only reads the store: each pass makes what runs match the latest revision."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from portside.engines.base import ChildEngine, ResidentEngine
from portside.errors import EngineUnreachable, Failure
from portside.files import MAKE_ROOM, is_short_of_room, write_private
from portside.plan.sandbox import Sandbox
from portside.spec import Launch
from portside.supervisor import control, keeper
from portside.supervisor.alerts import Alerts, Condition
from portside.supervisor.assemble import assemble, openings
from portside.supervisor.inbound import Inbound
from portside.supervisor.invites import Admissions
from portside.supervisor.log import Log
from portside.supervisor.monitor import Monitor
from portside.supervisor.observe import outlives_supervisor
from portside.supervisor.site import Site
from portside.supervisor.view import RunView

_AGAIN_SECONDS = 5
_PASS_SECONDS = 0.2
_CHORE_SECONDS = 15


class Supervisor:
    def __init__(self, site: Site, sandbox: Sandbox, echo: Callable[[str], None]) -> None:
        self._site, self._sandbox, self._echo = site, sandbox, echo
        self._folder = site.folder(sandbox)
        self._log = Log(self._folder)
        self._report = control.Report(cache=str(site.cache))
        self._inbound = Inbound(self._dial, partial(self._say, "portside"))
        self._wake = threading.Event()
        self._progress = threading.Condition()
        self._fingerprint: object = None
        self._saved: list[dict[str, Any]] = control.sightings(self._folder, None)
        self._learned: list[dict[str, Any]] = []
        self._chores_at = self._again_at = 0.0
        self._up_since = time.monotonic()
        self._recovery: subprocess.Popen[bytes] | None = None
        self._keeper = self._new_keeper(sandbox)
        self._view = RunView(site)
        self._alerts = Alerts(site, lambda: self._keeper.sightings())
        self._admissions = Admissions(site, partial(self._say, "portside"))
        self._monitor = Monitor(site, self._update, partial(self._say, "portside"), self._lacks_room)
        self._launch: Launch | None = None
        self._stall_said = ""
        self._retry = self._starved = self._restart_asked = False
        # How often a failed sandbox has been tried again, and when the next try is due.
        self._revivals = 0
        self._revive_at: float | None = None
        self._stopped = False
        self.ending = False

    def _new_keeper(self, sandbox: Sandbox) -> keeper.Keeper:
        # Each is imported only where it is needed, since a supervisor's memory is paid for each sandbox.
        engine, common = self._site.engine(sandbox), (self._site, sandbox, self._update, self._say, self._saved)
        if isinstance(engine, ResidentEngine):
            from portside.supervisor.residents import Residents

            return Residents(engine, *common)
        from portside.supervisor.children import Children

        assert isinstance(engine, ChildEngine)
        return Children(engine, *common)

    def stop(self) -> None:
        """End, and take along an agent that would outlive its supervisor."""
        self._stopped = self.ending = True

    def _dial(self, port: int, timeout: float) -> socket.socket | None:
        with contextlib.suppress(Failure):
            return self._site.engine(self._sandbox).dial(self._sandbox.instance, port, timeout)
        return None

    def run(self) -> None:
        self._say("portside", "supervisor started")
        with contextlib.closing(control.Answerer(self._folder, self._answer)) as answerer:
            try:
                while not self.ending:
                    answerer.keep()
                    self._follow_store()
                    self._watch()
                    self._wake.wait(_PASS_SECONDS)
                    self._wake.clear()
            finally:
                self._inbound.follow([])
                self._close(for_good=self._stopped or self._is_unwanted())
                self._save_sightings()
                self._say("portside", "supervisor stopped")

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("op") == "exit":
            self.ending = True
            self._wake.set()
            # The caller learns of the end when the connection closes with this process.
            threading.Event().wait()
        if request.get("op") == "reload" and request.get("protocol") == control.PROTOCOL:
            with self._progress:
                again = request.get("retry") is True and self._report.agent == "failed"
                self._retry = self._retry or again or self._report.agent == "unknown"
                self._fingerprint = None
                self._update(stalled="")
                self._wake.set()
                self._progress.wait_for(
                    lambda: self._report.stalled or (self._report.revision >= request["revision"] and not self._retry)
                )
        if request.get("op") == "restart":
            with self._progress:
                self._restart_asked = True
                self._wake.set()
                self._progress.wait_for(lambda: not self._restart_asked)
        if request.get("op") == "probe":
            self._monitor.ask_for_probe()
            self._wake.set()
        else:
            self._keeper.hasten()
        sightings = [*self._keeper.sightings(), *map(asdict, self._inbound.troubles())]
        return asdict(replace(self._report, sightings=sightings))

    def _follow_store(self) -> None:
        fingerprint = self._site.store.fingerprint()
        if fingerprint == self._fingerprint:
            return
        self._fingerprint = fingerprint
        try:
            sandbox = self._wanted()
        except (Failure, OSError) as error:
            # A damaged, missing or newer store is no reason to silence a working bot.
            self._stall(error.message if isinstance(error, Failure) else keeper.reason_of(error))
            return
        if sandbox is None:
            self.ending = True
            return
        if sandbox.revision != self._report.revision or self._retry:
            try:
                self._apply(sandbox)
            except control.NotInForce as failure:
                self._stall(failure.message)
                return
            except (Failure, OSError) as error:
                self._fail(error)
            self._retry = False
        self._stall_said = ""
        self._update(revision=sandbox.revision, stalled="")

    def _wanted(self) -> Sandbox | None:
        """None once it is stopped or destroyed. Somebody who puts back a copy first moves the database away."""
        store = self._site.store
        sandbox = store.by_id(self._sandbox.id)
        # With no names at all there is no database, and with its own, one has been put back since the first look.
        if sandbox is None and self._folder.is_dir() and (not (names := store.names()) or self._sandbox.id in names):
            raise Failure(f"The database in {store.home} is missing.", "`portside doctor` offers the last good one.")
        return sandbox if sandbox and sandbox.record.running else None

    def _stall(self, reason: str) -> None:
        if reason != self._stall_said:
            self._say("portside", f"going on as it is: {reason}")
        self._stall_said, self._again_at = reason, time.monotonic() + _AGAIN_SECONDS
        self._update(stalled=reason)

    def _apply(self, sandbox: Sandbox) -> None:
        if _place_of(sandbox) != _place_of(self._sandbox):
            self._close(for_good=True)
            self._keeper = self._new_keeper(sandbox)
            self._view = RunView(self._site)
        if sandbox.revision != self._sandbox.revision:
            self._revivals, self._revive_at = 0, None
        self._sandbox = sandbox
        launch, policy = assemble(self._site, sandbox)
        self._keeper.enforce(sandbox, policy)
        self._inbound.follow(openings(sandbox, launch))
        if sandbox.held:
            self._keeper.hold()
            self._update(agent="held", crashes=0, reason="")
        else:
            self._view.refresh(sandbox)
            if launch != self._launch and self._report.agent == "running" and self._lacks_room():
                # Its new files would not fit, and the attempt would cost the agent that is running.
                raise control.NotInForce(f"No space left on device: {self._site.store.home}.", MAKE_ROOM)
            self._keeper.run(launch, retry=self._retry)
            self._launch = launch

    def _lacks_room(self) -> bool:
        with contextlib.suppress(OSError):
            return not outlives_supervisor(self._sandbox) and is_short_of_room(self._site.store.home)
        return False

    def _is_unwanted(self) -> bool:
        """The command that stopped it may have been killed since."""
        with contextlib.suppress(Failure, OSError):
            return self._wanted() is None
        return False

    def _close(self, *, for_good: bool) -> bool:
        try:
            self._keeper.close(for_good=for_good)
        except (Failure, OSError) as error:
            self._say("portside", f"could not end the agent: {keeper.reason_of(error)}")
            return False
        return True

    def _fail(self, error: Failure | OSError) -> None:
        reason = keeper.reason_of(error)
        if not isinstance(error, EngineUnreachable):
            # A revision that cannot be applied may be one that stops a channel, so nothing of the old one stays.
            self._say("portside", f"cannot run the agent: {reason}")
            self._inbound.follow([])
            if self._close(for_good=True) or not outlives_supervisor(self._sandbox):
                self._update(agent="failed", crashes=0, reason=reason)
                return
        elif self._report.agent != "unknown":
            self._say("portside", f"cannot reach the engine: {reason}")
        self._again_at = time.monotonic() + _AGAIN_SECONDS
        self._update(agent="unknown", reason=reason)

    def _watch(self) -> None:
        if self.ending:
            return
        now = time.monotonic()
        self._inbound.retry()
        if self._report.agent == "unknown" and now >= self._again_at:
            self._retry, self._fingerprint = True, None
        if self._stall_said and now >= self._again_at:
            self._fingerprint = None
        asked = self._restart_asked
        try:
            if asked:
                self._say("portside", "restarting the agent, as asked")
                self._keeper.restart("a restart was asked for")
            self._revive(now)
            self._keeper.watch()
            self._monitor.watch(self._sandbox, self._keeper, running=self._report.agent == "running")
        except (Failure, OSError) as error:
            self._fail(error)
        if asked:
            self._restart_asked = False
            self._update()
        if self._report.agent != "unknown":
            self._view.refresh(self._sandbox)
        self._alerts.watch(self._sandbox, self._condition(now))
        self._admissions.follow(self._sandbox, self._keeper.take_catches)
        self._keep_learned_groups()
        if self._sandbox.job:
            # After a crash, they tell whether the new agent had served anybody.
            self._save_sightings()
        if now >= self._chores_at:
            self._chores_at = now + _CHORE_SECONDS
            self._fingerprint = None
            self._save_sightings()
            self._rescue()

    def _revive(self, now: float) -> None:
        """Try a failed sandbox again at growing pauses, and at once when a full disk has room again."""
        failed = self._report.agent == "failed"
        was_starved, self._starved = self._starved, failed and self._lacks_room()
        if not failed:
            self._revive_at = None
            if now - self._up_since > keeper.STEADY_SECONDS:
                self._revivals = 0
        elif was_starved and not self._starved:
            self._say("portside", "the disk has room again; starting the agent")
            self._retry, self._fingerprint = True, None
        elif self._revive_at is None:
            pause = keeper.RETRY_PAUSES[min(self._revivals, len(keeper.RETRY_PAUSES) - 1)]
            self._say("portside", f"trying again in {pause} s")
            self._revive_at = now + pause
        elif now >= self._revive_at:
            self._revivals, self._revive_at = self._revivals + 1, None
            if self._report.crashes > len(keeper.BACK_OFF):
                self._keeper.start()
            else:
                self._retry, self._fingerprint = True, None

    def _condition(self, now: float) -> Condition:
        report = self._report
        if report.agent != "running":
            self._up_since = now
        return Condition(
            failed=report.agent == "failed",
            crashes=report.reason if report.crashes > len(keeper.BACK_OFF) else "",
            up_seconds=now - self._up_since,
            hung=self._monitor.watchdog.has_restarted_for("hung"),
            disconnected=report.disconnected if report.answers else None,
            logged_out=report.logged_out,
        )

    def _rescue(self) -> None:
        """A command that was killed halfway must not leave the bot down until somebody notices."""
        sandbox = self._sandbox
        if (self._recovery and self._recovery.poll() is None) or not (sandbox.job or sandbox.held):
            return
        with contextlib.suppress(Failure, OSError):
            with self._site.store.change_lock(sandbox.name, 0) as abandoned:
                pass
            if abandoned:
                self._say("portside", "a change was cut off; finishing or undoing it")
                self._recovery = subprocess.Popen(
                    [sys.executable, "-P", "-m", "portside", "start", sandbox.name, "--unless-stopped", "--no-verify"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )

    def _keep_learned_groups(self) -> None:
        """Save a newly admitted group at once, and put it in the policy, which is all that a new pod's proxy has."""
        learned = [each for each in self._keeper.sightings() if each.get("person")]
        if learned != self._learned and self._report.agent == "running":
            self._learned = learned
            self._save_sightings()
            if outlives_supervisor(self._sandbox):
                with contextlib.suppress(Failure, OSError):
                    self._keeper.enforce(self._sandbox, assemble(self._site, self._sandbox)[1])

    def _save_sightings(self) -> None:
        if (current := self._keeper.sightings()) != self._saved:
            with contextlib.suppress(OSError):
                write_private(control.sightings_file(self._folder), json.dumps(current).encode())
                self._saved = current

    def _update(self, **changes: Any) -> None:
        with self._progress:
            self._report = replace(self._report, **changes)
            self._progress.notify_all()

    def _say(self, source: str, text: str) -> None:
        self._echo(self._log.write(source, text))


def _place_of(sandbox: Sandbox) -> tuple[object, ...]:
    return sandbox.engine, sandbox.record.placement.settings
