"""Finds out what serves an address, and gathers a model's facts from the best source of each."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from portside import models
from portside.errors import ProviderFailure, Unreachable
from portside.models import families, library, ollama, servers
from portside.models.fit import Needs, Served
from portside.models.listing import read_facts
from portside.models.probe import Probe
from portside.plan.model import ModelFacts


def locate(probe: Probe) -> Probe:
    """Return a probe of the API that is really there: a known provider's, Ollama's own, or one below a missing /v1."""
    compatible, native = models.provider(models.COMPATIBLE), models.provider(models.OLLAMA)
    if probe.provider.needs_key or probe.is_azure:
        return probe
    for known in models.PROVIDERS.values():
        if known.needs_key and urlsplit(known.url)[:2] == urlsplit(probe.url)[:2]:
            return replace(probe, provider=known, url=known.url)
    if not probe.url.endswith("/v1") and not _lists_models(probe):
        below = replace(probe, provider=compatible, url=f"{probe.url}/v1")
        if _lists_models(below) or (probe.provider == compatible and ollama.is_ollama(below)):
            probe = below
    if probe.provider == compatible and probe.url.endswith("/v1"):
        probe.models()
        with suppress(ProviderFailure):
            if ollama.is_ollama(probe):
                return replace(probe.at_root(), provider=native)
    return probe


def _lists_models(probe: Probe) -> bool:
    """A path that the server lacks may be answered with a web page, or with an error inside a 200."""
    reply = probe.first_page
    if reply.status in (401, 403, 429) or reply.status > 501:
        # This raises, with the cause.
        probe.models()
    with suppress(Unreachable):
        return reply.status == 200 and (bool(probe.entries) or probe.api.list_key in reply.json())
    return False


def inspect(probe: Probe, model: str, needs: Needs, earlier: ModelFacts, *, may_load: bool = True) -> Served:
    """Ask the server about the model, with no billed call. Without `may_load`, it is quick and sets nothing."""
    if probe.provider.id == models.OLLAMA:
        known_window = earlier.context_window if earlier.server == "ollama" else None
        return ollama.inspect(probe, model, needs, known_window, patient=may_load)
    served = None if probe.is_hosted else servers.inspect(probe, model, needs, may_load=may_load)
    return served or Served(read_facts(probe.entry(model)))


def fill_gaps(facts: ModelFacts, provider: models.Provider, url: str, names: list[str], needs: Needs) -> ModelFacts:
    """Add what the library and the model's family say of a model that goes by any of these names."""
    if facts.server or provider.id == models.OLLAMA:
        # What the model supports elsewhere says nothing of how this server runs it.
        return facts
    for name in filter(None, names):
        if facts.context_window is None or facts.price is None:
            found = library.look_up(url, name)
            # The library may be out of date, so it alone never rules a model out.
            too_small = (found.context_window or 0) < needs.least_window
            facts = facts.filled_from(replace(found, context_window=None) if too_small else found)
        family = families.look_up(name)
        # Another server may have a lower output limit than the model's maker has.
        facts = facts.filled_from(family if url == provider.url else replace(family, max_output=None))
    return facts
