"""The supervisor's loop. It only reads the store: each pass makes what runs match the latest revision."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from portside.egress.policy import Policy, Sighting
from portside.egress.proxy import Proxy
from portside.errors import Failure
from portside.files import write_private
from portside.plan.sandbox import Sandbox
from portside.spec import Launch
from portside.supervisor import control
from portside.supervisor.alerts import Alerts, Condition
from portside.supervisor.assemble import assemble, openings
from portside.supervisor.inbound import Inbound
from portside.supervisor.invites import Admissions
from portside.supervisor.log import Log
from portside.supervisor.site import Site
from portside.supervisor.view import RunView

# Seconds before each restart in a row. Then it gives up, since providers punish a bot that reconnects without end.
BACK_OFF = (1, 2, 4, 8, 16)
_STEADY_SECONDS = 300
_PASS_SECONDS = 0.2
_CHORE_SECONDS = 15


class Supervisor:
    def __init__(self, site: Site, sandbox: Sandbox, echo: Callable[[str], None]) -> None:
        self._site, self._sandbox, self._echo = site, sandbox, echo
        self._folder = site.folder(sandbox)
        self._engine = site.engine(sandbox)
        self._log = Log(self._folder)
        self._report = control.Report(cache=str(site.cache))
        self._proxy: Proxy | None = None
        self._inbound = Inbound(partial(self._engine.dial, sandbox.instance), partial(self._say, "portside"))
        self._launch: Launch | None = None
        self._wake = threading.Event()
        self._progress = threading.Condition()
        self._fingerprint: object = None
        self._saved: list[dict[str, Any]] = control.sightings(self._folder, None)
        self._started_at = self._restart_at = self._chores_at = 0.0
        self._recovery: subprocess.Popen[bytes] | None = None
        self._view = RunView(site, self._engine)
        self._alerts = Alerts(site, self._sightings)
        self._admissions = Admissions(site, partial(self._say, "portside"))
        self._retry = False
        self.ending = False

    def run(self) -> None:
        self._say("portside", "supervisor started")
        with control.answer(self._folder, self._answer):
            try:
                while not self.ending:
                    self._follow_store()
                    self._watch()
                    self._wake.wait(_PASS_SECONDS)
                    self._wake.clear()
            finally:
                self._inbound.follow([])
                # The agent goes before the proxy, since it may need that to flush.
                self._engine.stop(self._sandbox.instance)
                self._save_sightings()
                if self._proxy:
                    self._proxy.close()
                self._say("portside", "supervisor stopped")

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("op") == "exit":
            self.ending = True
            self._wake.set()
            # The caller learns of the end when the connection closes with this process.
            threading.Event().wait()
        if request.get("op") == "reload" and request.get("protocol") == control.PROTOCOL:
            with self._progress:
                self._retry = self._retry or (request.get("retry") is True and self._report.agent == "failed")
                self._fingerprint = None
                self._wake.set()
                self._progress.wait_for(lambda: self._report.revision >= request["revision"] and not self._retry)
        return asdict(replace(self._report, sightings=[*self._sightings(), *map(asdict, self._inbound.troubles())]))

    def _follow_store(self) -> None:
        fingerprint = self._site.store.fingerprint()
        if fingerprint == self._fingerprint:
            return
        self._fingerprint = fingerprint
        try:
            sandbox = self._site.store.by_id(self._sandbox.id)
        except Failure as failure:
            # A damaged or newer store is no reason to silence a working bot.
            self._say("portside", f"going on as it is: {failure.message}")
            return
        if sandbox is None or not sandbox.record.running:
            self.ending = True
        elif sandbox.revision != self._report.revision or self._retry:
            self._sandbox = sandbox
            try:
                self._apply(sandbox)
            except (Failure, OSError) as error:
                self._fail(error)
            self._retry = False
            self._update(revision=sandbox.revision)

    def _apply(self, sandbox: Sandbox) -> None:
        launch, policy = assemble(self._site, sandbox)
        self._enforce(policy)
        self._inbound.follow(openings(sandbox, launch))
        if sandbox.held:
            self._engine.stop(sandbox.instance)
            self._launch = None
            self._update(agent="held", crashes=0, reason="")
        elif launch != self._launch or self._retry:
            self._launch = launch
            self._update(crashes=0, reason="")
            self._start()

    def _enforce(self, policy: Policy) -> None:
        if self._proxy:
            self._proxy.update(policy)
            return
        listener = self._engine.egress_listener(self._sandbox.instance)
        earlier = [Sighting(**sighting) for sighting in self._saved]
        self._proxy = Proxy(listener, policy, lambda line: self._say("proxy", line), earlier)
        self._proxy.start()

    def _start(self) -> None:
        assert self._launch
        self._view.refresh(self._sandbox)
        self._engine.ensure(self._sandbox.instance, self._launch, lambda line: self._say("agent", line))
        self._started_at = time.monotonic()
        self._update(agent="running")

    def _fail(self, error: Failure | OSError) -> None:
        """A revision that cannot be applied may be one that stops a channel, so nothing of the old one stays."""
        reason = f"{error.message} {error.remedy}" if isinstance(error, Failure) else str(error)
        self._say("portside", f"cannot run the agent: {reason}")
        self._inbound.follow([])
        if self._proxy:
            self._proxy.close()
        self._proxy = self._launch = None
        with contextlib.suppress(Failure, OSError):
            self._engine.stop(self._sandbox.instance)
        self._update(agent="failed", crashes=0, reason=reason)

    def _watch(self) -> None:
        if self.ending:
            return
        now = time.monotonic()
        self._inbound.retry()
        try:
            if self._proxy and not self._proxy.alive():
                self._proxy.close()
                self._proxy = None
                self._enforce(assemble(self._site, self._sandbox)[1])
            if self._report.agent == "restarting" and now >= self._restart_at:
                self._start()
            elif (
                self._report.agent == "running" and (code := self._engine.exit_code(self._sandbox.instance)) is not None
            ):
                self._crashed(code, now)
        except (Failure, OSError) as error:
            self._fail(error)
        self._view.refresh(self._sandbox)
        self._alerts.watch(self._sandbox, self._condition(now))
        if self._proxy:
            self._admissions.follow(self._sandbox, self._proxy.take_catches)
        if now >= self._chores_at:
            self._chores_at = now + _CHORE_SECONDS
            self._fingerprint = None
            self._save_sightings()
            self._rescue()

    def _condition(self, now: float) -> Condition:
        report = self._report
        return Condition(
            failed=report.agent == "failed",
            crashes=report.reason if report.crashes > len(BACK_OFF) else "",
            up_seconds=now - self._started_at if report.agent == "running" else 0,
        )

    def _crashed(self, code: int, now: float) -> None:
        self._engine.stop(self._sandbox.instance)
        crashes = 1 if now - self._started_at > _STEADY_SECONDS else self._report.crashes + 1
        reason = f"the agent exited with code {code}"
        if crashes > len(BACK_OFF):
            self._say("portside", f"{reason}; giving up after {crashes} exits in a row")
            self._update(agent="failed", crashes=crashes, reason=f"{reason}, {crashes} times in a row")
        else:
            self._say("portside", f"{reason}; restarting it in {BACK_OFF[crashes - 1]} s")
            self._restart_at = now + BACK_OFF[crashes - 1]
            self._update(agent="restarting", crashes=crashes, reason=reason)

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

    def _sightings(self) -> list[dict[str, Any]]:
        proxy = self._proxy
        return [asdict(sighting) for sighting in proxy.sightings()] if proxy else self._saved

    def _save_sightings(self) -> None:
        if (current := self._sightings()) != self._saved:
            self._saved = current
            with contextlib.suppress(OSError):
                write_private(control.sightings_file(self._folder), json.dumps(current).encode())

    def _update(self, **changes: Any) -> None:
        with self._progress:
            self._report = replace(self._report, **changes)
            self._progress.notify_all()

    def _say(self, source: str, text: str) -> None:
        self._echo(self._log.write(source, text))
