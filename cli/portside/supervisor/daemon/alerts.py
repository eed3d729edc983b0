"""Notices what the owner should hear of, and has a short-lived process tell them, since a supervisor never writes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Literal

from portside.domain.events import ProxyEvent
from portside.domain.runs import Run
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.files import is_low_on_space
from portside.launch.channel_setup import MODEL_OWNER
from portside.plan.types import hash_text
from portside.services import Services
from portside.supervisor.client import observe
from portside.supervisor.daemon import runner, watchdog

# An agent that stays up this long has recovered, so its next failure is news.
RECOVERED_SECONDS = 30
# The same for a token, a model or a disk that works again. It is longer, since each of those can come and go.
ACCEPTED_SECONDS = 300
# An agent gets this long to mend a channel or a failing model call by itself, as by trying again.
FAILING_SECONDS = 60
_POLL_SECONDS = 1
# Before a matter that the last process did not settle is handed over again.
_RETRY_SECONDS = 300
# A run's own process begins its deliveries well within this time of its end.
_OVERDUE_SECONDS = 60
_DOWN = "down"
_HUNG = "hung"
_MODEL_CALLS = "model calls"
# A file in the sandbox's folder, there once the owner is told. It is empty, so that it fits on a full disk.
_DISK_MARKER = "disk-full"


@dataclass(frozen=True)
class AlertEvent:
    kind: Literal["agent", "hang", "token", "login", "model", "disk", "over", "run"]
    # The name under which the store keeps the episode, such as the owner of a token. For a run, its id.
    subject: str
    # The owner is told once for each.
    dedupe_key: str = ""
    # Portside's own words, fit for a chat.
    cause: str = ""
    remedy: str = ""


@dataclass(frozen=True)
class AgentStatus:
    """The agent, as its supervisor knows it."""

    failed: bool
    # Why, if that was for crashing.
    crash_reason: str
    up_seconds: float
    # Whether the watchdog has restarted it for a hang, in an episode that is not over.
    hung: bool
    # The channels that it calls disconnected, or None while it does not answer.
    disconnected: list[str] | None
    # Those whose pairing has ended.
    logged_out: list[str]


class AlertMonitor:
    def __init__(self, services: Services, get_events: Callable[[], list[ProxyEvent]]) -> None:
        self._services, self._get_events = services, get_events
        # Older events may be of a token that has been replaced since.
        self._started_at = time.time()
        self._poll_at = 0.0
        self._fingerprint: object = None
        self._enabled = self._just_changed = self._disk_alerted = False
        # When the disk was last seen full and the model's calls failing, and since when those have failed.
        self._full_at = self._failing_at = time.monotonic()
        self._failing_since: float | None = None
        self._down_since: dict[str, float] = {}
        self._sent: dict[str, str] = {}
        self._unnotified: list[Run] = []
        self._retry_at: dict[AlertEvent, float] = {}
        self._worker: subprocess.Popen[bytes] | None = None

    def poll(self, sandbox: Sandbox, agent: AgentStatus) -> None:
        """Cheap enough for every pass. It never raises, since nothing here is worth the bot."""
        now = time.monotonic()
        if now < self._poll_at or (self._worker and self._worker.poll() is None):
            return
        self._poll_at = now + _POLL_SECONDS
        with suppress(Failure, OSError):
            self._read_store(sandbox)
            if self._has_disk_filled(sandbox, now):
                self._spawn_worker(sandbox, [AlertEvent("disk", "disk")])
                return
            seen = self._get_events() if self._enabled or self._sent else []
            matters = [
                *self._check_agent(agent),
                *self._check_tokens(sandbox, seen, agent),
                *self._check_logins(sandbox, agent),
            ]
            matters += [*self._check_model(sandbox, seen, now), *self._check_runs()]
            self._retry_at = {each: at for each, at in self._retry_at.items() if each in matters}
            due = [each for each in matters if now >= self._retry_at.get(each, now)]
            if due and not self._is_changing(sandbox):
                self._retry_at |= dict.fromkeys(due, now + _RETRY_SECONDS)
                self._spawn_worker(sandbox, due)

    def _read_store(self, sandbox: Sandbox) -> None:
        store = self._services.store
        fingerprint = store.fingerprint()
        # A process dies without a write, so a live run's lock has to be looked at.
        died = any(run.status == "running" and not store.runs.is_alive(run.id) for run in self._unnotified)
        changed = fingerprint != self._fingerprint
        if not (changed or died or self._just_changed):
            return
        # A commit reaches the files a moment before readers see it, so each change gets a second look.
        self._just_changed = changed
        self._enabled, self._unnotified = False, []
        self._sent = store.notices.get_sent_alerts(sandbox.id)
        self._fingerprint = fingerprint
        if (choice := store.notices.get_subscription(sandbox.id)) != ():
            # With no choice made, only alerts are sent, and none from before this supervisor.
            self._enabled, since = True, store.notices.get_subscribed_at(sandbox.id) or self._started_at
            self._unnotified = [
                run
                for run in store.runs.list_for(sandbox.id)
                if ((run.background and choice) or run.kind == "alert") and not run.deliveries and run.started >= since
            ]

    def _has_disk_filled(self, sandbox: Sandbox, now: float) -> bool:
        """Return True once for an episode. The store cannot be written now, so it does not keep this one."""
        mark = self._services.folder(sandbox) / _DISK_MARKER
        if not is_low_on_space(self._services.store.home):
            if now - self._full_at > ACCEPTED_SECONDS:
                self._disk_alerted = False
                with suppress(OSError):
                    mark.unlink()
            return False
        self._full_at = now
        if self._disk_alerted or not self._enabled or mark.exists():
            return False
        self._disk_alerted = True
        with suppress(OSError):
            mark.touch(0o600)
        return True

    def _check_agent(self, agent: AgentStatus) -> Iterator[AlertEvent]:
        if self._enabled and agent.failed and self._sent.get("agent") != _DOWN:
            yield AlertEvent("agent", "agent", _DOWN, agent.crash_reason)
        # One that the supervisor tries again may run for a minute each time before it crashes.
        if "agent" in self._sent and agent.up_seconds > (
            runner.STEADY_SECONDS if agent.crash_reason else RECOVERED_SECONDS
        ):
            yield AlertEvent("over", "agent")
        if self._enabled and agent.hung and _HUNG not in self._sent:
            yield AlertEvent("hang", _HUNG, _HUNG)
        if _HUNG in self._sent and not agent.hung and agent.up_seconds > watchdog.RESET_SECONDS:
            yield AlertEvent("over", _HUNG)

    def _check_model(self, sandbox: Sandbox, events: list[ProxyEvent], now: float) -> Iterator[AlertEvent]:
        if (problem := observe.find_model_problem(sandbox, events)) is None:
            self._failing_since = None
            if _MODEL_CALLS in self._sent and now - self._failing_at > ACCEPTED_SECONDS:
                yield AlertEvent("over", _MODEL_CALLS)
            return
        self._failing_at, self._failing_since = now, self._failing_since or now
        # A 401 has the alert of a rejected token.
        recent = any(each.kind == "chat" and each.status != 401 and self._is_recent(each) for each in events)
        lasting = problem.id == "model.no-credit" or now - self._failing_since >= FAILING_SECONDS
        episode = f"{hash_credentials(sandbox)[MODEL_OWNER]} {problem.id}"
        if self._enabled and recent and lasting and self._sent.get(_MODEL_CALLS) != episode:
            yield AlertEvent("model", _MODEL_CALLS, episode, problem.cause, problem.remedy)

    def _is_recent(self, event: ProxyEvent) -> bool:
        return event.last_seen >= self._started_at

    def _check_logins(self, sandbox: Sandbox, agent: AgentStatus) -> Iterator[AlertEvent]:
        for channel in sandbox.plan.active if agent.disconnected is not None else ():
            subject = f"{channel.id} login"
            if channel.id in agent.logged_out and self._enabled and subject not in self._sent:
                yield AlertEvent("login", subject, channel.id)
            elif channel.id not in (agent.disconnected or ()) and subject in self._sent:
                yield AlertEvent("over", subject)

    def _check_tokens(self, sandbox: Sandbox, events: list[ProxyEvent], agent: AgentStatus) -> Iterator[AlertEvent]:
        replies = [each for each in events if each.kind == "reply" and self._is_recent(each)]
        now, down = time.monotonic(), set(agent.disconnected or ()).difference(agent.logged_out)
        self._down_since = {owner: self._down_since.get(owner, now) for owner in down}
        for owner, episode in hash_credentials(sandbox).items():
            last = observe.find_last_event(replies, owner)
            refusals = [each for each in replies if (each.owner, each.status) == (owner, 401)]
            refused_at = max((each.last_seen for each in refusals), default=self._started_at)
            accepted = bool(last and last.status != 401 and last.last_seen > refused_at + ACCEPTED_SECONDS)
            # A channel's refusal is checked with its provider, so it counts even between calls that succeed.
            rejected = last in refusals if owner == MODEL_OWNER else refusals and not accepted
            # WeChat refuses a token inside a 200, so only the agent's own word shows it.
            if owner in self._down_since:
                accepted, rejected = False, rejected or now - self._down_since[owner] >= FAILING_SECONDS
            if accepted and owner in self._sent:
                yield AlertEvent("over", owner)
            elif rejected and self._enabled and self._sent.get(owner) != episode:
                yield AlertEvent("token", owner, episode)

    def _check_runs(self) -> Iterator[AlertEvent]:
        for run in self._unnotified:
            if run.status == "interrupted" or (run.ended and time.time() - run.ended > _OVERDUE_SECONDS):
                yield AlertEvent("run", run.id)

    def _is_changing(self, sandbox: Sandbox) -> bool:
        """A command that tries a new token or version reports on that itself, and takes back what fails."""
        with self._services.store.change_lock(sandbox.name, 0) as free:
            return not free

    def _spawn_worker(self, sandbox: Sandbox, alerts: list[AlertEvent]) -> None:
        self._worker = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "portside.workers.send_alerts",
                sandbox.id,
                json.dumps(list(map(astuple, alerts))),
            ],
            cwd="/",
            env=self._services.build_daemon_env(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def hash_credentials(sandbox: Sandbox) -> dict[str, str]:
    """For the model and each active channel, a mark that changes with its secrets."""
    hashes = {each.id: [binding.hash or "" for binding in each.bindings] for each in sandbox.plan.active}
    if model := sandbox.record.model:
        hashes[MODEL_OWNER] = [model.provider, model.url, model.key_hash]
    return {owner: hash_text(" ".join([sandbox.id, *parts]))[:16] for owner, parts in hashes.items()}
