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
from portside.plan.runs import Run
from portside.plan.sandbox import Sandbox
from portside.plan.types import hash_of
from portside.supervisor import observe
from portside.supervisor.site import Site
from portside.supervisor.wiring import MODEL

# An agent that stays up this long has recovered, so its next failure is news.
RECOVERED_SECONDS = 30
# The same for a token that works again. It is longer, since a channel may have one good token and one bad.
ACCEPTED_SECONDS = 300
_LOOK_SECONDS = 1
# Before a matter that the last process did not settle is handed over again.
_AGAIN_SECONDS = 300
# A run's own process begins its deliveries well within this time of its end.
_OVERDUE_SECONDS = 60
_DOWN = "down"


@dataclass(frozen=True)
class Matter:
    kind: Literal["agent", "token", "over", "run"]
    # `agent`, the owner of a token, or a run's id.
    subject: str
    # The owner is told once for each.
    episode: str = ""
    # Portside's own words, fit for a chat.
    cause: str = ""


@dataclass(frozen=True)
class Condition:
    """The agent, as its supervisor knows it."""

    failed: bool
    # Why, if that was for crashing.
    crashes: str
    up_seconds: float


class Alerts:
    def __init__(self, site: Site, sightings: Callable[[], list[dict[str, Any]]]) -> None:
        self._site, self._sightings = site, sightings
        # Older sightings may be of a token that has been replaced since.
        self._began = time.time()
        self._look_at = 0.0
        self._fingerprint: object = None
        self._chosen = self._just_changed = False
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
            matters = [*self._troubles(sandbox, agent), *self._runs()]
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
        self._chosen, self._unannounced = False, []
        self._told = store.notices.told(sandbox.id)
        self._fingerprint = fingerprint
        if store.notices.choice(sandbox.id):
            self._chosen, since = True, store.notices.since(sandbox.id) or 0
            self._unannounced = [
                run
                for run in store.runs.of(sandbox.id)
                if (run.background or run.kind == "alert") and not run.deliveries and run.started >= since
            ]

    def _troubles(self, sandbox: Sandbox, agent: Condition) -> Iterator[Matter]:
        if self._chosen and agent.failed and self._told.get("agent") != _DOWN:
            yield Matter("agent", "agent", _DOWN, agent.crashes)
        if "agent" in self._told and agent.up_seconds > RECOVERED_SECONDS:
            yield Matter("over", "agent")
        if not (self._chosen or self._told):
            return
        replies = [each for each in self._sightings() if each["kind"] == "reply" and each["last_seen"] >= self._began]
        for owner, episode in tokens_of(sandbox).items():
            last = observe.last_contact(replies, owner)
            refusals = [each for each in replies if (each["owner"], each["status"]) == (owner, 401)]
            refused_at = max((each["last_seen"] for each in refusals), default=self._began)
            accepted = bool(last and last["status"] != 401 and last["last_seen"] > refused_at + ACCEPTED_SECONDS)
            # A channel's refusal is checked with its provider, so it counts even between calls that succeed.
            rejected = last in refusals if owner == MODEL else refusals and not accepted
            if accepted and owner in self._told:
                yield Matter("over", owner)
            elif rejected and self._chosen and self._told.get(owner) != episode:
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
