"""Runs one command on every sandbox, and reports what became of each."""

from dataclasses import dataclass, field
from typing import Literal

from portside.errors import Failure

# `left` was not tried, since an earlier sandbox failed. `planned` is a dry run's `done`.
Outcome = Literal["done", "planned", "failed", "skipped", "left"]


@dataclass(frozen=True)
class SandboxResult:
    name: str
    outcome: Outcome
    message: str
    # The archive that a backup wrote.
    file: str | None = None


@dataclass
class BatchResult:
    sandboxes: list[SandboxResult] = field(default_factory=list)
    failure: Failure | None = None

    def add(self, name: str, outcome: Outcome, message: str, file: str | None = None) -> None:
        self.sandboxes.append(SandboxResult(name, outcome, message, file))

    def list_names(self, outcome: Outcome) -> list[str]:
        return [each.name for each in self.sandboxes if each.outcome == outcome]
