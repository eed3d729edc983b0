"""Reads a provider's list of models."""

import math
import re
from collections.abc import Iterable
from typing import Any

from portside.domain.model import ModelFacts, Price
from portside.parsing.json_fields import get_value

# The dotted paths at which services put each fact. A server's own limit comes before the model's.
_WINDOW_KEYS = (
    "max_model_len",
    "meta.n_ctx",
    "max_input_tokens",
    "inputTokenLimit",
    "context_length",
    "context_window",
    "max_context_length",
    "metadata.context_length",
    "capabilities.limits.max_context_window_tokens",
)
_OUTPUT_KEYS = (
    "top_provider.max_completion_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_output_length",
    "outputTokenLimit",
    "capabilities.limits.max_output_tokens",
)
_IMAGE_KEYS = ("capabilities.image_input.supported", "capabilities.vision", "supports_vision", "supports_image_input")
_REASONING_KEYS = ("capabilities.thinking.supported", "thinking", "capabilities.reasoning", "supports_reasoning")
_TOOL_KEYS = ("capabilities.function_calling", "supports_tools", "supports_function_calling")
_VERSION_SUFFIX = r"(:latest|-\d{8}|-\d{4}-\d\d-\d\d|-\d{3,4})"
# OpenRouter takes these after any id, to steer its routing.
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|online|exacto)$")


def find_listed(model: str, listed: Iterable[str]) -> str | None:
    """Return the listed id that `model` stands for: itself, or else the newest dated id of which it is an alias."""
    names = list(listed)
    if model in names:
        return model
    stem = re.sub(r"(-latest|:latest|(?<=\d)-0)$", "", _ROUTING_SUFFIX.sub("", model.removeprefix("models/")))
    return max((name for name in names if re.fullmatch(f"{re.escape(stem)}{_VERSION_SUFFIX}?", name)), default=None)


def _find_values(document: object, paths: Iterable[str]) -> list[Any]:
    return [get_value(document, *path.split(".")) for path in paths]


def to_count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def get_count(document: object, *paths: str) -> int | None:
    """Return the first plausible number of tokens at these dotted paths."""
    return next(filter(to_count, _find_values(document, paths)), None)


def get_flag(document: object, *paths: str) -> bool | None:
    return next((value for value in _find_values(document, paths) if isinstance(value, bool)), None)


def has_item(document: object, path: str, item: str) -> bool | None:
    """Return whether the list at the dotted path holds the item, or None if there is no list."""
    return item in values if isinstance(values := get_value(document, *path.split(".")), list) else None


def read_facts(entry: dict[str, Any]) -> ModelFacts:
    # `max_tokens` is the output limit in Anthropic's list, and often the whole window in others.
    output = (*_OUTPUT_KEYS, "max_tokens") if "max_input_tokens" in entry else _OUTPUT_KEYS
    openrouter = ModelFacts(
        images=has_item(entry, "architecture.input_modalities", "image"),
        reasoning=has_item(entry, "supported_parameters", "reasoning"),
        tools=has_item(entry, "supported_parameters", "tools"),
    )
    return ModelFacts(
        context_window=get_count(entry, *_WINDOW_KEYS),
        max_output=get_count(entry, *output),
        images=get_flag(entry, *_IMAGE_KEYS),
        reasoning=get_flag(entry, *_REASONING_KEYS),
        tools=get_flag(entry, *_TOOL_KEYS),
        price=_read_price(entry.get("pricing")),
    ).with_fallback(openrouter)


def _read_price(pricing: Any) -> Price | None:
    """Read OpenRouter's prices, which are dollars per token, or -1 if they depend on the route."""
    try:
        cached = (pricing.get(key) or 0 for key in ("input_cache_read", "input_cache_write"))
        prices = [round(float(each) * 1e6, 6) for each in (pricing["prompt"], pricing["completion"], *cached)]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return None
    return Price(*prices) if all(0 <= price < math.inf for price in prices) else None
