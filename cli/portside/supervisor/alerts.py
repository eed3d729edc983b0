"""Notices what the owner should hear of, and has a short-lived process tell them, since a supervisor never writes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any, Literal

from portside.errors import Failure
from portside.files import is_short_of_room
from portside.plan.runs import Run
from portside.plan.sandbox import Sandbox
from portside.plan.types import hash_of
from portside.supervisor import keeper, observe, watchdog
from portside.supervisor.site import Site
from portside.supervisor.wiring import MODEL

# An agent that stays up this long has recovered, so its next failure is news.
RECOVERED_SECONDS = 30
# The same for a token, a model or a disk that works again. It is longer, since each of those can come and go.
ACCEPTED_SECONDS = 300
# An agent gets this long to mend a channel or a failing model call by itself, as by trying again.
FAILING_SECONDS = 60
_LOOK_SECONDS = 1
# Before a matter that the last process did not settle is handed over again.
_AGAIN_SECONDS = 300
# A run's own process begins its deliveries well within this time of its end.
_OVERDUE_SECONDS = 60
_DOWN = "down"
_HUNG = "hung"
_MODEL_CALLS = "model calls"
# A file in the sandbox's folder, there once the owner is told. It is empty, so that it fits on a full disk.
_DISK_MARK = "disk-full"


@dataclass(frozen=True)
class Matter:
    kind: Literal["agent", "hang", "token", "login", "model", "disk", "over", "run"]
    # The name under which the store keeps the episode, such as the owner of a token. For a run, its id.
    subject: str
    # The owner is told once for each.
    episode: str = ""
    # Portside's own words, fit for a chat.
    cause: str = ""
    remedy: str = ""


@dataclass(frozen=True)
class Condition:
    """The agent, as its supervisor knows it."""

    failed: bool
    # Why, if that was for crashing.
    crashes: str
    up_seconds: float
    # Whether the watchdog has restarted it for a hang, in an episode that is not over.
    hung: bool
    # The channels that it calls disconnected, or None while it does not answer.
    disconnected: list[str] | None
    # Those whose pairing has ended.
    logged_out: list[str]


class Alerts:
    def __init__(self, site: Site, sightings: Callable[[], list[dict[str, Any]]]) -> None:
        self._site, self._sightings = site, sightings
        # Older sightings may be of a token that has been replaced since.
        self._began = time.time()
        self._look_at = 0.0
        self._fingerprint: object = None
        self._wanted = self._just_changed = self._disk_told = False
        # When the disk was last seen full and the model's calls failing, and since when those have failed.
        self._full_at = self._failing_at = time.monotonic()
        self._failing_since: float | None = None
        self._down_since: dict[str, float] = {}
        self._told: dict[str, str] = {}
        self._unannounced: list[Run] = []
        self._handed: dict[Matter, float] = {}
        self._teller: subprocess.Popen[bytes] | None = None

    def watch(self, sandbox: Sandbox, agent: Condition) -> None:
        """Cheap enough for every pass. It never raises, since nothing here is worth the bot."""
        now = time.monotonic()
        if now < self._look_at or (self._teller and self._teller.poll() is None):
            return
        self._look_at = now + _LOOK_SECONDS
        with suppress(Failure, OSError):
            self._read(sandbox)
            if self._has_disk_filled(sandbox, now):
                self._hand_over(sandbox, [Matter("disk", "disk")])
                return
            seen = self._sightings() if self._wanted or self._told else []
            matters = [*self._agent(agent), *self._tokens(sandbox, seen, agent), *self._logins(sandbox, agent)]
            matters += [*self._model(sandbox, seen, now), *self._runs()]
            self._handed = {each: at for each, at in self._handed.items() if each in matters}
            due = [each for each in matters if now >= self._handed.get(each, now)]
            if due and not self._is_changing(sandbox):
                self._handed |= dict.fromkeys(due, now + _AGAIN_SECONDS)
                self._hand_over(sandbox, due)

    def _read(self, sandbox: Sandbox) -> None:
        store = self._site.store
        fingerprint = store.fingerprint()
        # A process dies without a write, so a live run's lock has to be looked at.
        died = any(run.status == "running" and not store.runs.alive(run.id) for run in self._unannounced)
        changed = fingerprint != self._fingerprint
        if not (changed or died or self._just_changed):
            return
        # A commit reaches the files a moment before readers see it, so each change gets a second look.
        self._just_changed = changed
        self._wanted, self._unannounced = False, []
        self._told = store.notices.told(sandbox.id)
        self._fingerprint = fingerprint
        if (choice := store.notices.choice(sandbox.id)) != ():
            # With no choice made, only alerts are sent, and none from before this supervisor.
            self._wanted, since = True, store.notices.since(sandbox.id) or self._began
            self._unannounced = [
                run
                for run in store.runs.of(sandbox.id)
                if ((run.background and choice) or run.kind == "alert") and not run.deliveries and run.started >= since
            ]

    def _has_disk_filled(self, sandbox: Sandbox, now: float) -> bool:
        """Return True once for an episode. The store cannot be written now, so it does not keep this one."""
        mark = self._site.folder(sandbox) / _DISK_MARK
        if not is_short_of_room(self._site.store.home):
            if now - self._full_at > ACCEPTED_SECONDS:
                self._disk_told = False
                with suppress(OSError):
                    mark.unlink()
            return False
        self._full_at = now
        if self._disk_told or not self._wanted or mark.exists():
            return False
        self._disk_told = True
        with suppress(OSError):
            mark.touch(0o600)
        return True

    def _agent(self, agent: Condition) -> Iterator[Matter]:
        if self._wanted and agent.failed and self._told.get("agent") != _DOWN:
            yield Matter("agent", "agent", _DOWN, agent.crashes)
        # One that the supervisor tries again may run for a minute each time before it crashes.
        if "agent" in self._told and agent.up_seconds > (keeper.STEADY_SECONDS if agent.crashes else RECOVERED_SECONDS):
            yield Matter("over", "agent")
        if self._wanted and agent.hung and _HUNG not in self._told:
            yield Matter("hang", _HUNG, _HUNG)
        if _HUNG in self._told and not agent.hung and agent.up_seconds > watchdog.CALM_SECONDS:
            yield Matter("over", _HUNG)

    def _model(self, sandbox: Sandbox, sightings: list[dict[str, Any]], now: float) -> Iterator[Matter]:
        if (problem := observe.model_problem(sandbox, sightings)) is None:
            self._failing_since = None
            if _MODEL_CALLS in self._told and now - self._failing_at > ACCEPTED_SECONDS:
                yield Matter("over", _MODEL_CALLS)
            return
        self._failing_at, self._failing_since = now, self._failing_since or now
        # A 401 has the alert of a rejected token.
        recent = any(each["kind"] == "chat" and each["status"] != 401 and self._is_recent(each) for each in sightings)
        lasting = problem.id == "model.no-credit" or now - self._failing_since >= FAILING_SECONDS
        episode = f"{tokens_of(sandbox)[MODEL]} {problem.id}"
        if self._wanted and recent and lasting and self._told.get(_MODEL_CALLS) != episode:
            yield Matter("model", _MODEL_CALLS, episode, problem.cause, problem.remedy)

    def _is_recent(self, sighting: dict[str, Any]) -> bool:
        return bool(sighting["last_seen"] >= self._began)

    def _logins(self, sandbox: Sandbox, agent: Condition) -> Iterator[Matter]:
        for channel in sandbox.plan.active if agent.disconnected is not None else ():
            subject = f"{channel.id} login"
            if channel.id in agent.logged_out and self._wanted and subject not in self._told:
                yield Matter("login", subject, channel.id)
            elif channel.id not in (agent.disconnected or ()) and subject in self._told:
                yield Matter("over", subject)

    def _tokens(self, sandbox: Sandbox, sightings: list[dict[str, Any]], agent: Condition) -> Iterator[Matter]:
        replies = [each for each in sightings if each["kind"] == "reply" and self._is_recent(each)]
        now, down = time.monotonic(), set(agent.disconnected or ()).difference(agent.logged_out)
        self._down_since = {owner: self._down_since.get(owner, now) for owner in down}
        for owner, episode in tokens_of(sandbox).items():
            last = observe.last_contact(replies, owner)
            refusals = [each for each in replies if (each["owner"], each["status"]) == (owner, 401)]
            refused_at = max((each["last_seen"] for each in refusals), default=self._began)
            accepted = bool(last and last["status"] != 401 and last["last_seen"] > refused_at + ACCEPTED_SECONDS)
            # A channel's refusal is checked with its provider, so it counts even between calls that succeed.
            rejected = last in refusals if owner == MODEL else refusals and not accepted
            # WeChat refuses a token inside a 200, so only the agent's own word shows it.
            if owner in self._down_since:
                accepted, rejected = False, rejected or now - self._down_since[owner] >= FAILING_SECONDS
            if accepted and owner in self._told:
                yield Matter("over", owner)
            elif rejected and self._wanted and self._told.get(owner) != episode:
                yield Matter("token", owner, episode)

    def _runs(self) -> Iterator[Matter]:
        for run in self._unannounced:
            if run.status == "interrupted" or (run.ended and time.time() - run.ended > _OVERDUE_SECONDS):
                yield Matter("run", run.id)

    def _is_changing(self, sandbox: Sandbox) -> bool:
        """A command that tries a new token or version reports on that itself, and takes back what fails."""
        with self._site.store.change_lock(sandbox.name, 0) as free:
            return not free

    def _hand_over(self, sandbox: Sandbox, matters: list[Matter]) -> None:
        self._teller = subprocess.Popen(
            [sys.executable, "-P", "-m", "portside.flows.alerts", sandbox.id, json.dumps(list(map(astuple, matters)))],
            cwd="/",
            env=self._site.service_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def tokens_of(sandbox: Sandbox) -> dict[str, str]:
    """For the model and each active channel, a mark that changes with its secrets."""
    hashes = {each.id: [binding.hash or "" for binding in each.bindings] for each in sandbox.plan.active}
    if model := sandbox.record.model:
        hashes[MODEL] = [model.provider, model.url, model.key]
    return {owner: hash_of(" ".join([sandbox.id, *parts]))[:16] for owner, parts in hashes.items()}
