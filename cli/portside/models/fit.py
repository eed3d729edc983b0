"""Whether a model, as its server runs it, is enough for an agent."""

from dataclasses import dataclass, field
from typing import Literal

from portside.errors import BadInput
from portside.plan.model import ModelFacts

Shortfall = Literal["context-too-small", "no-tools", "not-pulled"]

OTHER_MODEL = "Choose another model with --model."
_SMALLEST_ADVISED = 32_768


class Unfit(BadInput):
    """The server works, but the agent cannot use this model as it is served."""

    def __init__(self, shortfall: Shortfall, message: str, remedy: str) -> None:
        super().__init__(message, remedy)
        self.shortfall = shortfall


@dataclass(frozen=True)
class Needs:
    """What an agent asks of its model. The fields are those of `Agent`, and the user's --context-window."""

    agent: str = "The agent"
    min_context_window: int = 0
    ollama_context_window: int = 0
    tools: bool = False
    chosen_window: int = 0

    @property
    def least_window(self) -> int:
        return max(self.chosen_window, self.min_context_window)

    def window_to_set(self, most: int | None) -> int:
        """Return the window to configure on a server, for a model that supports `most` tokens."""
        wanted = self.chosen_window or max(_SMALLEST_ADVISED, 1 << (self.min_context_window - 1).bit_length())
        return min(wanted, most or wanted)


@dataclass(frozen=True)
class Served:
    """What a server says of a model, and how its owner would change that."""

    facts: ModelFacts = field(default_factory=ModelFacts)
    # The largest window that the model supports, where the server could be set to more than it gives now.
    most: int | None = None
    window_remedy: str = ""
    tools_remedy: str = OTHER_MODEL


def find_shortfall(model: str, served: Served, needs: Needs) -> Unfit | None:
    window = served.facts.context_window
    if needs.tools and served.facts.tools is False:
        return Unfit("no-tools", f"{model} cannot call tools here, and {needs.agent} needs them.", served.tools_remedy)
    if window is None or window >= needs.least_window:
        return None
    can_grow = served.window_remedy and (served.most or needs.least_window) >= needs.least_window
    if window < needs.min_context_window:
        wanted, otherwise = f"{needs.agent} needs {needs.min_context_window:,}", OTHER_MODEL
    else:
        wanted, otherwise = f"--context-window is {needs.chosen_window:,}", f"Give --context-window {window} or less."
    message = f"The server gives {model} a context window of {window:,} tokens, and {wanted}."
    if not can_grow and served.most:
        message += f" The model supports {served.most:,} at most."
    return Unfit("context-too-small", message, served.window_remedy if can_grow else otherwise)
