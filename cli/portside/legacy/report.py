"""The report of an import or an undo. schemas/migrate.json describes its JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

from portside.legacy.importers.base import NAME_SLOT, ImportNote
from portside.redact import redact

ImportOutcome = Literal["imported", "unchanged", "skipped", "failed", "removed"]


@dataclass(frozen=True)
class _Line:
    sandbox: str | None
    channel: str | None

    @property
    def prefix(self) -> str:
        subject = ", ".join(filter(None, (self.sandbox, self.channel)))
        return subject and f"{subject}: "

    def to_json(self) -> dict[str, str | None]:
        return {key: value and redact(value) for key, value in vars(self).items()}


@dataclass(frozen=True)
class ImportItem(_Line):
    outcome: ImportOutcome
    note: str


@dataclass(frozen=True)
class ReportWarning(_Line):
    message: str


@dataclass
class ImportReport:
    items: list[ImportItem] = field(default_factory=list)
    warnings: list[ReportWarning] = field(default_factory=list)

    def add(self, sandbox: str | None, note: ImportNote) -> None:
        text = note.text.replace(NAME_SLOT, sandbox or "NAME")
        if note.kind == "warning":
            self.warnings.append(ReportWarning(sandbox, note.channel, text))
        else:
            self.items.append(ImportItem(sandbox, note.channel, note.kind, text))

    def extend(self, other: "ImportReport") -> None:
        self.items += other.items
        self.warnings += other.warnings

    def without(self, other: "ImportReport") -> "ImportReport":
        known = {*other.items, *other.warnings}
        items = [item for item in self.items if item not in known]
        return ImportReport(items, [warning for warning in self.warnings if warning not in known])

    @property
    def failures(self) -> list[ImportItem]:
        return [item for item in self.items if item.outcome == "failed"]

    def to_json(self) -> dict[str, Any]:
        return {"items": list(map(_Line.to_json, self.items)), "warnings": list(map(_Line.to_json, self.warnings))}
