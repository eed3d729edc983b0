"""A sandbox's next revision, as the rows of its tables."""

import json
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from portside import codec
from portside.domain.conflicts import Claim
from portside.domain.sandbox import Sandbox


def build_entry(sandbox: Sandbox) -> dict[str, Any]:
    return {
        "name": sandbox.name,
        "agent": sandbox.agent,
        "engine": sandbox.engine,
        "instance": sandbox.instance,
        "revision": sandbox.revision + 1,
        "record": json.dumps(codec.encode(sandbox.record)),
        "plan": json.dumps(sandbox.registry_plan.to_json()) if sandbox.registry_plan else None,
        "job": json.dumps(codec.encode(sandbox.job)) if sandbox.job else None,
    }


def build_session(sandbox: Sandbox) -> dict[str, Any]:
    return {
        "sandbox_id": sandbox.id,
        "plan": json.dumps(sandbox.session.plan.to_json()),
        "steps": json.dumps(sandbox.session.steps),
        "switches": json.dumps(sandbox.session.flags),
    }


def build_claims(sandbox: Sandbox, made: Collection[Claim]) -> list[dict[str, Any]]:
    return [{"sandbox_id": sandbox.id} | asdict(claim) for claim in made]
