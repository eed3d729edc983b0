"""Checks whether a model, as its server runs it, meets an agent's needs."""

from dataclasses import dataclass, field
from typing import Literal

from portside.domain.model import ModelFacts
from portside.errors import UsageError

Shortfall = Literal["context-too-small", "no-tools", "not-pulled"]

OTHER_MODEL_REMEDY = "Choose another model with --model."
_MIN_ADVISED_WINDOW = 32_768


class UnfitModel(UsageError):
    """The server works, but the agent cannot use this model as it is served."""

    def __init__(self, shortfall: Shortfall, summary: str, remedy: str) -> None:
        super().__init__(summary, remedy)
        self.shortfall = shortfall


@dataclass(frozen=True)
class ModelNeeds:
    """What an agent asks of its model. The fields are those of `Agent`, and the user's --context-window."""

    agent: str = "The agent"
    min_context_window: int = 0
    ollama_context_window: int = 0
    tools: bool = False
    chosen_window: int = 0

    @property
    def required_window(self) -> int:
        return max(self.chosen_window, self.min_context_window)

    def choose_window(self, max_window: int | None) -> int:
        """Return the window to configure on a server, for a model that supports `max_window` tokens."""
        wanted = self.chosen_window or max(_MIN_ADVISED_WINDOW, 1 << (self.min_context_window - 1).bit_length())
        return min(wanted, max_window or wanted)


@dataclass(frozen=True)
class ServedModel:
    """What a server reports about a model, and how the user can change that."""

    facts: ModelFacts = field(default_factory=ModelFacts)
    # The largest window that the model supports, where the server could be set to more than it gives now.
    max_window: int | None = None
    window_remedy: str = ""
    tools_remedy: str = OTHER_MODEL_REMEDY


def find_shortfall(model: str, served: ServedModel, needs: ModelNeeds) -> UnfitModel | None:
    window = served.facts.context_window
    if needs.tools and served.facts.tools is False:
        message = f"{model} cannot call tools here, and {needs.agent} needs them."
        return UnfitModel("no-tools", message, served.tools_remedy)
    if window is None or window >= needs.required_window:
        return None
    can_grow = served.window_remedy and (served.max_window or needs.required_window) >= needs.required_window
    if window < needs.min_context_window:
        wanted, otherwise = f"{needs.agent} needs {needs.min_context_window:,}", OTHER_MODEL_REMEDY
    else:
        wanted, otherwise = f"--context-window is {needs.chosen_window:,}", f"Give --context-window {window} or less."
    message = f"The server gives {model} a context window of {window:,} tokens, and {wanted}."
    if not can_grow and served.max_window:
        message += f" The model supports {served.max_window:,} at most."
    return UnfitModel("context-too-small", message, served.window_remedy if can_grow else otherwise)
