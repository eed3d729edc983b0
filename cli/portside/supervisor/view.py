"""Keeps the file current from which an agent answers `/runs`."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from portside import channels
from portside.errors import Failure
from portside.plan import chat
from portside.plan.runs import Run
from portside.plan.sandbox import Sandbox
from portside.spec import RUNS_FILE
from portside.supervisor import surroundings
from portside.supervisor.site import Site

_RETRY_SECONDS = 5
# A commit reaches the store's files a moment before readers see it, so each change gets a second look.
_SETTLE_SECONDS = 1


class RunView:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._seen: object = None
        self._running: list[str] = []
        self._again_at: float | None = None
        self._published = ""

    def refresh(self, sandbox: Sandbox) -> None:
        """Cheap unless something changed. It never raises, since a view is no reason to end a working bot."""
        try:
            seen = (self._site.store.fingerprint(), sandbox.revision)
            changed = seen != self._seen or not all(map(self._site.store.runs.alive, self._running))
            if changed or (self._again_at is not None and time.monotonic() >= self._again_at):
                self._seen = seen
                self._again_at = time.monotonic() + _SETTLE_SECONDS if changed else None
                self._publish(sandbox)
        except Exception:
            self._running = []
            self._again_at = time.monotonic() + _RETRY_SECONDS

    def _publish(self, sandbox: Sandbox) -> None:
        runs = self._runs(sandbox)
        self._running = [run.id for run in runs or () if run.status == "running"]
        facts = chat.Facts(
            sandbox=sandbox.name,
            runs=runs,
            choice=self._choice(sandbox),
            active=[channel.id for channel in sandbox.plan.active],
            manifests=channels.manifests(),
            time_of=partial(_time_of, _zone_of(sandbox)),
            private=private_folders(self._site),
        )
        text = json.dumps(chat.view(facts), ensure_ascii=False)
        if text != self._published:
            self._site.engine(sandbox).publish(sandbox.instance, RUNS_FILE, text)
            self._published = text

    def _runs(self, sandbox: Sandbox) -> list[Run] | None:
        try:
            return self._site.store.runs.of(sandbox.id)
        except (Failure, OSError):
            self._again_at = time.monotonic() + _RETRY_SECONDS
            return None

    def _choice(self, sandbox: Sandbox) -> Sequence[str] | Literal["damaged"] | None:
        try:
            return self._site.store.notices.choice(sandbox.id)
        except (Failure, OSError):
            return "damaged"


def private_folders(site: Site) -> tuple[str, ...]:
    return str(site.store.home), str(site.cache), str(Path.home())


def _zone_of(sandbox: Sandbox) -> tzinfo:
    try:
        return ZoneInfo(surroundings.timezone_of(sandbox))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


def _time_of(zone: tzinfo, seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(seconds, zone)
    except (OverflowError, ValueError, OSError):
        return "at an unknown time"
    return f"{moment.day} {moment:%b %H:%M %Z}"
