"""What every flow receives: the services, the prompter, the environment and the global flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from portside.errors import Failure, UsageError
from portside.prompter import Prompter
from portside.services import Services

if TYPE_CHECKING:
    from portside.store import RunLease

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Context:
    services: Services
    prompter: Prompter
    # The environment, with --env-file laid over it.
    env: Mapping[str, str] = field(repr=False)
    verify: bool = True
    assume_yes: bool = False
    # For background work: the run that records it.
    lease: "RunLease | None" = None
    # The user has explicitly accepted an engine that may let the agent bypass its proxy.
    accept_unenforced: bool = False

    def get_env(self, variable: str) -> str:
        """Return the variable's value. A blank one counts as unset."""
        value = self.env.get(variable, "")
        return value if value.strip() else ""

    def warn(self, *failures: Failure) -> None:
        for failure in failures:
            self.prompter.warn(failure.summary, failure.remedy, detail=failure.detail)

    def ask_until_valid(self, ask: Callable[[], _Answer]) -> _Answer:
        """Call `ask` until it raises no UsageError, and show each error."""
        while True:
            try:
                return ask()
            except UsageError as failure:
                self.warn(failure)

    def require_consent(self, consequence: str, question: str, remedy: str = "Add --yes to agree to that.") -> None:
        """Ask before a step that cannot be undone. Without a terminal, require --yes."""
        if not (self.assume_yes or self.prompter.interactive):
            raise UsageError(consequence, remedy)
        self.prompter.warn(consequence)
        self.confirm(question, default=False)

    def confirm(self, question: str, *, default: bool) -> None:
        """Ask for confirmation at a terminal. Without one, go ahead."""
        if self.prompter.interactive and not self.assume_yes and not self.prompter.confirm(question, default):
            raise Failure("You answered no, so nothing was changed.", "Run the command again if you change your mind.")
