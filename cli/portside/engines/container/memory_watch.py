"""Holds a container on this host to its memory limit where its engine has no cgroup, as rootless on cgroup v1."""

import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from portside.domain.limits import EffectiveLimits
from portside.engines.base import LimitState
from portside.engines.bubblewrap.limits import LimitWatch
from portside.engines.bubblewrap.meter import Meter
from portside.engines.container.inventory import WATCHED_MEMORY, Container
from portside.engines.guest.safe_fs import closing_fd
from portside.engines.log_parsing import parse_time
from portside.engines.syscalls import kill_pidfd, open_pidfd
from portside.errors import Failure

_POLL_MILLISECONDS = 100
_RETRY_SECONDS = 2
# How long an engine may take to notice that a container was killed.
_EXIT_SECONDS = 10
# By instance. An engine does not hold them, since a supervisor opens a new one for each image.
_watches: dict[str, "MemoryWatch"] = {}


class MemoryWatch(threading.Thread):
    """Kills the agent's container each time that it passes its limit, and the engine starts it again."""

    def __init__(self, find_agent: Callable[[], Container | None]) -> None:
        super().__init__(daemon=True)
        self._find_agent, self._killed_at = find_agent, 0.0
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def has_killed(self, agent: Container) -> bool:
        """Return True if this watch caused the container's last end."""
        return self._killed_at > 0 and -1 < parse_time(agent.finished_at) - self._killed_at < _EXIT_SECONDS

    def run(self) -> None:
        """Follow the container through its restarts, until it is removed or has no such limit."""
        while not self._cancelled.is_set():
            with suppress(Failure, OSError):
                if (agent := self._find_agent()) and agent.running and (limit := get_limit(agent)):
                    self._watch(agent.pid, limit)
                elif agent is None or not get_limit(agent):
                    return
            self._cancelled.wait(_RETRY_SECONDS)

    def _watch(self, pid: int, limit: int) -> None:
        watch, ended = LimitWatch(pid, EffectiveLimits(limit), in_scope=False), select.poll()
        # The descriptor stays with this process, even once another has its pid.
        with closing_fd(open_pidfd(pid)) as process:
            ended.register(process, select.POLLIN)
            while not (ended.poll(_POLL_MILLISECONDS) or self._cancelled.is_set()):
                if watch.find_exceeded(None) == "memory":
                    self._killed_at = time.time()
                    kill_pidfd(process)


def start(instance: str, find_agent: Callable[[], Container | None]) -> None:
    """Watch the instance's agent, in place of any earlier watch on it."""
    if earlier := _watches.get(instance):
        earlier.cancel()
    _watches[instance] = MemoryWatch(find_agent)
    _watches[instance].start()


def has_killed(instance: str, agent: Container) -> bool:
    return instance in _watches and _watches[instance].has_killed(agent)


def get_limit(agent: Container) -> int:
    """Return the memory limit that the supervisor has to enforce, or 0."""
    return int(agent.labels.get(WATCHED_MEMORY, 0))


def inspect(agent: Container) -> LimitState | None:
    """Return None if the container is not watched, or cannot be measured from this host."""
    with suppress(OSError):
        if limit := get_limit(agent):
            return LimitState("supervisor", limit, Meter(agent.pid).measure()[0])
    return None
