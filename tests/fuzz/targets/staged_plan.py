"""A staged plan is refused with a remedy, or survives being stored."""

import base64
import json
from types import SimpleNamespace

from portside import channels, schema
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import OnboardingSession, Sandbox, SandboxRecord
from portside.errors import UsageError
from portside.flows.core.inputs import read_staged_plan
from portside.plan.change import describe_changes
from tests.fuzz import shapes
from tests.support.harness.archives import MANIFEST

SEEDS = shapes.seeds(MANIFEST["plan"])

mutate = shapes.mutator(SEEDS, "plan")


def feed(data):
    try:
        plan = read_staged_plan(SimpleNamespace(get_env=lambda _: base64.b64encode(data).decode()))
    except UsageError as refusal:
        assert refusal.remedy
        return
    if plan:
        stored = json.dumps(plan.to_json(), ensure_ascii=False).encode()
        assert schema.validate_plan(json.loads(stored), "It") == plan
        assert describe_changes(plan, plan) == []
        sandbox = Sandbox(
            "0123456789ab", plan.sandbox_name, plan.agent, "bubblewrap", OnboardingSession(plan), plan, SandboxRecord()
        )
        list_claims(sandbox, channels.load_manifests())
