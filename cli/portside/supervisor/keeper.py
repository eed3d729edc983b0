"""What a supervisor needs of whoever keeps its agent and proxy going."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from portside.egress.policy import Catch, Policy
from portside.errors import Failure
from portside.files import disk_failure
from portside.plan.sandbox import Sandbox
from portside.spec import Launch
from portside.supervisor.site import Site

# Seconds before each restart in a row. After the last, the sandbox counts as failed.
BACK_OFF = (1, 2, 4, 8, 16)
# Seconds before each further try of a failed one. The last repeats, and is long, since providers punish quick logins.
RETRY_PAUSES = (15, 30, 60, 120, 300)
STEADY_SECONDS = 300


class Keeper(ABC):
    """`update` takes fields of the supervisor's report, and `say` a source and a line for the log."""

    def __init__(
        self,
        site: Site,
        sandbox: Sandbox,
        update: Callable[..., None],
        say: Callable[[str, str], None],
        earlier: list[dict[str, Any]],
    ) -> None:
        self._site, self._sandbox, self._update, self._say = site, sandbox, update, say
        self._sightings = earlier
        self._launch: Launch | None = None
        self._crashes = 0
        self.started_at = 0.0

    @abstractmethod
    def enforce(self, sandbox: Sandbox, policy: Policy) -> None:
        """The first step of each revision."""

    @abstractmethod
    def run(self, launch: Launch, *, retry: bool) -> None: ...

    def restart(self, reason: str) -> None:
        """Stop an agent that has not exited, and start it again."""
        if launch := self._launch:
            self._update(agent="restarting", crashes=0, reason=reason)
            self.hold()
            self.run(launch, retry=True)

    @abstractmethod
    def start(self) -> None:
        """Start the agent with the launch that it had. Its crashes go on counting."""

    @abstractmethod
    def hold(self) -> None:
        """Return once the agent is down. The proxy stays."""

    @abstractmethod
    def watch(self) -> None:
        """Called at every pass."""

    def hasten(self) -> None:  # noqa: B027
        """From another thread, for somebody who is asking: return once the report is fresh."""

    @abstractmethod
    def close(self, *, for_good: bool) -> None:
        """End agent and proxy. Unless it is `for_good`, those that need no supervisor go on."""

    @abstractmethod
    def sightings(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def take_catches(self) -> list[Catch]: ...

    def _has_failed(self, code: int | None, *, pausing: bool = False) -> bool:
        """Report the crash that has just been counted. `pausing` is whether BACK_OFF decides the next start."""
        reason = exit_reason(code)
        if self._crashes <= len(BACK_OFF):
            self._say("portside", f"{reason}; restarting it" + f" in {BACK_OFF[self._crashes - 1]} s" * pausing)
            self._update(agent="restarting", crashes=self._crashes, reason=reason)
            return False
        reason += f", {self._crashes} times in a row"
        self._say("portside", reason)
        self._update(agent="failed", crashes=self._crashes, reason=reason)
        return True


def exit_reason(code: int | None) -> str:
    return "the agent exited" + ("" if code is None else f" with code {code}")


def reason_of(error: Failure | OSError) -> str:
    if isinstance(error, Failure):
        return error.text
    return f"{disk_failure(error).message}."
