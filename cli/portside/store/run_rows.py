"""Converts runs to and from rows. An unreadable row becomes a damaged run, and does not affect the others."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from portside import codec
from portside.domain.runs import DeliveryResult, NoticeDelivery, Run, RunKind, RunStatus, RunSummary
from portside.redact import redact

# No sender tries for this long, so a delivery that is still "sending" has lost its process.
_SENDING_SECONDS = 900
_SELECT_RUNS = "SELECT id, sandbox, kind, status, background, started, ended, summary FROM runs"
_SELECT_PARTS = """
    SELECT runs.id, name, kind, coalesce(part.status, runs.status), background, started, ended,
           coalesce(part.summary, runs.summary)
    FROM run_parts AS part JOIN runs ON runs.id = run_id JOIN sandboxes ON sandboxes.id = sandbox_id
"""
_SELECT_DELIVERIES = """
    SELECT run_id, name, channel, result, at, detail FROM run_deliveries JOIN sandboxes ON id = sandbox_id
    WHERE run_id IN (SELECT value FROM json_each(:runs)) AND coalesce(:sandbox, sandbox_id) = sandbox_id
    ORDER BY name, channel
"""


def sanitize(text: str) -> str:
    return redact(text).encode(errors="replace").decode()


def dump_summary(summary: RunSummary) -> str:
    parts = [summary.outcome, summary.reason, summary.next_step, summary.detail]
    return json.dumps(list(map(sanitize, parts)), ensure_ascii=False)


def select(connection: sqlite3.Connection, sandbox_id: str | None, prefix: str) -> list[Run]:
    """Return the runs whose id starts with `prefix`, newest first, whole or as one sandbox sees them."""
    connection.text_factory = lambda stored: stored.decode(errors="replace")
    conditions = ["sandbox_id = :sandbox"] if sandbox_id else []
    conditions += ["runs.id >= :prefix AND runs.id < :prefix || '~'"] if prefix else []
    select = _SELECT_PARTS if sandbox_id else _SELECT_RUNS
    query = f"{select} WHERE {' AND '.join(conditions) or 1} ORDER BY runs.number DESC"
    found = connection.execute(query, {"sandbox": sandbox_id, "prefix": prefix}).fetchall()
    deliveries = defaultdict(list)
    wanted = {"runs": json.dumps([str(row[0]) for row in found]), "sandbox": sandbox_id}
    for run_id, *row in connection.execute(_SELECT_DELIVERIES, wanted):
        deliveries[run_id].append(_parse_delivery(row))
    return [_parse_run(row, tuple(deliveries[row[0]])) for row in found]


def _parse_delivery(row: Sequence[Any]) -> NoticeDelivery:
    name, channel, result, at, detail = row
    if result not in get_args(DeliveryResult) or not _is_time(at):
        return NoticeDelivery(name, str(channel), "failed", 0, "Its record is damaged.")
    if result == "sending" and time.time() - at > _SENDING_SECONDS:
        return NoticeDelivery(name, str(channel), "failed", at, "It was cut off, and may or may not have arrived.")
    return NoticeDelivery(name, str(channel), result, at, str(detail))


def _parse_run(row: Sequence[Any], deliveries: tuple[NoticeDelivery, ...]) -> Run:
    run_id, name, kind, status, background, started, ended, summary = row
    known_kind, name = kind in get_args(RunKind), name if isinstance(name, str) else None
    if known_kind and status in get_args(RunStatus) and _is_time(started) and (ended is None or _is_time(ended)):
        with suppress(ValueError, TypeError, RecursionError):
            outcome, reason, next_step, *rest = codec.decode(list[str], json.loads(summary))
            # Release 0.3.0 stored no fourth part.
            (detail,) = rest or [""]
            summary = RunSummary(outcome, reason, next_step, detail, unsplit=not rest)
            return Run(run_id, name, kind, status, bool(background), started, ended, summary, deliveries)
    unreadable = RunSummary("The record of this run is damaged, so how it went is not known.")
    started = started if _is_time(started) else 0
    return Run(str(run_id), name, kind if known_kind else "unknown", "damaged", False, started, None, unreadable)


def _is_time(value: object) -> bool:
    return isinstance(value, float) and 0 <= value < 1e11
