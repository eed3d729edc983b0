"""A sandbox, from its rows."""

import json
from collections.abc import Sequence
from typing import Any

from portside.domain.sandbox import OnboardingSession, Sandbox, SandboxRecord, UpgradeJob
from portside.domain.shapes import has_unknown_key, has_valid_types
from portside.errors import Failure
from portside.plan.types import Plan

SELECT = """
    SELECT id, name, agent, engine, revision, record, sandboxes.plan, job, sessions.plan, steps, switches
    FROM sandboxes LEFT JOIN sessions ON sandbox_id = id
"""


def parse_row(row: Sequence[Any]) -> Sandbox | None:
    """None for a row that is damaged, or that a newer release wrote."""
    sandbox_id, name, agent, engine, revision, record, plan, job, session_plan, steps, switches = row
    try:
        sandbox = Sandbox(
            id=sandbox_id,
            name=name,
            agent=agent,
            engine=engine,
            session=OnboardingSession(
                Plan.from_json(json.loads(session_plan or plan)),
                tuple(json.loads(steps or "[]")),
                tuple(json.loads(switches or "[]")),
            ),
            registry_plan=Plan.from_json(json.loads(plan)) if plan else None,
            record=SandboxRecord.from_json(json.loads(record)),
            job=UpgradeJob.from_json(json.loads(job)) if job else None,
            revision=revision,
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, Failure):
        return None
    return sandbox if has_valid_types(sandbox) else None


def is_newer(row: Sequence[Any]) -> bool:
    """Whether the row's record has a field that only a later release knows."""
    try:
        return has_unknown_key(SandboxRecord, json.loads(row[5]))
    except (ValueError, TypeError, RecursionError):
        return False
