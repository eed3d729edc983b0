"""The interface of a channel's adapter, and the values that pass through it."""

import hashlib
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from portside import channels
from portside.domain.frames import FrameReply
from portside.errors import ProviderFailure, RateLimited, Unreachable
from portside.net.client import Http
from portside.parsing.values import ANYONE, split_ids
from portside.plan.manifest import ChannelManifest
from portside.plan.types import GroupRule
from portside.prompter import Prompter

# A channel's inputs by id, with defaults filled in. Secrets have their real values, not placeholders.
ChannelValues = Mapping[str, str]

OWNER_TIMEOUT = 600


@dataclass(frozen=True)
class ChannelProblem:
    """A setting at the provider that keeps the bot silent. Its id is the finding that `doctor` reports."""

    id: str
    summary: str
    remedy: str
    # Whether the agent may not start until the problem is repaired. Other problems are only reported.
    blocking: bool = False
    # The question to ask before `ChannelAdapter.repair`. Empty if only the user can repair the problem.
    repair_prompt: str = ""
    # The message to show after a successful repair.
    repair_message: str = ""
    # `ok` is for a note about something that silences nothing yet.
    severity: Literal["ok", "warning", "error"] = "error"


@dataclass(frozen=True)
class Verification:
    # The bot's id, which stays the same when its token is reissued. Empty if the provider gives none.
    identity: str
    label: str
    problems: tuple[ChannelProblem, ...] = ()
    # Other facts that `verify` passes on to the adapter's later steps.
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class QrPairing:
    """The caption of an `in-sandbox-qr` code, and the patterns that the sandbox's reports must match."""

    caption: str
    code_pattern: str
    account_pattern: str


@dataclass(frozen=True)
class Notice:
    """A message from Portside itself. The text is already within the manifest's limit."""

    owner: str
    text: str
    # Unique to this notice, and the same in every attempt to send it.
    dedupe_key: str
    # File texts by path, for an adapter that `reads_agent_files`. They are untrusted, since the agent wrote them.
    agent_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The name of a further account, after which the agent names those files. Empty for a channel's first account.
    account_id: str = ""
    # Parts of the text that an app must not turn into links. An adapter whose app would do so marks them as code.
    literals: tuple[str, ...] = ()
    # Sends a frame over the agent's socket, given the frame and a random text in it that the answer repeats.
    send_frame: Callable[[str, str], FrameReply] = field(default=lambda *_: FrameReply(), repr=False, compare=False)

    @property
    def digest(self) -> str:
        """The dedupe key, in a form that every provider accepts."""
        return hashlib.sha256(self.dedupe_key.encode()).hexdigest()[:24]

    def split_literals(self) -> list[str]:
        """Split the text so that every second part is a literal."""
        if not self.literals:
            return [self.text]
        longest_first = sorted(self.literals, key=len, reverse=True)
        return re.split(f"({'|'.join(map(re.escape, longest_first))})", self.text)

    def escape_to_fit(self, escape: Callable[[str], str], limit: int) -> str:
        """Escape the text within `limit` UTF-16 units. The middle is cut, so that the id and the next step remain."""
        escaped, half = escape(self.text), len(self.text) // 2
        while len(escaped.encode("utf-16-le", "surrogatepass")) // 2 > limit:
            half = half * 19 // 20
            escaped = escape(f"{self.text[:half]}…{self.text[len(self.text) - half :]}")
        return escaped


@dataclass(frozen=True)
class InviteText:
    # A sentence to pass on to the guest, with the code or the link in it.
    instruction: str
    # A link that sends the code when it is opened. Empty if the provider has no such link.
    link: str = ""


@dataclass(frozen=True)
class DirectMessage:
    """A new message that a person wrote to the bot in a private chat."""

    sender: str
    text: str = field(repr=False)
    # For `ChannelAdapter.accept_guest` and `is_direct_chat`.
    chat_id: str = ""


@dataclass(frozen=True)
class GroupMessage:
    """A new message by which a person points to a group, most often by writing it there."""

    sender: str
    group: str
    text: str = field(repr=False)
    # Whether only admins can post in the group, under no name of their own. A rule cannot tell them apart.
    is_broadcast: bool = False


class ChannelAdapter(ABC):
    pairing: QrPairing | None = None
    # Why the channel cannot send notices, as a sentence for the user. Empty if it can.
    no_send_reason = ""
    # Why the channel cannot invite guests, as a sentence for the user. Empty if its manifest has an `inbox`.
    no_invite_reason = ""
    # Why the channel takes no group rules, as a sentence for the user. It applies if the manifest has no `groups`.
    no_groups_reason = "Its allowlist decides who is answered, in groups too."
    # How the user finds a group's id, if the proxy cannot see a code there. `{sandbox}` is the sandbox's name.
    group_id_advice = ""
    # Whether `send` needs the files under the agent's `channel_paths`, and the pattern of the names that it reads.
    reads_agent_files = False
    agent_file_glob = "*"
    # Whether the provider drops a second message with the same `Notice.dedupe_key`.
    idempotent_send = False

    @abstractmethod
    def verify(self, http: Http, values: ChannelValues) -> Verification:
        """Ask the provider whose credentials these are. It changes nothing, and disturbs no running agent."""

    def check_groups(
        self,
        http: Http,
        values: ChannelValues,
        verified: Verification,
        groups: Sequence[str],
        rules: Sequence[GroupRule] = (),
    ) -> list[ChannelProblem]:
        """Return what keeps the bot silent in groups. `groups` has the ids that the proxy has seen, newest first."""
        manifest = self._get_manifest()
        if not (manifest.groups and manifest.groups.mentions_only and any(rule.mention is False for rule in rules)):
            return []
        summary = f"A group's rule needs no mention, but {manifest.name} gives a bot only the messages that mention it."
        return [ChannelProblem("channel.privacy-mode", summary, "Mention the bot in that group.", severity="warning")]

    def is_polled(self, http: Http, values: ChannelValues) -> bool | None:
        """Return whether a program is reading the bot's messages, or None if the provider cannot tell.

        It consumes no message, but it may interrupt that program's poll.
        """
        return None

    def describe_setup(self, sandbox_name: str) -> list[str]:
        """Return the steps that the user takes at the provider before the first prompt."""
        return []

    def pair(self, http: Http, values: ChannelValues, prompter: Prompter) -> ChannelValues:
        """For `host-qr`: show the codes, and return the inputs that the scan gave, with the owner if it names one."""
        raise NotImplementedError

    def derive_settings(self, http: Http | None, values: ChannelValues) -> ChannelValues:
        """Return the settings that follow from `values`, to be stored with them. `http` is None under --no-verify."""
        return {}

    def discover_owner(self, http: Http, values: ChannelValues, verified: Verification, prompter: Prompter) -> str:
        """Return the owner's id, from a `nonce` or the `provider`. No agent uses the bot meanwhile."""
        raise NotImplementedError

    def admits_unlisted_owner(self, values: ChannelValues) -> bool:
        """Return True if the agent answers the owner even when the allowlist is empty."""
        return False

    def list_next_steps(self, values: ChannelValues, verified: Verification | None) -> list[str]:
        """Return the steps that the user takes at the provider after the channel is added."""
        return []

    def repair(self, http: Http, values: ChannelValues, problem: ChannelProblem) -> None:
        """Fix a problem that has a `repair_prompt`."""
        raise NotImplementedError(problem.id)

    def get_owner(self, values: ChannelValues) -> str:
        """Return the first person in the allowlist, which is where onboarding puts the owner, or an empty string."""
        allowlist = self._get_manifest().allowlist
        listed = split_ids(values.get(allowlist.id, "")) if allowlist else []
        return next((each for each in listed if each != ANYONE), "")

    def send(self, http: Http, values: ChannelValues, notice: Notice) -> None:
        """Make one attempt to send the owner plain text, without sleeping or disturbing a running agent."""
        raise NotImplementedError

    def format_invite(self, code: str, bot: Verification) -> InviteText:
        """Word the invite. Under --no-verify, `bot` is the stored one: it has no details, and may have no label."""
        raise NotImplementedError

    def parse_direct_messages(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        """Yield the DMs in a reply or frame of the `inbox`, oldest first. Skip bots, forwards, edits and groups."""
        raise NotImplementedError

    def parse_answers(self, payload: Any, identity: str) -> Iterator[DirectMessage]:
        """Yield the messages that may answer a question of Portside's. Each counts only if `is_direct_chat` agrees."""
        return self.parse_direct_messages(payload, identity)

    def is_direct_chat(self, http: Http, values: ChannelValues, dm: DirectMessage) -> bool:
        """Return True if only the sender and the bot are in the chat. Most providers' deliveries show that already."""
        return True

    def format_group_code(self, code: str, bot: Verification) -> InviteText:
        """Tell the owner how to present the code in a group. `bot` is as for `format_invite`."""
        raise NotImplementedError

    def parse_group_messages(self, payload: Any, identity: str) -> Iterator[GroupMessage]:
        """Yield the groups' messages in a reply or frame of the `inbox`, oldest first. Skip bots and edits."""
        return iter(())

    def parse_group_moves(self, payload: Any, identity: str) -> Iterator[tuple[str, str]]:
        """Yield the old and the new id of each group that a reply of the `inbox` shows to have moved."""
        return iter(())

    def accept_guest(self, http: Http, values: ChannelValues, dm: DirectMessage) -> None:
        """Do what the provider needs for a newly admitted guest, before `send` greets them."""
        return

    def may_retry(self, failure: ProviderFailure) -> bool:
        """Return True if another attempt at a failed `send` might work, and cannot deliver the notice twice."""
        if isinstance(failure, Unreachable):
            return self.idempotent_send or not failure.in_doubt
        return isinstance(failure, RateLimited)

    def _get_manifest(self) -> ChannelManifest:
        return channels.get_manifest(type(self).__module__.rpartition(".")[2])


def new_nonce() -> str:
    return secrets.token_hex(8)
