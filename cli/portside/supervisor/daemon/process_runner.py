"""Runs the agent as the supervisor's child, and the proxy in a thread."""

import threading
import time
from contextlib import suppress
from typing import Any

from portside.domain.events import ProxyEvent
from portside.domain.frames import FrameReply, FrameRequest
from portside.domain.sandbox import Sandbox
from portside.egress.policy import InviteMatch, ProxyPolicy
from portside.egress.proxy import EgressProxy
from portside.engines.base import ProcessEngine
from portside.journal.file import JournalFile
from portside.spec import LaunchSpec
from portside.supervisor.client import logins
from portside.supervisor.daemon import runner


def _preload_cas(policy: ProxyPolicy) -> None:
    """Load the CAs while the agent boots, so that its first call need not. That call reports any fault in them."""
    with suppress(OSError, ValueError):
        policy.proxy_settings.get_tls_context()


class ProcessRunner(runner.Runner):
    def __init__(self, engine: ProcessEngine, *common: Any) -> None:
        super().__init__(*common)
        self._engine, self._instance = engine, self._sandbox.instance
        self._proxy: EgressProxy | None = None
        self._policy: ProxyPolicy | None = None
        self._matches: list[InviteMatch] = []
        self._running = False
        self._restart_at: float | None = None

    def apply_policy(self, sandbox: Sandbox, policy: ProxyPolicy) -> None:
        self._policy = policy
        logins.recall_from_other_engine(self._services, sandbox)
        if self._proxy:
            self._proxy.update(policy)
            return
        listener = self._engine.listen_egress(self._instance)
        log, folder = lambda line: self._log(line, "proxy"), self._services.store.secrets.get_folder(sandbox.id)
        journal = JournalFile(self._services.folder(sandbox))
        self._proxy = EgressProxy(listener, policy, log, self._events, login_folder=folder, journal=journal)
        self._proxy.start()
        threading.Thread(target=_preload_cas, args=[policy], daemon=True).start()

    def run(self, launch: LaunchSpec, *, retry: bool) -> None:
        if launch != self._launch or retry:
            self._launch, self._crashes = launch, 0
            self._status.update(crashes=0, reason="")
            self.start()

    def start(self) -> None:
        assert self._launch
        self._engine.ensure_agent(self._instance, self._launch, lambda line: self._log(line, "agent"))
        self.started_at, self._running, self._restart_at = time.monotonic(), True, None
        self._report_started()

    def pause(self) -> None:
        self._launch, self._running, self._restart_at = None, False, None
        self._engine.stop(self._instance)

    def _kill(self) -> None:
        self._engine.kill(self._instance)
        self.pause()

    def poll(self) -> None:
        now = time.monotonic()
        if self._proxy and self._policy and not self._proxy.is_alive():
            self._stop_proxy()
            self.apply_policy(self._sandbox, self._policy)
        if self._restart_at is not None and now >= self._restart_at:
            self.start()
        elif self._running:
            self._check_agent(now)

    def _check_agent(self, now: float) -> None:
        code = self._engine.poll(self._instance)
        if exceeded := self._engine.find_exceeded_limit(self._instance):
            self._engine.kill(self._instance)
        elif code is None:
            return
        self._running = False
        self._engine.stop(self._instance)
        self._crashes = 1 if now - self.started_at > runner.STEADY_SECONDS else self._crashes + 1
        if not self._report_crash(code, backing_off=True, exceeded=exceeded):
            self._restart_at = now + runner.BACK_OFF[self._crashes - 1]

    def refresh(self) -> None:
        if proxy := self._proxy:
            proxy.journal.flush()

    def close(self, *, shut_down: bool) -> None:
        # The agent stops first, since it may need the proxy to send its last replies.
        try:
            self.pause()
        finally:
            self._stop_proxy()

    def _stop_proxy(self) -> None:
        if self._proxy:
            self._events = self.list_events()
            self._proxy.close()
            self._matches += self._proxy.take_matches()
            self._proxy = None

    def send_frame(self, request: FrameRequest) -> FrameReply:
        return proxy.send_frame(request) if (proxy := self._proxy) else FrameReply(sent=False)

    def list_events(self) -> list[ProxyEvent]:
        return proxy.list_events() if (proxy := self._proxy) else self._events

    def take_matches(self) -> list[InviteMatch]:
        from_closed_proxy, self._matches = self._matches, []
        return from_closed_proxy + (self._proxy.take_matches() if self._proxy else [])
