"""Every expected failure says what happened and what to do next."""

from collections.abc import Iterable


class Failure(Exception):
    exit_code = 1

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    @property
    def text(self) -> str:
        """For a place that holds one string."""
        return f"{self.message} {self.remedy}"


class UsageError(Failure):
    exit_code = 2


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


class EngineUnreachable(Failure):
    """The engine cannot be asked, so what it runs is unknown."""


class Conflict(Failure):
    """Another sandbox has the bot active."""


class ProviderFailure(Failure):
    """A call to a chat or model provider did not give what was needed."""


class CredentialRejected(ProviderFailure):
    """The provider answered, and refused the credential."""

    def __init__(self, message: str, remedy: str, input_id: str = "") -> None:
        super().__init__(message, remedy)
        # Of several secrets, the one at fault.
        self.input_id = input_id


class RateLimited(ProviderFailure):
    """The provider did nothing, and wants `retry_after` seconds to pass before the next call."""

    def __init__(self, message: str, remedy: str, retry_after: float) -> None:
        super().__init__(message, remedy)
        self.retry_after = retry_after


class Unreachable(ProviderFailure):
    """The provider did not answer: blocked, refused or timed out."""

    def __init__(self, message: str, remedy: str, *, in_doubt: bool = False) -> None:
        super().__init__(message, remedy)
        # The request went out, so the provider may have acted on it.
        self.in_doubt = in_doubt


class TlsFailure(ProviderFailure):
    """The provider's certificate was not trusted, so nothing was sent."""
