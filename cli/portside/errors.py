"""The failures that Portside expects. Code tells them apart by class and attribute, never by their wording."""

from collections.abc import Iterable
from typing import Any, Self


def join_detail(summary: str, detail: str) -> str:
    """Put a one-line detail after the summary, and indent a longer one below it."""
    return ("\n  " if "\n" in detail else " ").join([summary, *detail.splitlines()])


def to_sentence(phrase: str) -> str:
    """Capitalise a phrase and end it with one full stop. Another program's phrase may already have one."""
    return f"{phrase[:1].upper()}{phrase[1:].rstrip('.')}."


class Failure(Exception):
    """An expected failure.

    `summary` says what happened. It may be sent to a chat, so it holds no host path and no other program's words.
    `detail` holds those, and is shown only in the shell. `remedy` says what to do next.
    """

    exit_code = 1

    def __init__(self, summary: str, remedy: str, *, detail: str = "") -> None:
        self.summary, self.remedy, self.detail = summary, remedy, detail.strip()
        super().__init__(self.message)

    @property
    def message(self) -> str:
        """The summary and the detail, for the shell."""
        return join_detail(self.summary, self.detail)

    @property
    def text(self) -> str:
        """The message and the remedy, for a place in the shell that holds one string."""
        return f"{self.message} {self.remedy}"

    def reword(self, *, prefix: str = "", remedy: str | None = None) -> Self:
        """Return a copy of the same class, with `prefix` before its summary, or with another remedy."""
        # `copy.copy` would call the subclass's constructor with the wrong arguments.
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        Failure.__init__(copy, prefix + self.summary, self.remedy if remedy is None else remedy, detail=self.detail)
        return copy.with_traceback(self.__traceback__)


class UsageError(Failure):
    exit_code = 2


class Interrupted(Failure):
    exit_code = 130


class MissingInput(UsageError):
    """Names everything that is missing at once, so that a script needs one more try."""

    def __init__(self, missing: Iterable[str]) -> None:
        self.missing = list(dict.fromkeys(missing))
        lines = "".join(f"\n  {item}" for item in self.missing)
        super().__init__(
            f"Some input is missing, and there is no terminal to ask in:{lines}",
            "Give these as flags, as variables or in --env-file, or run the command in a terminal.",
        )


class AgentFailure(Failure):
    """The agent does not start, or does not stay up."""


class SettingsRefused(Failure):
    """The agent's own validator rejects its config."""


class EngineUnreachable(Failure):
    """The engine does not answer, so the state of its sandboxes is unknown."""


class Conflict(Failure):
    """Another sandbox has the bot active."""


class ProviderFailure(Failure):
    """A call to a chat or model provider did not give what was needed."""

    def __init__(self, summary: str, remedy: str, *, detail: str = "", needs_variable: bool = False) -> None:
        super().__init__(summary, remedy, detail=detail)
        # Whether the remedy is to change a proxy variable or SSL_CERT_FILE.
        self.needs_variable = needs_variable

    def with_start_hint(self, sandbox_name: str) -> Self:
        """Add `portside start` to a remedy that changes a variable, since a sandbox keeps its old values."""
        hint = f" `portside start {sandbox_name}` remembers a new value." if self.needs_variable else ""
        return self.reword(remedy=self.remedy + hint)


class CredentialRejected(ProviderFailure):
    """The provider answered, and refused the credential."""

    def __init__(self, summary: str, remedy: str, input_id: str = "", *, detail: str = "") -> None:
        super().__init__(summary, remedy, detail=detail)
        # Which secret was refused, if the channel has several.
        self.input_id = input_id


class RateLimited(ProviderFailure):
    """The provider did nothing, and wants `retry_after` seconds to pass before the next call."""

    def __init__(self, summary: str, remedy: str, retry_after: float, *, detail: str = "") -> None:
        super().__init__(summary, remedy, detail=detail)
        self.retry_after = retry_after


class Unreachable(ProviderFailure):
    """The provider did not answer: blocked, refused or timed out."""

    def __init__(self, summary: str, remedy: str, *, in_doubt: bool = False, **options: Any) -> None:
        super().__init__(summary, remedy, **options)
        # The request went out, so the provider may have acted on it.
        self.in_doubt = in_doubt


class TlsFailure(ProviderFailure):
    """The provider's certificate was not trusted, so nothing was sent."""
