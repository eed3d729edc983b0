"""Updates the file from which an agent answers `/runs`."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from portside import channels
from portside.chat import messages
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.launch import host_env
from portside.services import Services
from portside.spec import RUNS_FILE

_RETRY_SECONDS = 5
# A commit reaches the store's files a moment before readers see it, so each change is read twice.
_SETTLE_SECONDS = 1


class RunsPublisher:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._fingerprint: object = None
        self._running: list[str] = []
        self._retry_at: float | None = None
        self._published = ""

    def refresh(self, sandbox: Sandbox) -> None:
        """Publish the view if it changed. It never raises, since a view is no reason to stop a working bot."""
        try:
            fingerprint = (self._services.store.fingerprint(), sandbox.revision)
            is_alive = self._services.store.runs.is_alive
            changed = fingerprint != self._fingerprint or not all(map(is_alive, self._running))
            if changed or (self._retry_at is not None and time.monotonic() >= self._retry_at):
                self._fingerprint = fingerprint
                self._retry_at = time.monotonic() + _SETTLE_SECONDS if changed else None
                self._publish(sandbox)
        except Exception:
            self._running = []
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _publish(self, sandbox: Sandbox) -> None:
        try:
            runs = self._services.store.runs.list_for(sandbox.id)
        except (Failure, OSError):
            runs, self._retry_at = None, time.monotonic() + _RETRY_SECONDS
        self._running = [run.id for run in runs or () if run.status == "running"]
        subscription: Sequence[str] | Literal["damaged"] | None = "damaged"
        with suppress(Failure, OSError):
            subscription = self._services.store.notices.get_subscription(sandbox.id)
        inputs = messages.RunsViewInput(
            sandbox=sandbox.name,
            runs=runs,
            subscription=subscription,
            active=[channel.id for channel in sandbox.plan.active],
            manifests=channels.load_manifests(),
            format_time=partial(_format_time, _get_zone(sandbox)),
        )
        text = json.dumps(messages.build_view(inputs), ensure_ascii=False)
        if text != self._published:
            self._services.engine(sandbox).publish_view(sandbox.instance, RUNS_FILE, text)
            self._published = text


def _get_zone(sandbox: Sandbox) -> tzinfo:
    try:
        return ZoneInfo(host_env.get_timezone(sandbox))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


def _format_time(zone: tzinfo, seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(seconds, zone)
    except (OverflowError, ValueError, OSError):
        return "at an unknown time"
    return f"{moment.day} {moment:%b %H:%M %Z}"
