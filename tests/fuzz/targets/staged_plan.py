"""A staged plan is refused with a remedy, or survives being stored."""

import base64
import json
from types import SimpleNamespace

from portside import channels, schema
from portside.errors import BadInput
from portside.flows.given import staged_plan
from portside.plan.change import differences
from portside.plan.conflicts import claims_of
from portside.plan.sandbox import Record, Sandbox, Session
from tests.fuzz import shapes
from tests.harness.archives import MANIFEST

SEEDS = shapes.seeds(MANIFEST["plan"])

mutate = shapes.mutator(SEEDS, "plan")


def feed(data):
    try:
        plan = staged_plan(SimpleNamespace(value=lambda _: base64.b64encode(data).decode()))
    except BadInput as refusal:
        assert refusal.remedy
        return
    if plan:
        stored = json.dumps(plan.to_json(), ensure_ascii=False).encode()
        assert schema.checked_plan(json.loads(stored), "It") == plan
        assert differences(plan, plan) == []
        sandbox = Sandbox("0123456789ab", plan.sandbox_name, plan.agent, "bubblewrap", Session(plan), plan, Record())
        claims_of(sandbox, channels.manifests())
