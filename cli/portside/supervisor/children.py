"""Keeps an agent that is the supervisor's child, with the proxy in a thread."""

import time
from dataclasses import asdict
from typing import Any

from portside.egress.policy import Catch, Policy, Sighting
from portside.egress.proxy import Proxy
from portside.engines.base import ChildEngine
from portside.plan.sandbox import Sandbox
from portside.spec import Launch
from portside.supervisor import keeper


class Children(keeper.Keeper):
    def __init__(self, engine: ChildEngine, *common: Any) -> None:
        super().__init__(*common)
        self._engine, self._instance = engine, self._sandbox.instance
        self._proxy: Proxy | None = None
        self._policy: Policy | None = None
        self._running = False
        self._restart_at: float | None = None

    def enforce(self, sandbox: Sandbox, policy: Policy) -> None:
        self._policy = policy
        if self._proxy:
            self._proxy.update(policy)
            return
        listener = self._engine.egress_listener(self._instance)
        earlier = [Sighting(**sighting) for sighting in self._sightings]
        self._proxy = Proxy(listener, policy, lambda line: self._say("proxy", line), earlier)
        self._proxy.start()

    def run(self, launch: Launch, *, retry: bool) -> None:
        if launch != self._launch or retry:
            self._launch, self._crashes = launch, 0
            self._update(crashes=0, reason="")
            self.start()

    def start(self) -> None:
        assert self._launch
        self._engine.ensure(self._instance, self._launch, lambda line: self._say("agent", line))
        self.started_at, self._running, self._restart_at = time.monotonic(), True, None
        self._update(agent="running")

    def hold(self) -> None:
        self._launch, self._running, self._restart_at = None, False, None
        self._engine.stop(self._instance)

    def watch(self) -> None:
        now = time.monotonic()
        if self._proxy and self._policy and not self._proxy.alive():
            self._end_proxy()
            self.enforce(self._sandbox, self._policy)
        if self._restart_at is not None and now >= self._restart_at:
            self.start()
        elif self._running and (code := self._engine.exit_code(self._instance)) is not None:
            self._running = False
            self._engine.stop(self._instance)
            self._crashes = 1 if now - self.started_at > keeper.STEADY_SECONDS else self._crashes + 1
            if not self._has_failed(code, pausing=True):
                self._restart_at = now + keeper.BACK_OFF[self._crashes - 1]

    def close(self, *, for_good: bool) -> None:
        # The agent goes before the proxy, since it may need that to flush.
        try:
            self.hold()
        finally:
            self._end_proxy()

    def _end_proxy(self) -> None:
        if self._proxy:
            self._sightings = self.sightings()
            self._proxy.close()
            self._proxy = None

    def sightings(self) -> list[dict[str, Any]]:
        proxy = self._proxy
        return [asdict(sighting) for sighting in proxy.sightings()] if proxy else self._sightings

    def take_catches(self) -> list[Catch]:
        return self._proxy.take_catches() if self._proxy else []
