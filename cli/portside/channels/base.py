"""What a channel does beyond its manifest."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from portside.net import Http
from portside.prompter import Prompter

# By input id, with defaults filled in. The secrets are the real ones.
Values = Mapping[str, str]

OWNER_PATIENCE = 600


@dataclass(frozen=True)
class Problem:
    """A setting at the provider that keeps the bot silent. Its id is the finding that `doctor` reports."""

    id: str
    message: str
    remedy: str
    # The agent may not start until it is repaired. Otherwise it is only reported.
    blocking: bool = False
    # The question to ask before `Channel.repair`. Empty where only the user can repair it.
    offer: str = ""


@dataclass(frozen=True)
class Proof:
    # Stays the same when the bot's token is reissued. Empty where the provider does not say.
    identity: str
    label: str
    problems: tuple[Problem, ...] = ()
    # Whatever else the channel wants to hand from `prove` to its later steps.
    facts: Mapping[str, str] = field(default_factory=dict)


class Channel(ABC):
    @abstractmethod
    def prove(self, http: Http, values: Values) -> Proof:
        """Ask the provider whose credentials these are. It changes nothing, and disturbs no running agent."""

    @abstractmethod
    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        """Learn the owner's id without having them look it up. No agent is using the bot meanwhile."""

    def repair(self, http: Http, values: Values, problem: Problem) -> None:
        """Only a channel whose problems carry an offer is asked to."""
        raise NotImplementedError(problem.id)


def new_nonce() -> str:
    return secrets.token_hex(8)
