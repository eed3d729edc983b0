"""A sandbox's model, and what is known about it."""

from dataclasses import dataclass, replace
from typing import Self

from portside.codec import stored_as


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float = 0
    cache_write: float = 0


@dataclass(frozen=True)
class ModelFacts:
    """What the provider, or a library, says about a model. None means unknown."""

    # The tokens that one request may hold on this server, which can be fewer than the model supports.
    context_window: int | None = None
    max_output: int | None = None
    images: bool | None = None
    reasoning: bool | None = None
    tools: bool | None = None
    price: Price | None = None
    # The program that serves a self-hosted model: ollama, llama.cpp, vllm or lmstudio. Otherwise empty.
    server: str = ""

    def with_fallback(self, other: "ModelFacts") -> Self:
        """Return these facts, with the other's wherever one is unknown."""
        return replace(self, **{name: getattr(other, name) for name, value in vars(self).items() if value is None})


@stored_as(key_hash="key", verified="checked")
@dataclass(frozen=True)
class ModelChoice:
    provider: str
    # Empty until it is chosen.
    model: str = ""
    # Empty for the provider's own address.
    url: str = ""
    key_hash: str = ""
    verified: bool = False
    # The user's --context-window, or 0. It wins over `facts` and over the agent's own catalogue.
    context_window: int = 0
    facts: ModelFacts = ModelFacts()
    # When `model set` last took effect. The failures that the proxy saw before then no longer count.
    set_at: float = 0

    @property
    def effective_window(self) -> int | None:
        """The user's window, unless a server of their own has since been restarted with a smaller one."""
        served = self.facts.context_window
        if self.context_window and served and self.facts.server:
            return min(self.context_window, served)
        return self.context_window or served
