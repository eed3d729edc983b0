"""Keeps an agent and a proxy that their engine runs and restarts. Asking it is slow, so it is seldom asked."""

import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from portside.egress import document
from portside.egress.line import Line
from portside.egress.policy import Catch, Policy
from portside.engines.base import Observation, ResidentEngine
from portside.errors import Failure
from portside.plan.sandbox import Sandbox
from portside.spec import Launch
from portside.supervisor import control, keeper
from portside.supervisor.engine_log import EngineLog

_FRESH_SECONDS = 1
_IDLE_SECONDS = 20
# Under the time for which a command waits for the supervisor's answer.
_ASKER_PATIENCE = 3


class Residents(keeper.Keeper):
    def __init__(self, engine: ResidentEngine, *common: Any) -> None:
        super().__init__(*common)
        self._engine, self._instance = engine, self._sandbox.instance
        self._mark = control.resident_mark(self._site.folder(self._sandbox))
        self._policy: Policy | None = None
        self._line: Line | None = None
        self._restarts = 0
        self._failed = False
        self._looked_at = self._look_at = self._collect_at = 0.0
        self._looked = threading.Condition()

    def enforce(self, sandbox: Sandbox, policy: Policy) -> None:
        if sandbox.record.placement != self._sandbox.record.placement:
            self._collect()
            engine = self._site.engine(sandbox)
            assert isinstance(engine, ResidentEngine)
            self._engine, self._policy, self._launch = engine, None, None
        self._sandbox = sandbox
        if policy != self._policy:
            self._policy = None
            self._push(policy)

    def _push(self, policy: Policy) -> None:
        self._mark.touch(0o600)
        self._engine.enforce(self._instance, document.dump(policy, self._sandbox.revision))
        self._policy = policy
        self._read_proxy()
        self._connect()

    def run(self, launch: Launch, *, retry: bool) -> None:
        if launch == self._launch and not retry:
            return
        if self._launch and launch.needs_restart(self._launch):
            self._collect()
        self._launch, self._crashes = launch, 0
        self.start()
        self._update(crashes=0, reason="")

    def start(self) -> None:
        launch, self._launch = self._launch, None
        assert launch
        self._engine.ensure(self._instance, launch)
        seen = self._engine.observe(self._instance)
        self._launch, self._failed, self.started_at = launch, False, time.monotonic()
        # An adopted agent's earlier restarts are not in a row, unless it is still failing.
        self._restarts = seen.restarts - (seen.agent == "restarting")
        self._look_at = 0
        self._update(agent="running")

    def hold(self) -> None:
        self._launch = None
        self._collect()
        self._engine.stop(self._instance)

    def watch(self) -> None:
        now = time.monotonic()
        if now < self._look_at:
            return
        try:
            self._look_at = now + (2 * _FRESH_SECONDS if self._crashes and not self._failed else _IDLE_SECONDS)
            if self._policy:
                self._judge(self._engine.observe(self._instance), self._policy, now)
            if now >= self._collect_at:
                self._collect()
        except Failure:
            # Nothing is known to be in force any more, so the next attempt pushes it all.
            self._policy = self._launch = None
            raise
        finally:
            with self._looked:
                self._looked_at = time.monotonic()
                self._looked.notify_all()

    def _judge(self, seen: Observation, policy: Policy, now: float) -> None:
        if not seen.proxy_up:
            self._push(policy)
        self._read_proxy()
        self._connect()
        if self._launch is None or self._failed:
            return
        # An engine may count a restart only once the next attempt begins.
        ended = max(seen.restarts, self._restarts + (seen.agent == "restarting" and not self._crashes))
        if seen.agent == "absent":
            self._say("portside", "the agent was removed from its engine; starting it again")
            self.run(self._launch, retry=True)
        elif self._engine.needs_remount(self._instance):
            self._say("portside", "a shared repository's config or hooks changed; restarting to keep them read-only")
            self._collect()
            self.run(self._launch, retry=True)
        elif seen.agent == "stuck":
            self._update(agent="failed", reason=seen.reason)
        elif ended > self._restarts:
            steady = now - self.started_at > keeper.STEADY_SECONDS
            self._crashes = (0 if steady else self._crashes) + ended - self._restarts
            self._restarts, self.started_at = ended, now
            self._collect()
            if self._has_failed(seen.exit_code):
                self._failed = True
                self._engine.stop(self._instance)
        elif seen.agent != "restarting":
            if now - self.started_at > keeper.STEADY_SECONDS:
                self._crashes = 0
            self._update(agent="running")

    def hasten(self) -> None:
        self._read_proxy()
        with self._looked:
            if time.monotonic() - (last := self._looked_at) > _FRESH_SECONDS:
                self._look_at = 0
                self._looked.wait_for(lambda: self._looked_at != last, _ASKER_PATIENCE)

    def close(self, *, for_good: bool) -> None:
        self._policy = self._launch = None
        self._read_proxy()
        self._disconnect()
        if for_good:
            self._collect()
            self._engine.shut_down(self._instance)
            self._mark.unlink(missing_ok=True)

    def sightings(self) -> list[dict[str, Any]]:
        return self._sightings

    def take_catches(self) -> list[Catch]:
        if (line := self._line) and self._policy and self._policy.watches:
            try:
                return line.take_catches()
            except OSError:
                self._line, self._look_at = None, 0
        return []

    def _connect(self) -> None:
        if self._line is None and (connection := self._engine.proxy_line(self._instance)):
            self._line = Line(connection)
            self._read_proxy()

    def _disconnect(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()

    def _read_proxy(self) -> None:
        if line := self._line:
            try:
                self._sightings = [asdict(sighting) for sighting in line.sightings()]
            except OSError:
                self._line, self._look_at = None, 0

    def _collect(self) -> None:
        """An engine's log goes with its container."""
        self._collect_at = time.monotonic() + _IDLE_SECONDS
        with suppress(Failure, OSError):
            EngineLog(self._site.folder(self._sandbox), self._engine, self._instance).collect()
