"""The interface through which a supervisor keeps its agent and proxy running, on any engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from portside.domain.events import ProxyEvent
from portside.domain.frames import FrameReply, FrameRequest
from portside.domain.limits import LimitBreach, Resource
from portside.domain.sandbox import Sandbox
from portside.egress.policy import InviteMatch, ProxyPolicy
from portside.services import Services
from portside.spec import LaunchSpec
from portside.supervisor.daemon.status import SharedStatus
from portside.supervisor.protocol import describe_exit

# Seconds before each restart in a row. After the last, the sandbox counts as failed.
BACK_OFF = (1, 2, 4, 8, 16)
# Seconds before each retry of a failed sandbox. The last repeats, and is long, since providers punish quick logins.
RETRY_DELAYS = (15, 30, 60, 120, 300)
STEADY_SECONDS = 300
_IDLE_COMMAND = ("/bin/sleep", "2147483647")


class Runner(ABC):
    """`log` takes a line, and its source unless that is Portside itself."""

    def __init__(
        self,
        services: Services,
        sandbox: Sandbox,
        status: SharedStatus,
        log: Callable[..., None],
        saved_events: list[ProxyEvent],
    ) -> None:
        self._services, self._sandbox, self._status, self._log = services, sandbox, status, log
        self._events = saved_events
        self._launch: LaunchSpec | None = None
        self._crashes = 0
        # Why the sandbox runs without its agent, if it does.
        self._hold_reason = ""
        self.started_at = 0.0

    @abstractmethod
    def apply_policy(self, sandbox: Sandbox, policy: ProxyPolicy) -> None:
        """Give the proxy its policy. This is the first step of each revision."""

    @abstractmethod
    def run(self, launch: LaunchSpec, *, retry: bool) -> None: ...

    def restart(self, reason: str) -> None:
        """Stop an agent that has not exited, and start it again."""
        if launch := self._launch:
            self._status.update(agent="restarting", crashes=0, reason=reason)
            self.pause()
            self.run(launch, retry=True)

    def hold(self, launch: LaunchSpec, reason: str) -> None:
        """End the agent and all that it started. The sandbox comes back without it, so that `exec` still works."""
        if not self._hold_reason:
            self._kill()
        self._hold_reason = reason
        self.run(replace(launch, command=_IDLE_COMMAND, home_files={}), retry=False)
        self._report_started()

    def release(self) -> None:
        """Let the next `run` start the agent again."""
        self._hold_reason = ""

    def _kill(self) -> None:
        self.pause()

    def _report_started(self) -> None:
        if self._hold_reason:
            self._status.update(agent="failed", reason=self._hold_reason)
        else:
            self._status.update(agent="running")

    @abstractmethod
    def start(self) -> None:
        """Start the agent with its last launch, without resetting the count of crashes."""

    @abstractmethod
    def pause(self) -> None:
        """Return once the agent is down. The proxy stays."""

    @abstractmethod
    def poll(self) -> None:
        """Check on the agent and the proxy. The loop calls this at every pass."""

    def refresh(self) -> None:  # noqa: B027
        """Return once the status is fresh. A thread that answers a command calls this."""

    @abstractmethod
    def close(self, *, shut_down: bool) -> None:
        """End the agent and the proxy. Without `shut_down`, an engine that can keeps them running."""

    @abstractmethod
    def list_events(self) -> list[ProxyEvent]: ...

    @abstractmethod
    def take_matches(self) -> list[InviteMatch]: ...

    def send_frame(self, request: FrameRequest) -> FrameReply:
        """Pass the frame to a proxy in this process. A proxy in a container gets it through its own control socket."""
        return FrameReply(sent=False)

    def _report_crash(self, code: int | None, *, backing_off: bool = False, exceeded: Resource | None = None) -> bool:
        """Report the crash that has just been counted. `backing_off` is whether BACK_OFF decides the next start."""
        reason = describe_exit(code)
        if exceeded and self._launch:
            limits = self._launch.limits
            may_be_lower = exceeded == "memory" and limits.memory_is_default and self._sandbox.has_image
            breach = LimitBreach(exceeded, 0 if may_be_lower else limits.get(exceeded), time.time())
            reason = breach.cause
            self._status.update(breach=breach)
        if self._crashes <= len(BACK_OFF):
            self._log(f"{reason}; restarting it" + f" in {BACK_OFF[self._crashes - 1]} s" * backing_off)
            self._status.update(agent="restarting", crashes=self._crashes, reason=reason)
            return False
        reason += f", {self._crashes} times in a row"
        self._log(reason)
        self._status.update(agent="failed", crashes=self._crashes, reason=reason)
        return True
