"""A backup's manifest is refused, or gives a sandbox that can be stored."""

import json
from dataclasses import asdict

from portside import channels
from portside.domain.conflicts import list_claims
from portside.errors import UsageError
from portside.flows.backup import manifest
from tests.fuzz import shapes
from tests.support.harness.archives import MANIFEST, TOKEN

PLAN = MANIFEST["plan"] | {"agent": "openclaw"}
SEEDS = shapes.seeds(MANIFEST | {"plan": PLAN, "secrets": [TOKEN], "homeFiles": 0, "homeBytes": 0})

mutate = shapes.mutator(SEEDS, "plan")


def feed(data):
    try:
        described = manifest.parse(data)
        sandbox = manifest.to_sandbox(described)
    except UsageError as refusal:
        assert data not in SEEDS and refusal.remedy
        return
    secrets = [secret.reveal() for secret in manifest.index_secrets(described).values()]
    json.dumps([asdict(sandbox), secrets], ensure_ascii=False).encode()
    list_claims(sandbox, channels.load_manifests())
