"""What became of each item. schemas/migrate.json describes the document."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from portside.legacy.importers.base import ImportNote
from portside.redact import redact

ImportOutcome = Literal["imported", "unchanged", "skipped", "failed", "removed"]


@dataclass(frozen=True)
class ImportItem:
    sandbox: str | None
    channel: str | None
    outcome: ImportOutcome
    note: str


@dataclass(frozen=True)
class ReportWarning:
    sandbox: str | None
    channel: str | None
    message: str


@dataclass
class ImportReport:
    items: list[ImportItem] = field(default_factory=list)
    warnings: list[ReportWarning] = field(default_factory=list)

    def add(self, sandbox: str | None, note: ImportNote) -> None:
        # An importer cannot know the name that the sandbox gets.
        text = re.sub(r"(?<= )NAME(?=[ `]|$)", lambda _: sandbox or "NAME", note.text)
        if note.kind == "warning":
            self.warnings.append(ReportWarning(sandbox, note.channel, text))
        else:
            self.items.append(ImportItem(sandbox, note.channel, note.kind, text))

    def extend(self, other: "ImportReport") -> None:
        self.items += other.items
        self.warnings += other.warnings

    @property
    def failures(self) -> list[ImportItem]:
        return [item for item in self.items if item.outcome == "failed"]

    def to_json(self) -> dict[str, Any]:
        def shown(line: ImportItem | ReportWarning) -> dict[str, str | None]:
            return {key: value and redact(value) for key, value in vars(line).items()}

        return {"items": list(map(shown, self.items)), "warnings": list(map(shown, self.warnings))}
