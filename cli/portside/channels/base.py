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


@dataclass(frozen=True)
class Pairing:
    """For `in-sandbox-qr`: what to say beside a code, and the patterns that the sandbox's reports must match."""

    caption: str
    code: str
    account: str


class Channel(ABC):
    pairing: Pairing | None = None

    @abstractmethod
    def prove(self, http: Http, values: Values) -> Proof:
        """Ask the provider whose credentials these are. It changes nothing, and disturbs no running agent."""

    def introduction(self, sandbox_name: str) -> list[str]:
        """What to do at the provider before the first question."""
        return []

    def pair(self, http: Http, values: Values, prompter: Prompter) -> Values:
        """For `host-qr`: show the codes, and return the inputs that the scan gave, the allowlist among them."""
        raise NotImplementedError

    def completed(self, http: Http | None, values: Values) -> Values:
        """The settings that follow from those given, to be stored with them. `http` is None under --no-verify."""
        return {}

    def find_owner(self, http: Http, values: Values, proof: Proof, prompter: Prompter) -> str:
        """For an owner from a `nonce` or the `provider`: their id. No agent is using the bot meanwhile."""
        raise NotImplementedError

    def admits_unlisted_owner(self, values: Values) -> bool:
        """Whether its owner is answered even though the allowlist is empty."""
        return False

    def next_steps(self, values: Values, proof: Proof | None) -> list[str]:
        """What is left to do at the provider once it is enrolled."""
        return []

    def repair(self, http: Http, values: Values, problem: Problem) -> None:
        """Only a channel whose problems carry an offer is asked to."""
        raise NotImplementedError(problem.id)


def new_nonce() -> str:
    return secrets.token_hex(8)
