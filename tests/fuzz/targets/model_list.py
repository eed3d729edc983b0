"""An entry of a provider's list of models: whatever it holds, its facts are plausible and can be stored."""

import dataclasses
import json

from portside.models.listing import read_facts
from tests.fuzz import shapes

PRICING = {"prompt": "0.000003", "completion": 1e-5, "input_cache_read": "0"}
SEEDS = shapes.seeds(
    {"context_length": 8192, "pricing": PRICING, "architecture": {"input_modalities": ["image"]}},
    {"context_length": -1, "max_tokens": 10**400, "pricing": {"prompt": "-1", "completion": "nan"}},
    {"max_input_tokens": 200000, "max_tokens": 64000, "capabilities": {"thinking": {"supported": True}}},
)
mutate = shapes.mutator(SEEDS, "models")


def feed(data):
    facts = read_facts(shapes.document_in(data))
    json.dumps(dataclasses.asdict(facts), allow_nan=False)
    assert all(count is None or 0 < count < 2**31 for count in (facts.context_window, facts.max_output))
    assert not facts.price or min(dataclasses.astuple(facts.price)) >= 0
