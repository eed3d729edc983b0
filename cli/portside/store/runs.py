"""Runs, their transcripts and their deliveries. A run is live for as long as some process holds its lock."""

import os
import secrets
import sqlite3
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from portside.domain.runs import MAX_RUNS, DeliveryResult, Run, RunKind, RunStatus, RunStep, RunSummary, StepLevel
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.store import run_rows
from portside.store.database import Database
from portside.store.locks import is_locked, lock_descriptor
from portside.store.run_rows import dump_summary, sanitize

_MAX_CANDIDATES = 5


@dataclass(frozen=True)
class RunLease:
    """The lock of a live run. A child that inherits the descriptor keeps the run live."""

    run_id: str
    descriptor: int


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_for(self, sandbox_id: str | None) -> list[Run]:
        """Return one sandbox's runs with its part of each, or all runs for None, newest first."""
        return self._select(sandbox_id, "")

    def find(self, run_id: str, sandbox_id: str | None) -> Run | None:
        return next(iter(self._select(sandbox_id, run_id)), None)

    def get(self, typed: str) -> Run:
        """Return the run with this id, which may be shortened while it is unambiguous."""
        prefix = typed.strip().lower()
        found = self._select(None, prefix) if prefix.isascii() and prefix.isalnum() else []
        if not found:
            # What was typed is not repeated, since it may be a token pasted in the wrong place.
            raise UsageError("There is no run with that id.", "`portside runs list` shows those that are kept.")
        if len(found) > 1:
            ids = ", ".join(run.id for run in found[:_MAX_CANDIDATES]) + ", ..." * (len(found) > _MAX_CANDIDATES)
            raise UsageError(f"{len(found)} runs have an id that starts so: {ids}", "Give more of the id.")
        return found[0]

    def _select(self, sandbox_id: str | None, prefix: str) -> list[Run]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            found = run_rows.select(connection, sandbox_id, prefix)
            dead = {run.id for run in found if run.status == "running" and not self.is_alive(run.id)}
            # A run may have ended normally after it was read and before its lock was checked.
            found = run_rows.select(connection, sandbox_id, prefix) if dead else found
        return [_apply_liveness(run, run.id in dead) if run.status == "running" else run for run in found]

    def read_transcript(self, run_id: str) -> list[RunStep]:
        query = "SELECT min(max(at + 0.0, 0), 1e10), level, text || '' FROM run_steps WHERE run_id = ?"
        found = self._database.query(f"{query} ORDER BY number", run_id)
        return [RunStep(at, level if level in get_args(StepLevel) else "note", text) for at, level, text in found]

    def is_alive(self, run_id: str) -> bool:
        return is_locked(self._get_lock_path(run_id))

    def _get_lock_path(self, run_id: str) -> Path:
        return self._database.home / "runs" / Path(run_id).name

    def release(self, lease: RunLease) -> None:
        with suppress(OSError):
            self._get_lock_path(lease.run_id).unlink()
        os.close(lease.descriptor)

    def begin(
        self, sandboxes: Collection[Sandbox], kind: RunKind, summary: RunSummary, *, background: bool = False
    ) -> RunLease:
        """Begin a run. `summary` says what is under way, and what to do if the run is cut off."""
        lease = None
        try:
            with self._database.writing() as db:
                run_id = secrets.token_hex(4)
                while db.execute("SELECT 1 FROM runs WHERE id = ?", [run_id]).fetchone():
                    run_id = secrets.token_hex(4)
                lease = RunLease(run_id, lock_descriptor(self._get_lock_path(run_id), wait=True))
                db.execute(
                    "INSERT INTO runs (id, kind, status, background, started, summary) VALUES (?, ?, ?, ?, ?, ?)",
                    [run_id, kind, "running", background, time.time(), dump_summary(summary)],
                )
                self._link_sandboxes(db.conn, run_id, [sandbox.id for sandbox in sandboxes])
                if not sandboxes:
                    self._prune_unlinked(db.conn)
        except BaseException:
            if lease:
                self.release(lease)
            raise
        return lease

    def resume(self, sandbox: Sandbox, kind: RunKind, summary: RunSummary) -> RunLease:
        """Continue the sandbox's last run of this kind, if it has one. The caller has its change lock."""
        last = next((run for run in self.list_for(sandbox.id) if run.kind == kind and run.status != "damaged"), None)
        if last is None:
            return self.begin([sandbox], kind, summary)
        lease = RunLease(last.id, lock_descriptor(self._get_lock_path(last.id), wait=True))
        try:
            with self._database.writing() as db:
                query = "UPDATE runs SET status = 'running', ended = NULL, summary = ? WHERE id = ?"
                db.execute(query, [dump_summary(summary), last.id])
        except BaseException:
            self.release(lease)
            raise
        return lease

    def append(self, run_id: str, steps: Collection[tuple[StepLevel, str]]) -> None:
        with self._database.writing() as db:
            query = "INSERT INTO run_steps (run_id, at, level, text) SELECT id, ?, ?, ? FROM runs WHERE id = ?"
            db.conn.executemany(query, ([time.time(), level, sanitize(text), run_id] for level, text in steps))

    def end(
        self,
        run_id: str,
        status: RunStatus,
        summary: RunSummary,
        parts: Mapping[str, tuple[RunStatus, RunSummary]] | None = None,
    ) -> None:
        """End a run. `parts` gives the result for each sandbox, by id, where that differs from the whole."""
        with self._database.writing() as db:
            if parts:
                self._link_sandboxes(db.conn, run_id, parts)
                db.conn.executemany(
                    "UPDATE run_parts SET status = ?, summary = ? WHERE run_id = ? AND sandbox_id = ?",
                    ([state, dump_summary(part), run_id, key] for key, (state, part) in parts.items()),
                )
            query = "UPDATE runs SET status = ?, summary = ?, ended = ? WHERE id = ?"
            db.execute(query, [status, dump_summary(summary), time.time(), run_id])

    def record(self, sandbox: Sandbox, kind: RunKind, status: RunStatus, summary: RunSummary) -> str:
        """Store a run that has already ended, and return its id."""
        lease = self.begin([sandbox], kind, summary)
        try:
            self.end(lease.run_id, status, summary)
        finally:
            self.release(lease)
        return lease.run_id

    def claim_delivery(self, run_id: str, sandbox_id: str, channel: str) -> bool:
        """Return True to only one caller, which must then send the notice."""
        query = """
            INSERT OR IGNORE INTO run_deliveries
            SELECT sandbox_id, run_id, ?, 'sending', ?, '' FROM run_parts WHERE run_id = ? AND sandbox_id = ?
        """
        with self._database.writing() as db:
            return bool(db.conn.execute(query, [channel, time.time(), run_id, sandbox_id]).rowcount)

    def finish_delivery(
        self, run_id: str, sandbox_id: str, channel: str, result: DeliveryResult, detail: str = ""
    ) -> None:
        query = "UPDATE run_deliveries SET result = ?, at = ?, detail = ? WHERE (run_id, sandbox_id, channel) = (?,?,?)"
        with self._database.writing() as db:
            db.execute(query, [result, time.time(), sanitize(detail), run_id, sandbox_id, channel])

    def _link_sandboxes(self, connection: sqlite3.Connection, run_id: str, sandbox_ids: Collection[str]) -> None:
        for sandbox_id in sandbox_ids:
            query = "INSERT OR IGNORE INTO run_parts (sandbox_id, run_id) SELECT id, ? FROM sandboxes WHERE id = ?"
            connection.execute(query, [run_id, sandbox_id])
            self.prune(connection, sandbox_id, MAX_RUNS)
        query = "SELECT name FROM run_parts JOIN sandboxes ON id = sandbox_id WHERE run_id = ? LIMIT 2"
        if names := connection.execute(query, [run_id]).fetchall():
            only = names[0][0] if len(names) == 1 else None
            connection.execute("UPDATE runs SET shared = 1, sandbox = ? WHERE id = ?", [only, run_id])

    def prune(self, connection: sqlite3.Connection, sandbox_id: str, keep: int) -> None:
        """Remove the sandbox from all but its newest runs, and delete runs left with none. Call it in a transaction."""
        query = "SELECT id FROM run_parts JOIN runs ON id = run_id WHERE sandbox_id = ? ORDER BY number DESC"
        for (run_id,) in connection.execute(f"{query} LIMIT -1 OFFSET ?", [sandbox_id, keep]).fetchall():
            if not self.is_alive(run_id):
                connection.execute("DELETE FROM run_parts WHERE sandbox_id = ? AND run_id = ?", [sandbox_id, run_id])
                if not connection.execute("SELECT 1 FROM run_parts WHERE run_id = ?", [run_id]).fetchone():
                    self._delete(connection, run_id)

    def _prune_unlinked(self, connection: sqlite3.Connection) -> None:
        query = "SELECT id FROM runs WHERE NOT shared ORDER BY number DESC LIMIT -1 OFFSET ?"
        for (run_id,) in connection.execute(query, [MAX_RUNS]).fetchall():
            if not self.is_alive(run_id):
                self._delete(connection, run_id)

    def _delete(self, connection: sqlite3.Connection, run_id: str) -> None:
        connection.execute("DELETE FROM runs WHERE id = ?", [run_id])
        with suppress(OSError, ValueError):
            self._get_lock_path(run_id).unlink()


def _apply_liveness(run: Run, dead: bool) -> Run:
    if not dead:
        return replace(run, summary=RunSummary(run.summary.outcome))
    summary = RunSummary("It was cut off.", "Its process was killed, or the machine went down.", run.summary.next_step)
    return replace(run, status="interrupted", summary=summary)
