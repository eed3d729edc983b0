"""Says what a sandbox's agent needs of a model, and what to do about a model that falls short."""

from portside import agents
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.models.fit import ModelNeeds, UnfitModel


def get_requirements(sandbox: Sandbox, choice: ModelChoice) -> ModelNeeds:
    agent = agents.find(sandbox.agent)
    if agent is None:
        return ModelNeeds(chosen_window=choice.context_window)
    windows = agent.min_context_window, agent.ollama_context_window
    return ModelNeeds(agent.name, *windows, agent.needs_tools, choice.context_window)


def require_enough_window(sandbox: Sandbox, choice: ModelChoice) -> None:
    needs = get_requirements(sandbox, choice)
    if 0 < choice.context_window < needs.min_context_window:
        summary = f"{needs.agent} needs a context window of {needs.min_context_window:,} tokens or more."
        remedy = "Give a larger --context-window, or choose another model with --model."
        raise UsageError(summary, remedy)


def format_remedy(shortfall: UnfitModel, name: str, choice: ModelChoice) -> str:
    """Return the remedy for a model that a sandbox already has."""
    change = (
        f"`portside model set {name}` changes"
        if choice.role == "primary"
        else f"`portside model remove {name} {choice.reference}` removes"
    )
    return f"{shortfall.remedy}\nThen run `portside start {name}`. {change} the model."
