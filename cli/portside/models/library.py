"""Looks up context windows and prices in the genai-prices library, which needs no network."""

from contextlib import suppress
from datetime import UTC, datetime

from portside.domain.model import ModelFacts, Price

_PRICES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


def look_up(url: str, model: str) -> ModelFacts:
    """Find the model at the provider that has this address, or else at its maker, as for a gateway."""
    # The import takes a quarter of a second and 40 MB.
    from genai_prices.data_snapshot import get_snapshot

    facts = ModelFacts()
    for name, address in ((model, url), (model.rpartition("/")[2], None)):
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(name, None, None, address)
            listed = found.get_prices(datetime.now(UTC))
            # A tiered price rises for long prompts. Its base is what most calls cost.
            amounts = [getattr(each, "base", each) for each in (getattr(listed, key, None) for key in _PRICES)]
            price = Price(*(float(each or 0) for each in amounts)) if None not in amounts[:2] else None
            facts = facts.with_fallback(ModelFacts(context_window=found.context_window, price=price))
    return facts
