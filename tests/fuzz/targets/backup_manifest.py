"""A backup's manifest is refused, or gives a sandbox that can be stored."""

import json
from dataclasses import asdict

from portside import channels
from portside.errors import BadInput
from portside.flows.backup import manifest
from portside.plan.conflicts import claims_of
from tests.fuzz import shapes
from tests.harness.archives import MANIFEST, TOKEN

PLAN = MANIFEST["plan"] | {"agent": "openclaw"}
SEEDS = shapes.seeds(MANIFEST | {"plan": PLAN, "secrets": [TOKEN], "homeFiles": 0, "homeBytes": 0})

mutate = shapes.mutator(SEEDS, "plan")


def feed(data):
    try:
        described = manifest.read(data)
        sandbox = manifest.sandbox_of(described)
    except BadInput as refusal:
        assert data not in SEEDS and refusal.remedy
        return
    json.dumps([asdict(sandbox), manifest.secrets_of(described)], ensure_ascii=False).encode()
    claims_of(sandbox, channels.manifests())
