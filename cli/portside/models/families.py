"""Infers a model's facts from its name. OpenAI's list has no facts, and the price library lacks these ones."""

import re

from portside.domain.model import ModelFacts

# The first match wins. A newer model of a family is assumed to match the current ones.
_FAMILIES = {
    r".*-(audio|search)": ModelFacts(),
    r"gpt-4o|chatgpt-|gpt-.*-chat": ModelFacts(max_output=16_384, images=True, reasoning=False),
    r"gpt-4\.1": ModelFacts(max_output=32_768, images=True, reasoning=False),
    r"gpt-4-turbo": ModelFacts(max_output=4_096, images=True, reasoning=False),
    r"gpt-([5-9]|[12]\d)": ModelFacts(max_output=128_000, images=True, reasoning=True),
    r"o[13]-mini": ModelFacts(max_output=65_536, images=False, reasoning=True),
    r"o\d": ModelFacts(max_output=100_000, images=True, reasoning=True),
    r"claude-|gemini-": ModelFacts(images=True),
}


def look_up(model: str) -> ModelFacts:
    name = model.rpartition("/")[2]
    return next((facts for pattern, facts in _FAMILIES.items() if re.match(pattern, name)), ModelFacts())
