"""What a channel does beyond its manifest."""

import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from portside import channels
from portside.errors import ProviderFailure, RateLimited, Unreachable
from portside.net import Http
from portside.parsing.values import ANYONE, split_ids
from portside.prompter import Prompter

# By input id, with defaults filled in. The secrets are the real ones.
ChannelValues = Mapping[str, str]

OWNER_TIMEOUT = 600


@dataclass(frozen=True)
class ChannelProblem:
    """A setting at the provider that keeps the bot silent. Its id is the finding that `doctor` reports."""

    id: str
    message: str
    remedy: str
    # The agent may not start until it is repaired. Otherwise it is only reported.
    blocking: bool = False
    # The question to ask before `Channel.repair`. Empty where only the user can repair it.
    repair_prompt: str = ""
    # What to say once `Channel.repair` has worked.
    repair_message: str = ""
    # `ok` is for a note about something that silences nothing yet.
    severity: Literal["ok", "warning", "error"] = "error"


@dataclass(frozen=True)
class Verification:
    # Stays the same when the bot's token is reissued. Empty where the provider does not say.
    identity: str
    label: str
    problems: tuple[ChannelProblem, ...] = ()
    # Whatever else the channel wants to hand from `prove` to its later steps.
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class QrPairing:
    """For `in-sandbox-qr`: what to say beside a code, and the patterns that the sandbox's reports must match."""

    caption: str
    code_pattern: str
    account_pattern: str


@dataclass(frozen=True)
class Notice:
    """A message from Portside itself. The text is already within the manifest's limit."""

    owner: str
    text: str
    # The same in every attempt at one notice, and in no other notice.
    dedupe_key: str
    # For a channel that `reads_agent_files`: the text of each, by its path. The agent wrote them, so trust none.
    agent_files: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def digest(self) -> str:
        """The key, in a form that every provider takes."""
        return hashlib.sha256(self.dedupe_key.encode()).hexdigest()[:24]


@dataclass(frozen=True)
class InviteText:
    """What to pass on to a guest."""

    # A sentence for the guest, with the code or the link in it.
    instruction: str
    # Only where opening it presents the code.
    link: str = ""


@dataclass(frozen=True)
class DirectMessage:
    """Something that a person wrote to the bot alone, just now and by themselves."""

    sender: str
    text: str = field(repr=False)
    # For `Channel.receive`.
    chat_id: str = ""


class ChannelAdapter(ABC):
    pairing: QrPairing | None = None
    # Why it has no `send`, as a sentence for the user. Empty where it has.
    no_send_reason = ""
    # Why its manifest has no `inbox`, as a sentence for the user. Empty where it has.
    no_invite_reason = ""
    # Whether `send` needs the files under the agent's `channel_paths`, and the pattern of the names that it reads.
    reads_agent_files = False
    agent_file_glob = "*"
    # Whether the provider drops a second message with the same `Notice.key`.
    idempotent_send = False

    @abstractmethod
    def verify(self, http: Http, values: ChannelValues) -> Verification:
        """Ask the provider whose credentials these are. It changes nothing, and disturbs no running agent."""

    def check_groups(
        self, http: Http, values: ChannelValues, verified: Verification, groups: Sequence[str]
    ) -> list[ChannelProblem]:
        """Return what keeps the bot silent in groups. `groups` has the ids that the proxy has seen, newest first."""
        return []

    def describe_setup(self, sandbox_name: str) -> list[str]:
        """What to do at the provider before the first question."""
        return []

    def pair(self, http: Http, values: ChannelValues, prompter: Prompter) -> ChannelValues:
        """For `host-qr`: show the codes, and return the inputs that the scan gave, the allowlist among them."""
        raise NotImplementedError

    def derive_settings(self, http: Http | None, values: ChannelValues) -> ChannelValues:
        """The settings that follow from those given, to be stored with them. `http` is None under --no-verify."""
        return {}

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        """For an owner from a `nonce` or the `provider`: their id. No agent is using the bot meanwhile."""
        raise NotImplementedError

    def admits_unlisted_owner(self, values: ChannelValues) -> bool:
        """Whether its owner is answered even though the allowlist is empty."""
        return False

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        """What is left to do at the provider once it is enrolled."""
        return []

    def repair(self, http: Http, values: ChannelValues, problem: ChannelProblem) -> None:
        """Only a channel whose problems carry an offer is asked to."""
        raise NotImplementedError(problem.id)

    def get_owner(self, values: ChannelValues) -> str:
        """Who gets notices: the first person in the allowlist, where enrolment puts the owner. Empty if nobody."""
        allowlist = channels.get_manifest(type(self).__module__.rpartition(".")[2]).allowlist
        listed = split_ids(values.get(allowlist.id, "")) if allowlist else []
        return next((each for each in listed if each != ANYONE), "")

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        """One attempt to show the owner plain text. It never sleeps, and disturbs no running agent."""
        raise NotImplementedError

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        """Under --no-verify the proof is what was stored: it has no facts, and may have no label."""
        raise NotImplementedError

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        """Those in one JSON reply or frame of the `inbox`, oldest first. No bot's, forward, edit or group message."""
        raise NotImplementedError

    def accept_guest(self, http: Http, values: ChannelValues, dm: DirectMessage) -> None:
        """What is left to do at the provider for a guest who has been admitted, before `send` greets them."""
        return

    def may_retry(self, failure: ProviderFailure) -> bool:
        """After `send` failed: whether another attempt might work, and cannot deliver the notice twice."""
        if isinstance(failure, Unreachable):
            return self.idempotent_send or not failure.in_doubt
        return isinstance(failure, RateLimited)


def new_nonce() -> str:
    return secrets.token_hex(8)
