"""A sandbox, from its rows."""

import json
from collections.abc import Sequence
from typing import Any

from portside import codec
from portside.domain.sandbox import Sandbox, SandboxRecord

SELECT = """
    SELECT id, name, agent, engine, revision, record, sandboxes.plan, job, sessions.plan, steps, switches
    FROM sandboxes LEFT JOIN sessions ON sandbox_id = id
"""


def parse_row(row: Sequence[Any]) -> Sandbox | None:
    """None for a row that is damaged, or that a newer release wrote."""
    sandbox_id, name, agent, engine, revision, record, plan, job, session_plan, steps, switches = row
    try:
        session = {"plan": json.loads(session_plan or plan), "steps": json.loads(steps or "[]")}
        document = {
            "id": sandbox_id,
            "name": name,
            "agent": agent,
            "engine": engine,
            "session": session | {"flags": json.loads(switches or "[]")},
            "registry_plan": json.loads(plan or "null"),
            "record": json.loads(record),
            "job": json.loads(job or "null"),
            "revision": revision,
        }
        return codec.decode(Sandbox, document)
    except (ValueError, TypeError, RecursionError):
        return None


def is_newer(row: Sequence[Any]) -> bool:
    """Whether the row's record has a field that only a later release knows."""
    try:
        codec.decode(SandboxRecord, json.loads(row[5]))
    except (ValueError, TypeError, RecursionError) as error:
        return isinstance(error, codec.UnknownKeyError)
    return False
